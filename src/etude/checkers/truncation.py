"""What a reply that was cut off earns, under any checker."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from etude.checkers.base import Checker
from etude.checkers.combined import Combined
from etude.core.attempt import NOT_ITS_ROW, Attempt, Case, Outcome, Part, Role, Verdict
from etude.core.task import Task


class TruncationRule(Combined):
    """A reply that was cut off is never right, and scores 0 at most. With `score_truncated` the
    checker's score stands, and a cut-off reply that is not right still counts as truncated."""

    def __init__(self, checker: Checker, *, score_truncated: bool) -> None:
        self._checker, self._checkers = checker, [checker]
        self._score_truncated = score_truncated

    async def group(self, cases: Sequence[Case]) -> list[Verdict]:
        # Where wrong replies score below 0, running out of tokens must be no way round that.
        are_asked = [self._checker.may_be_negative or self._is_paid(a) for _, a in cases]
        asked = list(compress(cases, are_asked))
        own = iter(await self._checker.group(asked) if asked else ())
        return [
            self._ruled(attempt, next(own)) if is_asked else Verdict.cut_off(attempt)
            for (_, attempt), is_asked in zip(cases, are_asked, strict=True)
        ]

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return await self._checker.lenient(task, attempt)

    def _is_paid(self, attempt: Attempt) -> bool:
        is_cut_off = attempt.truncated and self._checker.is_cut_off(attempt)
        return self._score_truncated or not is_cut_off

    def _ruled(self, attempt: Attempt, verdict: Verdict) -> Verdict:
        if not attempt.truncated or verdict == NOT_ITS_ROW:
            return verdict
        if not self._is_paid(attempt):
            unpaid = Verdict.cut_off(attempt, min(0.0, verdict.score))
            parts = tuple(_unpaid(part) for part in verdict.parts if part.role)
            return replace(unpaid, parts=parts, logged=verdict.logged)
        if verdict.outcome in (Outcome.WRONG, Outcome.NO_ANSWER):
            return replace(verdict, outcome=Outcome.TRUNCATED)
        return verdict


def _unpaid(part: Part) -> Part:
    """A penalty and a watched part keep their values, and decide nothing."""
    score = min(0.0, part.score) if part.role in (Role.WEIGHTED, Role.REQUIRED) else part.score
    return Part(part.name, score, Outcome.TRUNCATED, role=part.role)
