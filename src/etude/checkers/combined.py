"""Several checkers as one."""

from collections.abc import Mapping
from statistics import fmean
from typing import Self

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Part, Verdict
from etude.core.errors import InputError
from etude.core.scale import deciding_part, reason_for
from etude.core.task import Task


class Combined(Checker):
    _checkers: list[Checker]

    def validate(self, task: Task) -> None:
        for checker in self._checkers:
            checker.validate(task)

    async def __aenter__(self) -> Self:
        try:
            for checker in self._checkers:
                await checker.__aenter__()
        except BaseException:
            await self.close()
            raise
        return self

    async def close(self) -> None:
        for checker in self._checkers:
            await checker.close()


class WeightedChecker(Combined):
    """The score is the weighted mean, and a reply is right only if every part is met."""

    def __init__(self, parts: Mapping[str, tuple[Checker, float]]) -> None:
        self._names = sorted(parts, key=lambda name: -parts[name][1])
        self._checkers = [parts[name][0] for name in self._names]
        self._weights = [parts[name][1] for name in self._names]

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        return self._combine([await checker(task, attempt) for checker in self._checkers])

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return self._combine([await checker.lenient(task, attempt) for checker in self._checkers])

    def _combine(self, verdicts: list[Verdict]) -> Verdict:
        if failure := next((verdict for verdict in verdicts if verdict.failed), None):
            return failure
        parts = tuple(
            Part(name, own.score, own.outcome, any(part.is_provisional for part in own.parts))
            for name, own in zip(self._names, verdicts, strict=True)
        )
        place = deciding_part(parts)
        return Verdict(
            score=fmean([verdict.score for verdict in verdicts], self._weights),
            outcome=parts[place].outcome,
            extracted=next((v.extracted for v in verdicts if v.extracted is not None), None),
            reason=verdicts[place].reason or reason_for(parts[place]),
            parts=parts,
            is_unpaid=all(verdict.is_unpaid for verdict in verdicts),
        )


class KindChecker(Combined):
    """A checker for each kind of task. The one for "" takes the kinds that have none."""

    def __init__(self, by_kind: Mapping[str, Checker]) -> None:
        self._by_kind, self._checkers = by_kind, list(by_kind.values())

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        return await self._for(task)(task, attempt)

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return await self._for(task).lenient(task, attempt)

    def validate(self, task: Task) -> None:
        self._for(task).validate(task)

    def _for(self, task: Task) -> Checker:
        if (checker := self._by_kind.get(task.kind) or self._by_kind.get("")) is None:
            what = f"is of the kind {task.kind!r}" if task.kind else "has no kind"
            raise InputError(
                f"{task.origin} {what}, and only these have a checker: {', '.join(self._by_kind)}. "
                "A row's kind is its kind column or, among several files, its file's name."
            )
        return checker
