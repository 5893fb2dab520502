"""Decides which of the plain numbers from a user's checker are right."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace

from etude.checkers.base import Checker
from etude.checkers.combined import Combined
from etude.checkers.parts import verdict_on
from etude.core.attempt import Attempt, Case, Outcome, Verdict
from etude.core.sampling import Completion, Finish
from etude.core.scale import Scale, are_several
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
        self._scales: dict[str, Scale] = {}
        self._probed: set[float] = set()
        self._probing = asyncio.Lock()

    async def group(self, cases: Sequence[Case]) -> list[Verdict]:
        pairs = zip(cases, await self._checker.group(cases), strict=True)
        return [await self._scaled(task, attempt, verdict) for (task, attempt), verdict in pairs]

    async def _scaled(self, task: Task, attempt: Attempt, verdict: Verdict) -> Verdict:
        if not any(part.is_provisional for part in verdict.parts):
            return verdict  # Bools and a `Verdict` say for themselves whether it is right.
        parts = [part._replace(name=part.name or self._name) for part in verdict.parts]
        is_part = self._is_part or are_several(parts)
        self._see(verdict)
        for place, part in enumerate(parts):
            if not part.is_provisional:
                continue
            scale = self._scale(part.name)
            if _is_in_doubt(part.score, scale, is_part=is_part):
                await self._probe(task, attempt.reply, part.score)
            parts[place] = part._replace(
                outcome=scale.outcome(part.score, is_part=is_part),
                is_provisional=_is_in_doubt(part.score, scale, is_part=is_part),
            )
        scaled = verdict_on(verdict.score, parts)
        needs_reason = parts[0].role or scaled.outcome is Outcome.SCORED
        return replace(scaled, reason=scaled.reason if needs_reason else "", logged=verdict.logged)

    def _scale(self, name: str) -> Scale:
        if name not in self._scales:
            self._scales[name] = Scale(penalises=bool(re.search("(?i)penal|punish", name)))
        return self._scales[name]

    def _see(self, verdict: Verdict) -> None:
        scores = {part.name or self._name: part.score for part in verdict.parts}
        for name, score in (scores or {self._name: verdict.score}).items():
            self._scale(name).see(score)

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
                    self._see(await self._checker(task, probe))


def _is_in_doubt(score: float, scale: Scale, *, is_part: bool) -> bool:
    if score >= 1:
        return not scale.exceeds_one
    return score == 0 and is_part and not scale.rewards
