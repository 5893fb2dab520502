// Kernels run on torch's own OpenMP threads, since a second pool would fight it for the cores.
// No result depends on which thread takes which task.
#pragma once

#include "vector.h"

extern void (*run_on_team)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
extern int (*team_size)();

constexpr Index TASK_NUMBERS = 32768;  // Fewer are not worth another thread.

template <class Task>
void parallel_for(Index count, const Task& task) {
  struct Queue {
    const Task& task;
    Index count, next;
  } queue{task, count, 0};
  auto work = [](void* data) {
    Queue& queue = *(Queue*)data;
    for (Index index; (index = __atomic_fetch_add(&queue.next, 1, __ATOMIC_RELAXED)) < queue.count;) queue.task(index);
  };
  count > 1 ? run_on_team(work, &queue, 0, 0) : work(&queue);
}

// For light work on each of `rows` rows of `columns` numbers.
template <class Task>
void for_each_row(Index rows, Index columns, const Task& task) {
  Index tasks = min(rows, divide_up(rows * columns, TASK_NUMBERS));
  parallel_for(tasks, [&](Index index) {
    for (Index row = rows * index / tasks; row < rows * (index + 1) / tasks; row++) task(row);
  });
}
