"""The fields of JSON answers: which hold one of a few values, and which a span of the prompt."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from etude.checkers.json_value import canonical
from etude.core.task import Task
from etude.rivals.spans import Tokens
from etude.tasks.prompting import MAX_LABELS, MIN_MEAN_USES

Path = tuple[str | int, ...]
Values = Mapping[Path, Any]
MAX_FIELDS, MAX_DEPTH = 500, 16
VALUES_SOUGHT = 200
"""Of each field, so many are looked for in their prompts."""
COPIED_SHARE = 0.9
"""A field whose values recur is still one of spans if this share of them is in the prompt."""
ABSENT = ""
"""The label of a closed field where an answer lacks it. Any other is the value as JSON."""


@dataclass(frozen=True)
class Fields:
    """
    Attributes:
        answers: Each answer's values by path.
        closed: For each field with a few recurring values, each answer's label.
        spans: The other fields that have values.
        coverage: The share of all values that are in a closed field or in their prompt.
    """

    answers: Sequence[Values]
    closed: Mapping[Path, Sequence[str]]
    spans: Sequence[Path]
    coverage: float


def fields_of(tasks: Sequence[Task], texts: Sequence[str]) -> Fields | None:
    """None unless the answers are JSON objects or arrays, of a limited number of fields."""
    answers = []
    for task in tasks:
        if not (task.answer or "").lstrip().startswith(("{", "[")):
            return None
        try:
            answers.append(dict(_flatten(json.loads(canonical(task.answers[0])))))
        except ValueError:
            return None
    if len({path for answer in answers for path in answer}) > MAX_FIELDS:
        return None

    used: dict[Path, list[str]] = defaultdict(list)
    copied: dict[Path, list[bool]] = defaultdict(list)
    for answer, text in zip(answers, texts, strict=True):
        filled = {path: value for path, value in answer.items() if is_filled(value)}
        for path, value in filled.items():
            used[path].append(_label(value))
        if sought := [path for path in filled if len(copied[path]) < VALUES_SOUGHT]:
            tokens = Tokens(text)
            for path in sought:
                copied[path].append(all(tokens.find(item) for item in items_of(filled[path])))

    closed = {
        path: [_label(answer[path]) if path in answer else ABSENT for answer in answers]
        for path, labels in used.items()
        if len(set(labels)) <= min(MAX_LABELS, len(labels) / MIN_MEAN_USES)
        and fmean(copied[path]) < COPIED_SHARE
    }
    spans = [path for path in used if path not in closed]
    covered = sum(len(used[path]) * (path in closed or fmean(copied[path])) for path in used)
    return Fields(answers, closed, spans, covered / max(1, sum(map(len, used.values()))))


def _label(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def is_filled(value: Any) -> bool:
    return value not in (None, "", [], {})


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flatten(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A list of plain values is one value. Any other container is there as an empty one."""
    is_nested = isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
    if len(path) == MAX_DEPTH or not (is_nested or isinstance(value, dict)):
        yield path, value
        return
    yield path, type(value)()
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flatten(inner, (*path, key))


def assemble(values: Values) -> Any:
    """Undoes `_flatten`."""
    children: dict[str | int, dict[Path, Any]] = defaultdict(dict)
    for path, value in values.items():
        if path:
            children[path[0]][path[1:]] = value
    if not children:
        return values.get(())
    if all(isinstance(key, int) for key in children):
        return [assemble(children[key]) for key in sorted(children)]
    return {key: assemble(inner) for key, inner in children.items()}
