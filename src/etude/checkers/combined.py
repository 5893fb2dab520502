"""Several checkers as one."""

from collections.abc import Mapping, Sequence
from typing import Self

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Verdict
from etude.core.errors import InputError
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
    """The score is the weighted mean. A reply is right when all the heaviest checkers say so, so
    that a light bonus for style does not decide the accuracy."""

    def __init__(self, parts: Sequence[tuple[Checker, float]]) -> None:
        self._checkers = [checker for checker, _ in parts]
        self._weights = [weight for _, weight in parts]

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        return self._combine([await checker(task, attempt) for checker in self._checkers])

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return self._combine([await checker.lenient(task, attempt) for checker in self._checkers])

    def _combine(self, verdicts: list[Verdict]) -> Verdict:
        if failure := next((verdict for verdict in verdicts if verdict.failed), None):
            return failure
        pairs = list(zip(verdicts, self._weights, strict=True))
        heaviest = [verdict for verdict, weight in pairs if weight == max(self._weights)]
        deciding = next((verdict for verdict in heaviest if not verdict.correct), heaviest[0])
        score = sum(verdict.score * weight for verdict, weight in pairs) / sum(self._weights)
        return Verdict(score, deciding.outcome, deciding.extracted, deciding.reason)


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
