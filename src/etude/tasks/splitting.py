"""Keeps held-out tasks apart from training tasks, by content."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from etude.core.messages import Message
from etude.core.sampling import derive_seed
from etude.core.task import GROUP, Task, column_key
from etude.tasks.cells import as_text
from etude.tasks.table import is_blank

DEFAULT_HOLDOUT, DEFAULT_SHARE = 200, 0.2
MIN_VALIDATION, MAX_VALIDATION = 20, 100


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).casefold()).strip(" .!?")


def content_key(task: Task) -> str:
    """Equal for prompts that differ only in case, spacing, final punctuation or system prompt."""
    return _plain(" ".join(m.text for m in task.messages if m.role != "system"))


def distinct(tasks: Sequence[Task]) -> list[Task]:
    """Without repeated rows. Rows that differ only in fields, which a checker may read, stay and
    get ids of their own."""
    seen: set[tuple[str, str]] = set()
    uses: Counter[str] = Counter()
    kept = []
    for task in tasks:
        identity = (task.id, repr(task.fields))
        if identity not in seen:
            seen.add(identity)
            uses[task.id] += 1
            kept.append(
                task if uses[task.id] == 1 else replace(task, id=f"{task.id}-{uses[task.id]}")
            )
    return kept


def default_holdout(tasks: Sequence[Task]) -> int:
    return min(DEFAULT_HOLDOUT, max(1, round(len(tasks) * DEFAULT_SHARE)))


def default_validation(tasks: Sequence[Task]) -> int:
    """None from a small file: too few tasks would choose by chance, and training needs them."""
    size = min(MAX_VALIDATION, len(tasks) // 10)
    return size if size >= MIN_VALIDATION else 0


def _keys(task: Task) -> tuple[str, ...]:
    """Its prompt's, and then that of what it was made from, if the row names that. A group
    that is named by a prompt takes in the task which has that prompt."""
    group = next((value for name, value in task.fields.items() if column_key(name) == GROUP), None)
    if is_blank(group):
        return (content_key(task),)
    return content_key(task), _plain(as_text(group))


def sample_by_content(tasks: Sequence[Task], n: int, seed: int) -> list[Task]:
    """`n` tasks with different prompts, in their own order, and from as few groups as that takes.
    The file's order does not matter."""
    if not n:
        return []
    first = {(keys := _keys(task))[0]: (task, keys) for task in reversed(tasks)}
    drawn = sorted(first.values(), key=lambda one: [derive_seed(seed, k) for k in one[1][::-1]])
    chosen = {id(task) for task, _ in drawn[:n]}
    return [task for task in tasks if id(task) in chosen]


def without_overlap(tasks: Sequence[Task], held_out: Sequence[Task]) -> list[Task]:
    keys = {key for task in held_out for key in _keys(task)}
    return [task for task in tasks if not keys or keys.isdisjoint(_keys(task))]


def overlap(tasks: Sequence[Task], others: Sequence[Task]) -> list[Task]:
    keys = {key for task in others for key in _keys(task)}
    return [task for task in tasks if keys and not keys.isdisjoint(_keys(task))]


def keys_of(tasks: Sequence[Task]) -> list[Task]:
    """The least that must be kept of tasks to find their overlap with others."""
    keys = dict.fromkeys(key for task in tasks for key in _keys(task))
    return [Task(str(number), (Message.of("user", key),)) for number, key in enumerate(keys)]


def shuffled(tasks: Sequence[Task], seed: int) -> list[Task]:
    """In an order that depends on the ids alone, so that any first n are a fair sample."""
    return sorted(tasks, key=lambda task: derive_seed(seed, "sample", task.id))
