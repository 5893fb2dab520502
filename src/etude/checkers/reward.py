"""The `reward` checker, for an environment that judges for itself."""

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.task import Task


class RewardChecker(Checker):
    """The score is the sum of the rewards. An episode is right if that is at least 1."""

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        if attempt.episode is None:
            return Verdict(0.0, Outcome.NO_ANSWER, reason="no environment was played")
        score = attempt.episode.reward or 0.0
        if round(score, 9) >= 1:
            return Verdict(score, Outcome.RIGHT)
        if attempt.truncated:
            reason = f"the episode reached its limit of {attempt.episode.ending}"
            return Verdict(score, Outcome.TRUNCATED, reason=reason)
        return Verdict(score, Outcome.WRONG, reason="its rewards add up to less than 1")
