#include "threads.h"

#include "matrix.h"

void (*run_on_team)(void (*)(void*), void*, unsigned, unsigned);
int (*team_size)();

// Takes the addresses of GOMP_parallel and omp_get_max_threads. Call it before any other kernel.
KERNEL use_openmp(void* parallel, void* max_threads) {
  REQUIRE(parallel && max_threads);
  run_on_team = (decltype(run_on_team))parallel;
  team_size = (decltype(team_size))max_threads;
  return nullptr;
}
