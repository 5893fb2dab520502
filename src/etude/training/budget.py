"""How many steps fit into a run's time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.training.seams import Stage

PACE_STEPS = 20
"""The latest steps, whose mean time is expected of the next ones."""


@dataclass(frozen=True)
class TimeBudget:
    """
    Attributes:
        seconds: For the whole run.
        spent: The seconds so far, also before a resume.
        reserve: The seconds that the work after the last step is expected to take.
        answer_seconds: The time of one greedy answer.
    """

    seconds: float
    spent: Callable[[], float]
    reserve: Callable[[], float]
    answer_seconds: Callable[[], float]

    def steps_for(self, stage: Stage, taken: Sequence[float]) -> int:
        """The stage's length as it looks now. `taken` has the seconds of its steps so far."""
        for_training = self.seconds - self.spent() - self.reserve() + sum(taken)
        left = stage.time_share * for_training - sum(taken)
        if taken:
            pace = fmean(taken[-PACE_STEPS:])
        else:
            pace = (stage.answers_a_step or 0) * self.answer_seconds()
        if not pace:  # One step will tell.
            return stage.steps if left > 0 else 0
        return min(stage.steps, len(taken) + max(0, round(left / pace)))
