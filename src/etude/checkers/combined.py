"""Several checkers as one."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from etude.checkers.base import Checker
from etude.checkers.parts import Weight, outcome_of, total, verdict_on
from etude.core.attempt import NOT_ITS_ROW, UNWATCHED, Attempt, Case, Outcome, Part, Role, Verdict
from etude.core.errors import InputError
from etude.core.scale import deciding_part
from etude.core.task import Task


class Combined(Checker):
    """A checker that is made of others. It defines `group`, and one attempt is a group of one."""

    _checkers: list[Checker]

    @abstractmethod
    async def group(self, cases: Sequence[Case]) -> list[Verdict]: ...

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        return (await self.group([(task, attempt)]))[0]

    @property
    def judges_groups(self) -> bool:
        return any(checker.judges_groups for checker in self._checkers)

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
    """Each checker is a part of the reward. One that has named parts brings those in its place."""

    def __init__(self, parts: Mapping[str, tuple[Checker, Weight]]) -> None:
        def rank(name: str) -> tuple[bool, float]:
            return not parts[name][1].pays, -parts[name][1].size

        self._names = sorted(parts, key=rank)
        self._checkers = [parts[name][0] for name in self._names]
        self._weights = [parts[name][1] for name in self._names]

    async def group(self, cases: Sequence[Case]) -> list[Verdict]:
        by_checker = [await checker.group(cases) for checker in self._checkers]
        return list(map(self._combine, zip(*by_checker, strict=True)))

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return self._combine([await checker.lenient(task, attempt) for checker in self._checkers])

    def _combine(self, verdicts: Sequence[Verdict]) -> Verdict:
        every = zip(self._names, self._weights, verdicts, strict=True)
        given = [(name, weight, own) for name, weight, own in every if own != NOT_ITS_ROW]
        broken = {n: own for n, weight, own in given if own.failed and weight.role is Role.WATCHED}
        given = [each for each in given if each[0] not in broken]
        if failure := next((own for _, _, own in given if own.failed), None):
            return failure
        paying = [own for _, weight, own in given if weight.pays]
        if not paying:
            return NOT_ITS_ROW
        parts = [(part, own) for name, weight, own in given for part in _parts(name, weight, own)]
        scores = [(_counted(own, weight), weight) for _, weight, own in given]
        verdict = verdict_on(total(scores), [part for part, _ in parts])
        deciding, source = parts[deciding_part(verdict.parts)]
        is_whole = deciding.name in self._names and deciding.role is not Role.PENALTY
        logged = {name: value for own in verdicts for name, value in own.logged.items()}
        return replace(
            verdict,
            extracted=next((own.extracted for own in paying if own.extracted is not None), None),
            reason=source.reason if is_whole and source.reason else verdict.reason,
            is_unpaid=all(own.is_unpaid for own in paying),
            logged=logged | {name + UNWATCHED: own.reason for name, own in broken.items()},
        )


def _counted(verdict: Verdict, weight: Weight) -> float:
    """A required checker that calls a reply right is met, whatever its scale."""
    return 1.0 if weight.role is Role.REQUIRED and verdict.correct else verdict.score


def _parts(name: str, weight: Weight, verdict: Verdict) -> list[Part]:
    inner = [part._replace(name=f"{name}/{part.name}") for part in verdict.parts if part.role]
    if not weight.pays:
        own = Part(name, verdict.score, outcome_of(verdict.score, weight.role), role=weight.role)
        watched = (Part(part.name, part.score, Outcome.RIGHT, role=Role.WATCHED) for part in inner)
        return [own, *watched]
    is_provisional = weight.role is Role.WEIGHTED and any(p.is_provisional for p in verdict.parts)
    own = Part(name, verdict.score, verdict.outcome, is_provisional, weight.role)
    return inner if inner and weight.role is Role.WEIGHTED else [own, *inner]


class KindChecker(Combined):
    """A checker for each kind of task. The one for "" takes the kinds that have none."""

    def __init__(self, by_kind: Mapping[str, Checker]) -> None:
        self._by_kind, self._checkers = by_kind, list(by_kind.values())

    async def group(self, cases: Sequence[Case]) -> list[Verdict]:
        return await self._for(cases[0][0]).group(cases)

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
