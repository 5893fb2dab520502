"""Decides which of the plain numbers from a user's checker are right."""

import asyncio
import re

from etude.checkers.base import Checker
from etude.checkers.combined import Combined
from etude.core.attempt import Attempt, Outcome, Part, Verdict
from etude.core.sampling import Completion, Finish
from etude.core.scale import Scale, reason_for
from etude.core.task import Task

_LONG_TEXT = "and so on " * 1000
_LONG_REPLY = Attempt(_LONG_TEXT, (Completion(_LONG_TEXT, Finish.STOP, ids=(0,) * 2**16),))
"""What a penalty for length or for repetition would punish."""


class ScaledChecker(Combined):
    """The first time that a score is open to doubt, the checker is tried on replies that show its
    range: the reference and, for one part of several, an empty and a very long reply."""

    may_be_negative = True

    def __init__(self, checker: Checker, name: str, *, is_part: bool) -> None:
        self._checker, self._checkers = checker, [checker]
        self._name, self._is_part = name, is_part
        self._scale = Scale(penalises=bool(re.search("(?i)penal|punish", name)))
        self._probed: set[float] = set()
        self._probing = asyncio.Lock()

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        verdict = await self._checker(task, attempt)
        if not verdict.parts:  # A bool or a `Verdict`, which says for itself whether it is right.
            return verdict
        score = verdict.score
        self._scale.see(score)
        if self._is_in_doubt(score):
            await self._probe(task, attempt.reply, score)
        outcome = self._scale.outcome(score, is_part=self._is_part)
        part = Part(self._name, score, outcome, self._is_in_doubt(score))
        reason = reason_for(part) if outcome is Outcome.SCORED else ""
        return Verdict(score, outcome, reason=reason, parts=(part,))

    def _is_in_doubt(self, score: float) -> bool:
        if score >= 1:
            return not self._scale.exceeds_one
        return score == 0 and self._is_part and not self._scale.rewards

    async def _probe(self, task: Task, reply: str, doubted: float) -> None:
        async with self._probing:
            if round(doubted) in self._probed:
                return
            self._probed.add(round(doubted))
            probes = [Attempt(answer) for answer in task.answers[:1]]
            if doubted == 0:
                probes += [Attempt(""), _LONG_REPLY]
            for probe in probes:
                if probe.reply != reply:
                    self._scale.see((await self._checker(task, probe)).score)
