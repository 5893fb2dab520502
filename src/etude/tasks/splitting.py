"""Keeps held-out tasks apart from training tasks, by content."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from etude.core.messages import Message
from etude.core.sampling import derive_seed
from etude.core.task import Task

DEFAULT_HOLDOUT, DEFAULT_SHARE = 200, 0.2
MIN_VALIDATION, MAX_VALIDATION = 20, 100


def content_key(task: Task) -> str:
    """Equal for prompts that differ only in case, spacing, final punctuation or system prompt."""
    text = " ".join(message.text for message in task.messages if message.role != "system")
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).casefold()).strip(" .!?")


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


def sample_by_content(tasks: Sequence[Task], n: int, seed: int) -> list[Task]:
    """`n` tasks with different prompts, in their own order. The file's order does not matter."""
    if not n:
        return []
    first = {content_key(task): task for task in reversed(tasks)}
    chosen = {id(first[key]) for key in sorted(first, key=lambda k: derive_seed(seed, k))[:n]}
    return [task for task in tasks if id(task) in chosen]


def without_overlap(tasks: Sequence[Task], held_out: Sequence[Task]) -> list[Task]:
    keys = {content_key(task) for task in held_out}
    return [task for task in tasks if not keys or content_key(task) not in keys]


def overlap(tasks: Sequence[Task], others: Sequence[Task]) -> list[Task]:
    keys = {content_key(task) for task in others}
    return [task for task in tasks if keys and content_key(task) in keys]


def keys_of(tasks: Sequence[Task]) -> list[Task]:
    """The least that must be kept of tasks to find their overlap with others."""
    keys = dict.fromkeys(map(content_key, tasks))
    return [Task(str(number), (Message.of("user", key),)) for number, key in enumerate(keys)]


def shuffled(tasks: Sequence[Task], seed: int) -> list[Task]:
    """In an order that depends on the ids alone, so that any first n are a fair sample."""
    return sorted(tasks, key=lambda task: derive_seed(seed, "sample", task.id))
