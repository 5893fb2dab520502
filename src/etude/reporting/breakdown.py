"""Results by label, by JSON field and by kind, and the commonest confusions."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from etude.checkers.json_value import canonical
from etude.core.attempt import Group, Outcome, Verdict
from etude.core.task import Task
from etude.evaluation.audit.replies import core_answer, meaning
from etude.evaluation.scores import verdicts_of
from etude.reporting.facts import Facts
from etude.tasks.prompting import closed_labels

MAX_ROWS, MAX_CONFUSIONS, MAX_OTHER_LABELS = 100, 10, 12

Mark = tuple[str, str, str | None, bool]
"""A row's name, what was wanted, what was given, and whether that was right."""
Marker = Callable[[Task, Verdict], Iterator[Mark]]


@dataclass(frozen=True)
class Row:
    name: str
    attempts: int
    before: float | None
    after: float


@dataclass(frozen=True)
class Breakdown:
    """`rows` start with the weakest. A confusion is what was wanted, what was given, how often."""

    by: str
    rows: list[Row]
    left_out: int
    confusions: list[tuple[str, str, int]]


def labels_of(facts: Facts) -> list[str]:
    """The run's labels. A few recurring numbers or letters count as labels too."""
    found = closed_labels(facts.taught or [group.task for group in facts.final])
    is_json = any(label.startswith(("{", "[")) for label in found)
    return facts.record["labels"] or (
        found if len(found) <= MAX_OTHER_LABELS and not is_json else []
    )


def breakdowns(facts: Facts) -> list[Breakdown]:
    """There are none on an unknown scale, where no reply is called right."""
    if any(
        verdict.outcome is Outcome.SCORED for verdict in verdicts_of(facts.before + facts.final)
    ):
        return []
    markers: dict[str, Marker] = {"JSON field": _by_field}
    if labels := labels_of(facts):
        markers["label"] = _by_label(labels)
    if len({group.task.kind for group in facts.final}) > 1:
        markers["kind"] = lambda task, verdict: iter([(task.kind, "", None, verdict.correct)])
    found = (_tabulate(by, marker, facts.before, facts.final) for by, marker in markers.items())
    return [breakdown for breakdown in found if breakdown.rows]


def _by_label(labels: Sequence[str]) -> Marker:
    spelling = {meaning(label): label for label in labels}

    def marks(task: Task, verdict: Verdict) -> Iterator[Mark]:
        wanted = spelling.get(meaning(core_answer(task)), core_answer(task))
        given = spelling.get(meaning(verdict.extracted or ""), "(no label)")
        yield wanted, wanted, None if verdict.failed else given, verdict.correct

    return marks


def _fields(text: str | None) -> dict[str, str]:
    """The leaves of a JSON object by dotted path, each as canonical JSON."""

    def leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict) and value:
            for name, inner in value.items():
                yield from leaves(inner, f"{path}.{name}" if path else name)
        elif path:
            yield path, json.dumps(value, ensure_ascii=False)

    try:
        return dict(leaves(json.loads(canonical(text)), "")) if text and text[0] == "{" else {}
    except (ValueError, RecursionError):
        return {}


def _by_field(task: Task, verdict: Verdict) -> Iterator[Mark]:
    given = _fields(verdict.extracted)
    for path, wanted in _fields(task.answer).items():
        right = verdict.correct or given.get(path) == wanted
        yield (
            path,
            f"{path}: {wanted}",
            None if verdict.failed else given.get(path, "(missing)"),
            right,
        )


def _tabulate(
    by: str, marker: Marker, before: Sequence[Group], after: Sequence[Group]
) -> Breakdown:
    def marks(groups: Sequence[Group]) -> list[Mark]:
        pairs = ((g.task, v) for g in groups for v in g.verdicts)
        return [mark for task, verdict in pairs for mark in marker(task, verdict)]

    def shares(found: list[Mark]) -> dict[str, tuple[int, float]]:
        totals, rights = Counter(m[0] for m in found), Counter(m[0] for m in found if m[3])
        return {name: (total, rights[name] / total) for name, total in totals.items()}

    old, new = shares(marks(before)), marks(after)
    rows = [Row(name, n, old.get(name, (0, None))[1], s) for name, (n, s) in shares(new).items()]
    rows.sort(key=lambda row: (row.after, row.name))
    confused = Counter((wanted, given) for _, wanted, given, right in new if given and not right)
    confusions = [(*pair, times) for pair, times in confused.most_common(MAX_CONFUSIONS)]
    return Breakdown(by, rows[:MAX_ROWS], max(0, len(rows) - MAX_ROWS), confusions)
