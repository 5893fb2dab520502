"""The gain on held-out tasks, as every command that improves a model reports it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.attempt import Group
from etude.core.text import count
from etude.evaluation.gains import PairedScores, paired_scores
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import Score, leaving_out, score_groups
from etude.stats.intervals import Interval, difference

FEWEST_GROUPS = 6
"""Fewer can all move one way by chance more often than one time in twenty."""


@dataclass(frozen=True)
class HeldOutGain:
    """`without_near_copies` is None if none of the tasks is a near copy, or all are."""

    whole: PairedScores
    near_copies: int
    without_near_copies: PairedScores | None

    @property
    def unjudged(self) -> int:
        return self.whole.before.unjudged + self.whole.after.unjudged

    def fields(self) -> dict[str, Any]:
        """Of a command's result."""
        return vars(self.whole) | {
            "complete": not self.unjudged,
            "near_copies": self.near_copies,
            "without_near_copies": self.without_near_copies,
        }

    def qualifications(self) -> str:
        """Sentences to follow a verdict."""
        text, rest = "", self.without_near_copies
        if self.unjudged:
            text += (
                f" {count(self.unjudged, 'attempt')} could not be judged, and may have gone either "
                "way."
            )
        if (groups := self.whole.after.groups) and groups < FEWEST_GROUPS:
            text += f" The held-out tasks form only {count(groups, 'group')}, too few to tell."
        if self.near_copies and self.whole.deciding_gain.low > 0:
            if rest is None:
                text += " But every test task is a near copy of a training task."
            elif rest.deciding_gain.low <= 0:
                text += " But without the near copies of training tasks, no gain is shown."
        return text


def held_out_gain(
    before: Sequence[Group],
    after: Sequence[Group],
    near_copies: Collection[str],
    grouping: Grouping,
) -> HeldOutGain:
    """`before` may hold only a sample of the tasks, but at least one. `near_copies` are ids."""
    whole = _gain(before, after, grouping)
    rest_before, rest = leaving_out(before, near_copies), leaving_out(after, near_copies)
    copies = len(after) - len(rest)
    has_rest = copies and rest_before
    return HeldOutGain(whole, copies, _gain(rest_before, rest, grouping) if has_rest else None)


def _gain(before: Sequence[Group], after: Sequence[Group], grouping: Grouping) -> PairedScores:
    """Paired, unless `before` is a sample. To pair then would leave out most of `after`."""
    paired = paired_scores(before, after, grouping)
    assert paired is not None
    if len(before) == len(after):
        return paired
    old, new = paired.before, score_groups(after, grouping)
    gain = difference(_accuracy(old), _accuracy(new))
    score_gain = None
    if paired.score_gain is not None:
        score_gain = difference(
            old.score_interval or _accuracy(old), new.score_interval or _accuracy(new)
        )
    return PairedScores(old, new, gain, score_gain)


def _accuracy(score: Score) -> Interval:
    return Interval(score.accuracy, score.low, score.high)
