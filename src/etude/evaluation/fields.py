"""Precision, recall and F1 over the fields of JSON answers."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

from etude.checkers.json_fields import Counts, Fields, counts_by_field, fields_of
from etude.checkers.json_value import JsonChecker, canonical, nearest_reference
from etude.core.attempt import Outcome, Verdict
from etude.core.calls import is_call_task
from etude.core.task import Task
from etude.evaluation.regions import kinds_of_regions

MAX_FIELDS = 200


@dataclass(frozen=True)
class FieldScore:
    """How well a field of JSON answers was filled. A null counts as no value.

    Attributes:
        precision: The share of the replies' values that are right. Invented ones lower it.
        recall: The share of the references' values that the replies have.
        f1: Their harmonic mean.
        wanted: How many values the references have.
        given: How many the replies have.
    """

    precision: float
    recall: float
    f1: float
    wanted: int
    given: int

    @classmethod
    def of(cls, counts: Counts) -> Self:
        return cls(
            precision=counts.right / max(1, counts.given),
            recall=counts.right / max(1, counts.wanted),
            f1=counts.f1,
            wanted=counts.wanted,
            given=counts.given,
        )


@dataclass(frozen=True)
class FieldScores(FieldScore):
    """The micro average over all fields of JSON answers. A reply that was cut off, or cannot be
    parsed, has no fields.

    Attributes:
        by_field: By path, as in `slots.city` or `items[].price`. Up to 200, with the most errors
            first.
    """

    by_field: dict[str, FieldScore] = field(default_factory=dict)


def field_scores(judged: Iterable[tuple[Task, Verdict]]) -> FieldScores | None:
    """None unless some answers have fields, and were judged as JSON."""
    counts: dict[str, Counts] = defaultdict(Counts)
    for wanted, given in compared_fields(judged):
        for path, own in counts_by_field(wanted, given).items():
            counts[path] += own
    if not counts:
        return None
    paths = sorted(counts, key=lambda path: (-counts[path].errors, path))[:MAX_FIELDS]
    micro = FieldScore.of(sum(counts.values(), Counts()))
    return FieldScores(**vars(micro), by_field={p: FieldScore.of(counts[p]) for p in paths})


def compared_fields(judged: Iterable[tuple[Task, Verdict]]) -> Iterator[tuple[Fields, Fields]]:
    """Those of the reference and of the reply, for each attempt at a kind of task that is JSON."""
    by_kind = defaultdict(list)
    for task, verdict in judged:
        by_kind[task.kind].append((task, verdict))
    for pairs in by_kind.values():
        if kinds_of_regions(pairs):
            continue
        if any(is_call_task(task) or (task.answer or " ")[0] in "{[" for task, _ in pairs):
            try:
                yield from [_compared(task, verdict) for task, verdict in pairs]
            except (ValueError, RecursionError):
                continue


def _compared(task: Task, verdict: Verdict) -> tuple[Fields, Fields]:
    """Raises `ValueError` if the answer or the verdict is not one of the json checker's."""
    if verdict.extracted is None:
        is_part = any(part.name == JsonChecker.name for part in verdict.parts)
        if verdict.outcome in (Outcome.RIGHT, Outcome.WRONG, Outcome.SCORED) and not is_part:
            raise ValueError("it was judged without being read")
        return nearest_reference(task, {}), {}
    given = fields_of(json.loads(verdict.extracted), as_calls=is_call_task(task))
    wanted = nearest_reference(task, given)
    if canonical(verdict.extracted) != verdict.extracted or (verdict.correct and given != wanted):
        raise ValueError("it was read as text")
    return wanted, given
