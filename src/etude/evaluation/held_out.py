"""The gain on held-out tasks, as every command that improves a model reports it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.attempt import Group
from etude.core.text import count
from etude.evaluation.gains import PairedScores, paired_scores
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import leaving_out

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
    """Both hold the same tasks, at least one. `near_copies` are ids."""
    whole = paired_scores(before, after, grouping)
    rest = leaving_out(before, near_copies)
    assert whole is not None
    copies = len(before) - len(rest)
    return HeldOutGain(whole, copies, paired_scores(rest, after, grouping) if copies else None)
