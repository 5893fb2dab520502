"""What a reply that was cut off earns, under any checker."""

from dataclasses import replace

from etude.checkers.base import Checker
from etude.checkers.combined import Combined
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.task import Task


class TruncationRule(Combined):
    """A reply that was cut off is never right, and scores 0 at most. With `score_truncated` the
    checker's score stands, and a cut-off reply that is not right still counts as truncated."""

    def __init__(self, checker: Checker, *, score_truncated: bool) -> None:
        self._checker, self._checkers = checker, [checker]
        self._score_truncated = score_truncated

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        if not attempt.truncated:
            return await self._checker(task, attempt)
        if self._score_truncated or not self._checker.is_cut_off(attempt):
            verdict = await self._checker(task, attempt)
            if verdict.outcome in (Outcome.WRONG, Outcome.NO_ANSWER):
                return replace(verdict, outcome=Outcome.TRUNCATED)
            return verdict
        return Verdict.cut_off(attempt, await self._penalty(task, attempt))

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return await self._checker.lenient(task, attempt)

    async def _penalty(self, task: Task, attempt: Attempt) -> float:
        """Where wrong replies score below 0, running out of tokens must be no way round that."""
        if not self._checker.may_be_negative:
            return 0.0
        return min(0.0, (await self._checker(task, attempt)).score)
