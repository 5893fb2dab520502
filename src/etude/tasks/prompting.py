"""What is added to the user's prompts: a system prompt, and the list of labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from etude.core.messages import Message
from etude.core.task import Task
from etude.tasks.lists import NO_LABELS

MAX_LABELS, MAX_LABEL_LENGTH, MIN_MEAN_USES = 200, 64, 3


def _plain(text: str) -> str:
    return text.casefold().replace("_", " ")


def closed_labels(tasks: Sequence[Task]) -> list[str]:
    """The answers, sorted, if they are a few short texts that recur. Else nothing."""
    return _closed([(task, task.answer) for task in tasks if task.answer], len(tasks))


def _closed(uses: Sequence[tuple[Task, str]], size: int) -> list[str]:
    labels = {_plain(label): label for _, label in reversed(uses)}
    is_few = 2 <= len(labels) <= min(MAX_LABELS, size / MIN_MEAN_USES)
    if not is_few or any(len(label) > MAX_LABEL_LENGTH or "\n" in label for label in labels):
        return []
    return [] if _are_copied(uses, labels) else [labels[name] for name in sorted(labels)]


def _are_copied(uses: Sequence[tuple[Task, str]], labels: Collection[str]) -> bool:
    """Whether the answers are taken from their prompts, so that a new prompt may bring a new one.
    A prompt that offers the labels names its answer too, but also nearly all the others."""
    sample = uses[:: max(1, len(uses) // 1000)]
    found: dict[str, list[bool]] = defaultdict(list)
    offering = 0
    for task, label in sample:
        text = _plain(task.prompt)
        found[_plain(label)].append(_names(text, _plain(label)))
        offering += sum(name in text for name in labels) > 0.8 * len(labels)
    copied = sum(fmean(rows) >= 0.8 for rows in found.values())
    return copied > 2 / 3 * len(found) and offering < 0.9 * len(sample)


def _names(text: str, label: str) -> bool:
    """As a word of its own, where the script has spaces between words."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(label)}(?![a-z0-9])", text))


def set_instruction(tasks: Sequence[Task]) -> str | None:
    """For answers that are sets of a few recurring labels, unless the prompts list those."""
    if not all(task.layout and task.layout.answer_is_set for task in tasks):
        return None
    answers = [task.answer or NO_LABELS for task in tasks]
    separator = "; " if any("; " in answer for answer in answers) else ", "
    uses = [
        (task, label)
        for task, answer in zip(tasks, answers, strict=True)
        for label in answer.split(separator)
        if answer != NO_LABELS
    ]
    labels = _closed(uses, len(uses))
    if not labels or lists_labels([replace(t, answers=(label,)) for t, label in uses], labels):
        return None
    otherwise = f", or with {NO_LABELS}" if NO_LABELS in answers else ""
    return f"Reply with all of these labels that apply{otherwise}: {separator.join(labels)}"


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
