"""The `reward` checker, for an environment that judges for itself."""

from etude.checkers.base import Checker
from etude.core.attempt import CUT_OFF_REWARD, Attempt, Outcome, Verdict
from etude.core.task import Task


class RewardChecker(Checker):
    """The score is the sum of the rewards. An episode is right if that is at least 1."""

    may_be_negative = True

    def __init__(self, *, score_truncated: bool = False) -> None:
        self._score_truncated = score_truncated

    def is_cut_off(self, attempt: Attempt) -> bool:
        """Whole moves keep what they earned when the turns run out: some games never end."""
        return attempt.ends_mid_reply

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        if attempt.episode is None:
            return Verdict(0.0, Outcome.NO_ANSWER, reason="no environment was played")
        score = attempt.episode.reward or 0.0
        if not self._score_truncated:
            score -= attempt.notes.get(CUT_OFF_REWARD, 0.0)
        if round(score, 9) >= 1:
            return Verdict(score, Outcome.RIGHT)
        return Verdict(score, Outcome.WRONG, reason="its rewards add up to less than 1")
