"""Results by label, by JSON field and by kind, and the commonest confusions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from etude.core.attempt import Group, Outcome, Verdict
from etude.core.task import Task
from etude.evaluation.audit.replies import core_answer, meaning
from etude.evaluation.fields import FieldScores, compared_fields, field_scores
from etude.evaluation.scores import verdicts_of
from etude.reporting.facts import Facts
from etude.tasks.prompting import closed_labels

MAX_ROWS, MAX_CONFUSIONS, MAX_OTHER_LABELS = 100, 10, 12


@dataclass(frozen=True)
class Observation:
    """What one verdict adds to the row `name`. `given` is None if nothing can be confused."""

    name: str
    wanted: str
    given: str | None
    right: bool


Observer = Callable[[Task, Verdict], Iterator[Observation]]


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


@dataclass(frozen=True)
class FieldTable:
    before: FieldScores | None
    after: FieldScores
    confusions: list[tuple[str, str, int]]


def _labels_of(facts: Facts) -> list[str]:
    """The run's labels. A few recurring numbers or letters count as labels too."""
    if facts.record.labels:
        return facts.record.labels
    found = closed_labels(facts.learned_from or [group.task for group in facts.final])
    is_json = any(label.startswith(("{", "[")) for label in found)
    return found if len(found) <= MAX_OTHER_LABELS and not is_json else []


def breakdowns(facts: Facts) -> list[Breakdown]:
    """There are none on an unknown scale, where no reply is called right."""
    if any(
        verdict.outcome is Outcome.SCORED for verdict in verdicts_of(facts.before + facts.final)
    ):
        return []
    observers: dict[str, Observer] = {}
    if labels := _labels_of(facts):
        observers["label"] = _by_label(labels)
    if len({group.task.kind for group in facts.final}) > 1:
        observers["kind"] = _by_kind
    before = facts.whole_before
    found = (_tabulate(by, observer, before, facts.final) for by, observer in observers.items())
    return [breakdown for breakdown in found if breakdown.rows]


def _by_kind(task: Task, verdict: Verdict) -> Iterator[Observation]:
    yield Observation(task.kind, "", None, verdict.correct)


def _by_label(labels: Sequence[str]) -> Observer:
    spelling = {meaning(label): label for label in labels}

    def observe(task: Task, verdict: Verdict) -> Iterator[Observation]:
        wanted = spelling.get(meaning(core_answer(task)), core_answer(task))
        given = spelling.get(meaning(verdict.extracted or ""), "(no label)")
        yield Observation(wanted, wanted, None if verdict.failed else given, verdict.correct)

    return observe


def field_table(facts: Facts) -> FieldTable | None:
    def judged(groups: Sequence[Group]) -> list[tuple[Task, Verdict]]:
        return [(group.task, verdict) for group in groups for verdict in group.verdicts]

    if (after := field_scores(judged(facts.final))) is None:
        return None
    confused: Counter[tuple[str, str]] = Counter()
    for wanted, given in compared_fields(judged(facts.final)):
        for path in wanted | given if given else ():
            ours, theirs = (", ".join(each.get(path, ["(none)"])) for each in (wanted, given))
            if ours != theirs:
                confused[f"{path}: {ours}", theirs] += 1
    confusions = [(*pair, times) for pair, times in confused.most_common(MAX_CONFUSIONS)]
    return FieldTable(field_scores(judged(facts.whole_before)), after, confusions)


def _tabulate(
    by: str, observer: Observer, before: Sequence[Group], after: Sequence[Group]
) -> Breakdown:
    def observed(groups: Sequence[Group]) -> list[Observation]:
        pairs = ((group.task, verdict) for group in groups for verdict in group.verdicts)
        return [each for task, verdict in pairs for each in observer(task, verdict)]

    def accuracies(found: list[Observation]) -> dict[str, float]:
        totals = Counter(each.name for each in found)
        rights = Counter(each.name for each in found if each.right)
        return {name: rights[name] / total for name, total in totals.items()}

    latest = observed(after)
    old, new = accuracies(observed(before)), accuracies(latest)
    attempts = Counter(each.name for each in latest)
    rows = [Row(name, attempts[name], old.get(name), new[name]) for name in new]
    rows.sort(key=lambda row: (row.after, row.name))
    confused = Counter(
        (each.wanted, each.given) for each in latest if each.given and not each.right
    )
    confusions = [(*pair, times) for pair, times in confused.most_common(MAX_CONFUSIONS)]
    return Breakdown(by, rows[:MAX_ROWS], max(0, len(rows) - MAX_ROWS), confusions)
