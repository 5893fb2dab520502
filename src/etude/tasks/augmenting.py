"""New tasks from a small file of JSON answers, by mention replacement (Dai and Adel 2020).

A value that is copied from the prompt is replaced, there and in the answer, by another task's value
of the same field. The model then learns where a value stands, and not the values by heart.
"""

import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from etude.core.messages import Message
from etude.core.task import Task
from etude.tasks.given import given_of

COPIED_SHARE = 0.95
"""Of a field's values, so many must stand in their prompts."""
FEWEST_FIELDS = 3
"""Fewer copied fields may well be chosen by what they say, as the largest and the smallest are."""
COMPARED_PROMPTS, OFFERED_SHARE = 50, 0.9
REPLACED_SHARE = 0.5

Path = tuple[str | int, ...]
Field = tuple[str, ...]
"""A path without its places in lists."""


@dataclass(frozen=True)
class _Parsed:
    """`rest` has the values that are not copied, such as an intent. They may depend on the copied
    ones, so only tasks that agree in them exchange values."""

    answer: Any
    copied: Mapping[Path, str]
    rest: tuple[tuple[Field, str], ...]


class MentionReplacer:
    """It is true if the tasks' answers are of the kind that it can vary."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        tasks = [task for task in tasks if not given_of(task)]  # A solution may name the values.
        answers = {task.id: _as_object(task.answer) for task in tasks}
        found: dict[Field, list[bool]] = defaultdict(list)
        for task in tasks:
            for path, value in _leaves(answers[task.id]):
                found[_field(path)].append(_is_copied(value, task, tasks))
        fields = {field for field, rows in found.items() if fmean(rows) >= COPIED_SHARE}

        self._parsed: dict[str, _Parsed] = {}
        self._donors: dict[tuple[object, Field], list[str]] = defaultdict(list)
        for task in tasks if len(fields) >= FEWEST_FIELDS else ():
            leaves = dict(_leaves(answers[task.id]))
            copied = {
                path: value
                for path, value in leaves.items()
                if _field(path) in fields and isinstance(value, str) and value.strip()
            }
            rest = sorted(
                (_field(p), repr(value)) for p, value in leaves.items() if p not in copied
            )
            parsed = self._parsed[task.id] = _Parsed(answers[task.id], copied, tuple(rest))
            for path, value in copied.items():
                self._donors[parsed.rest, _field(path)].append(value)

    def __bool__(self) -> bool:
        return bool(self._parsed)

    def variant(self, task: Task, seed: int) -> Task:
        """With about half of its copied values replaced."""
        parsed, draw = self._parsed.get(task.id), random.Random(seed)
        if parsed is None or task.messages[-1].role != "user" or task.images:
            return task
        places = _places(parsed.copied, task.prompt)
        new = {
            path: draw.choice(self._donors[parsed.rest, _field(path)])
            for path in places
            if draw.random() < REPLACED_SHARE
        }
        if not new:
            return task
        prompt = task.prompt
        for path in sorted(new, key=places.__getitem__, reverse=True):
            start, end = places[path]
            prompt = prompt[:start] + new[path] + prompt[end:]
        answer = json.dumps(_with_values(parsed.answer, new), ensure_ascii=False)
        messages = (*task.messages[:-1], Message.of("user", prompt))
        return replace(task, messages=messages, answers=(answer,))


def _is_copied(value: Any, task: Task, tasks: Sequence[Task]) -> bool:
    """A value that nearly every prompt has is one of the options that they offer."""
    if not (isinstance(value, str) and value in task.prompt):
        return False
    return fmean(value in other.prompt for other in tasks[:COMPARED_PROMPTS]) < OFFERED_SHARE


def _as_object(answer: str | None) -> Any:
    try:
        value = json.loads(answer or "")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict | list) else {}


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(inner, (*path, key))


def _field(path: Path) -> Field:
    return tuple(key for key in path if isinstance(key, str))


def _places(values: Mapping[Path, str], prompt: str) -> dict[Path, tuple[int, int]]:
    """Of the values that stand in the prompt exactly once, and apart from all the others."""
    spans = {
        path: [
            m.span() for m in re.finditer(rf"(?<![a-zA-Z0-9]){re.escape(v)}(?![a-zA-Z0-9])", prompt)
        ]
        for path, v in values.items()
    }
    places = {}
    for path, own in spans.items():
        others = [span for other in spans if other != path for span in spans[other]]
        if len(own) == 1 and all(end <= own[0][0] or own[0][1] <= start for start, end in others):
            places[path] = own[0]
    return places


def _with_values(value: Any, new: Mapping[Path, str], path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {key: _with_values(inner, new, (*path, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_values(inner, new, (*path, place)) for place, inner in enumerate(value)]
    return new.get(path, value)
