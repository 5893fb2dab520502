"""From checked attempts to accuracies and paired gains."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempt import Group, Outcome, Verdict
from etude.stats.intervals import Interval, bootstrap_mean, wilson


@dataclass(frozen=True)
class Score:
    """How a set of replies did.

    Attributes:
        accuracy: The share that was right, with its 95% interval from `low` to `high`.
        n: How many were judged. Those on which the checker failed are left out.
        mean_score: The checker's mean score.
        outcomes: How many ended in each way.
    """

    accuracy: float
    low: float
    high: float
    n: int
    mean_score: float
    outcomes: dict[str, int]


def score(verdicts: Sequence[Verdict]) -> Score:
    """Of one verdict a task. At least one must be a judgement."""
    counts = Counter(verdict.outcome for verdict in verdicts)
    scores = [verdict.score for verdict in verdicts if not verdict.failed]
    share = wilson(counts[Outcome.RIGHT], len(scores))
    outcomes = {outcome.value: counts[outcome] for outcome in Outcome}
    return Score(share.value, share.low, share.high, len(scores), fmean(scores), outcomes)


def verdicts_of(groups: Sequence[Group]) -> list[Verdict]:
    return [verdict for group in groups for verdict in group.verdicts]


def is_graded(verdicts: Sequence[Verdict]) -> bool:
    """Whether the scores say more than right or wrong."""
    return any(verdict.score != verdict.correct for verdict in verdicts)


def correctness(verdict: Verdict) -> float:
    return verdict.correct


def task_means(groups: Sequence[Group], measure: Callable[[Verdict], float]) -> dict[str, float]:
    """By task id, for the tasks with at least one judged attempt."""
    judged = {g.task.id: [measure(v) for v in g.verdicts if not v.failed] for g in groups}
    return {task: fmean(values) for task, values in judged.items() if values}


def paired_gain(
    before: Sequence[Group],
    after: Sequence[Group],
    measure: Callable[[Verdict], float] = correctness,
) -> Interval | None:
    """Over the tasks that were judged on both sides, if there are any."""
    old, new = task_means(before, measure), task_means(after, measure)
    differences = [new[task] - old[task] for task in old if task in new]
    return bootstrap_mean(differences) if differences else None
