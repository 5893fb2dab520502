"""Paired gains, which hold whatever the attempts that were not judged would have earned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from etude.core.attempt import Group, Outcome, Verdict
from etude.core.scale import groups_on_one_scale
from etude.evaluation.grouping import USUAL, Grouping
from etude.evaluation.scores import (
    Score,
    counted_score,
    is_graded,
    lowest_score,
    part_scores,
    score_clustered,
    verdicts_of,
)
from etude.stats.intervals import Interval
from etude.stats.paired import LEVEL, across_seeds

EQUAL_WITHIN = 0.02
"""A side is shown equal if the interval of its gain rules out a larger loss than this."""

Finding = Literal["better", "worse", "noise"]
Runs = Sequence[Sequence[Group]]
"""One side: a run for each seed. All runs of both sides hold the same tasks, in one order."""
Bounds = Callable[[Verdict], tuple[float, float]]
"""The least and the most that an attempt may have earned."""


@dataclass(frozen=True)
class Difference:
    """Two sides by one measure.

    Attributes:
        before: Each task's result on the first side, with nothing for what was not judged.
        after: On the second.
        changes: Each task's gain. An attempt that was not judged counts as the worst on the second
            side, and on the first as whatever leaves the least change.
        gain: Their mean, but no larger a loss than the two sides' means show. The interval runs
            from the worst reading's low end to the best one's high.
        p_value: Of the reading that is least in favour of a difference.
    """

    before: NDArray[np.float64]
    after: NDArray[np.float64]
    changes: NDArray[np.float64]
    gain: Interval
    p_value: float

    @property
    def finding(self) -> Finding:
        if self.p_value >= LEVEL or self.gain.low <= 0 <= self.gain.high:
            return "noise"
        return "better" if self.gain.low > 0 else "worse"


@dataclass(frozen=True)
class Pairing:
    before: Runs
    after: Runs
    clusters: Sequence[int]

    @classmethod
    def of_runs(cls, before: Runs, after: Runs, grouping: Grouping = USUAL) -> Self:
        size = len(before[0])
        pooled = groups_on_one_scale([group for run in (*before, *after) for group in run])
        runs = [pooled[start : start + size] for start in range(0, len(pooled), size)]
        clusters = grouping.of_groups(runs[-1])
        return cls(runs[: len(before)], runs[len(before) :], clusters)

    @classmethod
    def of(
        cls, before: Sequence[Group], after: Sequence[Group], grouping: Grouping = USUAL
    ) -> Self | None:
        """Of one run a side, by task id. None if they share no task."""
        later = {group.task.id: group for group in after}
        if not (shared := [group for group in before if group.task.id in later]):
            return None
        return cls.of_runs([shared], [[later[group.task.id] for group in shared]], grouping)

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for run in (*self.before, *self.after) for verdict in verdicts_of(run)]

    def in_accuracy(self) -> Difference:
        def bounds(verdict: Verdict) -> tuple[float, float]:
            if verdict.failed or verdict.outcome is Outcome.SCORED:
                return 0, 1
            return verdict.correct, verdict.correct

        return self._difference(bounds, span=1)

    def in_score(self) -> Difference | None:
        """None where the scores say no more than right or wrong."""
        if not is_graded(verdicts := self.verdicts):
            return None
        lowest, highest = lowest_score(verdicts), max(1.0, *(v.score for v in verdicts))

        def bounds(verdict: Verdict) -> tuple[float, float]:
            counted = counted_score(verdict, lowest)
            return counted, highest if verdict.failed else counted

        return self._difference(bounds)

    def in_parts(self) -> dict[str, Difference]:
        """For each of several checkers that both sides have, over the tasks that it checks."""
        found = {}
        for name in dict.fromkeys(name for v in self.verdicts for name in part_scores(v)):
            kinds = _kinds_with(name, self.before) & _kinds_with(name, self.after)
            places = [i for i, group in enumerate(self.after[0]) if group.task.kind in kinds]
            if places:
                found[name] = self._only(places)._in_part(name)
        return found

    def _only(self, places: Sequence[int]) -> "Pairing":
        before, after = ([[run[i] for i in places] for run in s] for s in (self.before, self.after))
        return Pairing(before, after, [self.clusters[i] for i in places])

    def _in_part(self, name: str) -> Difference:
        seen = [scores[name] for v in self.verdicts if name in (scores := part_scores(v))]
        unknown = min([0.0, *seen]), max([1.0, *seen])

        def bounds(verdict: Verdict) -> tuple[float, float]:
            score = part_scores(verdict).get(name)
            return unknown if score is None else (score, score)

        return self._difference(bounds)

    def _difference(self, bounds: Bounds, span: float | None = None) -> Difference:
        """`span` is the largest possible gain. By default it is the range of the results."""
        old_least, old_most = _results(self.before, bounds)
        new_least, new_most = _results(self.after, bounds)
        if span is None:
            span = float(np.ptp(np.concatenate([old_least, old_most, new_least, new_most])))
        worst, p_value = across_seeds(old_most, new_least, span, self.clusters)
        before, after = old_least.mean(0), new_least.mean(0)
        if (old_least == old_most).all() and (new_least == new_most).all():
            return Difference(before, after, after - before, worst, p_value)
        best, best_p = across_seeds(old_least, new_most, span, self.clusters)
        if worst.value <= 0:
            p_value = best_p if best.value < 0 else 1.0
        changes = after - np.clip(after, before, old_most.mean(0))
        change = max(changes.mean(), min(0.0, after.mean() - before.mean()))
        gain = Interval(float(change), worst.low, best.high)
        return Difference(before, after, changes, gain, p_value)


def _results(runs: Runs, bounds: Bounds) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least and the most, each as `[seeds, tasks]`."""

    def of_task(group: Group) -> list[float]:
        return list(map(fmean, zip(*map(bounds, group.verdicts), strict=True)))

    table = np.array([[of_task(group) for group in run] for run in runs])
    return table[..., 0], table[..., 1]


def _kinds_with(part: str, runs: Runs) -> set[str]:
    groups = (group for run in runs for group in run)
    return {g.task.kind for g in groups if any(part in part_scores(v) for v in g.verdicts)}


@dataclass(frozen=True)
class PairedScores:
    """Two sets of attempts at the same tasks.

    Attributes:
        before, after: The score of each.
        gain: In accuracy.
        score_gain: In mean score, where scores are more than right or wrong.
    """

    before: Score
    after: Score
    gain: Interval
    score_gain: Interval | None

    @property
    def deciding_gain(self) -> Interval:
        """The gain to go by: in mean score if there is one, and otherwise in accuracy."""
        return self.score_gain or self.gain


def paired_scores(
    before: Sequence[Group], after: Sequence[Group], grouping: Grouping = USUAL
) -> PairedScores | None:
    """Over the tasks that both have, if there are any."""
    if (pairing := Pairing.of(before, after, grouping)) is None:
        return None
    by_score, lowest = pairing.in_score(), lowest_score(pairing.verdicts)
    return PairedScores(
        before=score_clustered(pairing.before[0], pairing.clusters, lowest),
        after=score_clustered(pairing.after[0], pairing.clusters, lowest),
        gain=pairing.in_accuracy().gain,
        score_gain=by_score.gain if by_score else None,
    )


def paired_gain(before: Sequence[Group], after: Sequence[Group]) -> Interval | None:
    """In accuracy, over the tasks that both have."""
    pairing = Pairing.of(before, after)
    return pairing.in_accuracy().gain if pairing else None
