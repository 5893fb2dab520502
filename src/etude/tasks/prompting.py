"""What is added to the user's prompts: a system prompt, and the list of labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

from etude.core.messages import Message
from etude.core.task import Task

MAX_LABELS, MAX_LABEL_LENGTH, MIN_MEAN_USES = 200, 64, 3


def _plain(text: str) -> str:
    return text.casefold().replace("_", " ")


def closed_labels(tasks: Sequence[Task]) -> list[str]:
    """The answers, sorted, if they are a few short texts that recur. Else nothing."""
    labels = {_plain(task.answer): task.answer for task in reversed(tasks) if task.answer}
    closed = 2 <= len(labels) <= min(MAX_LABELS, len(tasks) / MIN_MEAN_USES)
    if closed and all(len(label) <= MAX_LABEL_LENGTH and "\n" not in label for label in labels):
        return [labels[name] for name in sorted(labels)]
    return []


def lists_labels(tasks: Sequence[Task], labels: Sequence[str]) -> bool:
    """Whether most prompts offer their own answer and at least one other label."""
    names = "|".join(re.escape(_plain(label)) for label in sorted(labels, key=len, reverse=True))
    pattern = re.compile(rf"(?<!\w)(?:{names})(?!\w)")
    sample = tasks[:: max(1, len(tasks) // 200)]
    listing = 0
    for task in sample:
        named = set(pattern.findall(_plain(" ".join(m.text for m in task.messages))))
        listing += len(named) > 1 and _plain(task.answer or "") in named
    return listing >= 0.9 * len(sample)


def label_instruction(labels: Sequence[str]) -> str:
    separator = "; " if any("," in label for label in labels) else ", "
    return f"Reply with exactly one of these labels: {separator.join(labels)}"


def with_system(tasks: Sequence[Task], system: str | None) -> list[Task]:
    """Puts `system` first. A task's own system prompt follows it, in the same message."""
    if not system:
        return list(tasks)
    shared = Message.of("system", system)

    def messages(task: Task) -> tuple[Message, ...]:
        if task.messages and (own := task.messages[0]).role == "system":
            return (Message.of("system", f"{system}\n\n{own.text}"), *task.messages[1:])
        return (shared, *task.messages)

    return [replace(task, messages=messages(task)) for task in tasks]


def without_system(tasks: Sequence[Task], system: str | None) -> list[Task]:
    """Undoes `with_system`."""

    def messages(task: Task) -> tuple[Message, ...]:
        first, *rest = task.messages
        if not system or first.role != "system":
            return task.messages
        own = "" if first.text == system else first.text.removeprefix(f"{system}\n\n")
        return (Message.of("system", own), *rest) if own else tuple(rest)

    return [replace(task, messages=messages(task)) for task in tasks]
