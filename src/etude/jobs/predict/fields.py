"""A column for each field of a run's JSON answers. They are settled before the model is asked, so
no reply can add one."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from etude.constraints.base import AnswerFormat
from etude.constraints.json_format import JsonFormat
from etude.core import calls
from etude.core.progress import Progress
from etude.core.task import Task
from etude.runs.answering import as_measured
from etude.runs.run import Run
from etude.tasks.writers import as_cell

MAX_COLUMNS, MAX_DEPTH = 100, 4
"""A field that lies deeper stays in its object, which is one cell of JSON."""
MAX_SCHEMA_FIELDS = 50_000
"""A schema that refers to itself can have very many."""

Path = tuple[str, ...]


@dataclass(frozen=True)
class FieldColumns:
    paths: list[Path]
    are_calls: bool

    @property
    def names(self) -> list[str]:
        return [".".join(path) for path in self.paths]

    def objects(self, reply: str, prediction: str | None) -> list[dict[str, Any]] | None:
        """A reply's object, or the calls that it makes. None if it is of no use."""
        with suppress(ValueError, RecursionError):
            if self.are_calls:
                return calls.calls_in(reply) if reply.strip() else None
            if isinstance(value := json.loads(prediction or ""), dict):
                return [value]
        return None

    def cells(self, objects: Sequence[dict[str, Any]]) -> list[Any]:
        """For several calls, each cell is an array with an item for each."""
        cells: list[Any] = []
        for path in self.paths:
            values = [_at(each, path) for each in objects]
            if all(value is None for value in values):
                cells.append(None)
            else:
                cell = as_cell(values if len(values) > 1 else values[0])
                is_text = isinstance(cell, str)  # No file holds half a surrogate pair.
                cells.append(cell.encode(errors="replace").decode() if is_text else cell)
        return cells

    def has_more(self, objects: Sequence[dict[str, Any]]) -> bool:
        """Whether they have a value that is in no column."""
        known = set(self.paths)
        return any(
            value not in (None, {}) and known.isdisjoint(_prefixes(path))
            for each in objects
            for path, value in _leaves(each)
        )


def field_columns(
    run: Run, answer_format: AnswerFormat | None, rows: Sequence[Task], progress: Progress
) -> FieldColumns | None:
    """None unless the answers are JSON objects or calls."""
    are_calls, uses = False, Counter[Path]()
    if isinstance(answer_format, JsonFormat):
        uses = _schema_uses(run, answer_format)
    elif are_calls := any(map(calls.is_call_task, rows)):
        tools = {id(tool): tool for row in rows for tool in row.fields.get(calls.FIELD, [])}
        uses = _uses(map(_blank_call, tools.values()))
    elif any(spec.name == "json" for spec in run.built_in) or run.record.reference_is_reply:
        uses = _uses(_answers(run))
    if not uses:
        return None
    if len(uses) > MAX_COLUMNS:
        progress.note(f"Of {len(uses):,} fields, the {MAX_COLUMNS} commonest get a column.")
    kept = {path for path, _ in uses.most_common(MAX_COLUMNS)}
    places: dict[Path, int] = {}
    for path in uses:
        for prefix in _prefixes(path):
            places.setdefault(prefix, len(places))
    in_order = sorted(kept, key=lambda path: [places[prefix] for prefix in _prefixes(path)])
    return FieldColumns(in_order, are_calls)


def _schema_uses(run: Run, answer_format: JsonFormat) -> Counter[Path]:
    """If it is the run's own schema, its answers add the keys of maps, and tell the commonest."""
    own = as_measured(run.record).answer_format
    is_own = isinstance(own, JsonFormat) and own.schema == answer_format.schema
    uses = _uses(_answers(run) if is_own else [])
    listed = list(islice(answer_format.fields(MAX_DEPTH), MAX_SCHEMA_FIELDS))
    parents = {prefix for path in [*uses, *listed] for prefix in _prefixes(path[:-1])}
    uses.update({path: 0 for path in listed if path not in parents})
    return uses


def _answers(run: Run) -> list[dict[str, Any]]:
    """None at all, unless each is an object."""
    answers = [task.answer for task in run.tasks("train", "validation", "test") if task.answer]
    with suppress(ValueError, RecursionError):
        if all(answer.startswith("{") for answer in answers):
            return list(map(json.loads, answers))
    return []


def _blank_call(tool: calls.Tool) -> dict[str, Any]:
    properties = (tool["function"].get("parameters") or {}).get("properties")
    names = properties if isinstance(properties, dict) else ()
    return {"name": "", "arguments": dict.fromkeys(names, "")}


def _uses(objects: Iterable[dict[str, Any]]) -> Counter[Path]:
    """An object that is sometimes null or empty needs no column beside those of its fields."""
    uses: Counter[Path] = Counter()
    filled = set()
    for each in objects:
        for path, value in _leaves(each):
            uses[path] += 1
            if value not in (None, {}):
                filled.add(path)
    parents = {prefix for path in uses for prefix in _prefixes(path[:-1])}
    return Counter({path: n for path, n in uses.items() if path in filled or path not in parents})


def _leaves(value: dict[str, Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, inner in value.items():
        if isinstance(inner, dict) and inner and len(path) + 1 < MAX_DEPTH:
            yield from _leaves(inner, (*path, name))
        else:
            yield (*path, name), inner


def _prefixes(path: Path) -> list[Path]:
    return [path[:end] for end in range(1, len(path) + 1)]


def _at(value: Any, path: Path) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
