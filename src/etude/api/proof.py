"""Measures a run on its held-out tasks: before, after, and against the baselines."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from etude.api.results import Baseline, Change, TrainResult
from etude.checkers.base import Checker
from etude.core.attempt import Check, Group
from etude.core.progress import Progress
from etude.core.sampling import Sampler, Sampling
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation import baselines
from etude.evaluation.scores import (
    is_graded,
    paired_gain,
    scale_warnings,
    score_groups,
    verdicts_of,
)
from etude.evaluation.solver import Solver, require_working_checker
from etude.stats.paired import FEW_TASKS
from etude.store.database import Database
from etude.strategies.once import once


@dataclass
class Proof:
    """Replies are greedy. Each measurement is stored, so a resumed run does not repeat it."""

    tasks: Sequence[Task]
    sampler: Sampler
    checker: Checker
    max_tokens: int
    database: Database
    progress: Progress

    async def measure_before(self) -> None:
        """Call it while the sampler has the starting weights."""
        if not self.tasks:
            return
        before = await self._stored("before", 0, lambda: self._answer("Evaluating before training"))
        ample = self._solver(baselines.ample_tokens(self.max_tokens), self.checker.lenient)
        await self._stored(
            "lenient",
            0,
            lambda: baselines.lenient_baseline(before, ample, self.checker, self.progress),
        )

    async def conclude(self, result: TrainResult) -> TrainResult:
        """Call it while the sampler has the trained weights."""
        if not self.tasks:
            return result
        before, lenient = self.database.groups("before", 0), self.database.groups("lenient", 0)
        steps = len(result.steps)
        after = await self._stored(
            "after", steps, lambda: self._answer("Evaluating after training")
        )
        replies = [group.attempts[0].reply for group in after]
        constant = await baselines.constant_baseline(self.tasks, replies, self.checker)

        def baseline(groups: list[Group]) -> Baseline | None:
            if not any(group.scores for group in groups):
                return None
            return Baseline(score_groups(groups).accuracy, paired_gain(groups, after))

        verdicts = verdicts_of(before + after)
        warnings = result.warnings + scale_warnings(verdicts)
        if failures := [verdict for verdict in verdicts if verdict.failed]:
            warnings.append(
                f"The checker failed on {len(failures):,} held-out replies, which the figures "
                f"leave out: {failures[0].reason}."
            )
        if len(self.tasks) < FEW_TASKS:
            warnings.append(
                f"{count(len(self.tasks), 'held-out task')} can show only a large gain."
            )
        result = replace(
            result,
            warnings=warnings,
            before=score_groups(before),
            after=score_groups(after),
            gain=paired_gain(before, after),
            score_gain=paired_gain(before, after, lambda v: v.score)
            if is_graded(verdicts)
            else None,
            lenient=baseline(lenient),
            constant=baseline(constant),
            examples=_examples(before, after),
        )
        return replace(result, verdict=_verdict(result))

    def _solver(self, max_tokens: int, check: Check) -> Solver:
        return Solver(once(Sampling(max_tokens, temperature=0)), self.sampler, check)

    async def _answer(self, label: str) -> list[Group]:
        self.progress.begin(label, len(self.tasks))
        solver = self._solver(self.max_tokens, self.checker)
        groups = await solver.solve(self.tasks, on_attempt=self.progress.advance)
        require_working_checker(verdicts_of(groups))
        return groups

    async def _stored(
        self, phase: str, step: int, measure: Callable[[], Awaitable[list[Group]]]
    ) -> list[Group]:
        if not (groups := self.database.groups(phase, step)):
            with self.database.timing("evaluating"):
                groups = await measure()
            self.database.add_groups(phase, step, "test", groups)
        return groups


def _examples(before: list[Group], after: list[Group]) -> tuple[Change, ...]:
    """Up to two tasks that were fixed, one that broke and one still wrong; else the first few."""
    changes = [
        Change(
            old.task.prompt,
            old.task.answer,
            old.attempts[0].reply,
            new.attempts[0].reply,
            old.verdicts[0].correct,
            new.verdicts[0].correct,
        )
        for old, new in zip(before, after, strict=True)
    ]
    chosen = []
    for outcomes, most in (((False, True), 2), ((True, False), 1), ((False, False), 1)):
        chosen += [c for c in changes if (c.right_before, c.right_after) == outcomes][:most]
    return tuple(dict.fromkeys(chosen + changes[:3]))[: max(3, len(chosen))]


def _verdict(result: TrainResult) -> str:
    def beats(baseline: Baseline | None) -> bool:
        return baseline is None or baseline.gain is None or baseline.gain.low > 0

    if result.gain is None:
        return "No held-out task was judged both before and after."
    if result.gain.high < 0:
        return "The model got worse. Try a lower --lr."
    if result.gain.low <= 0:
        scored = result.score_gain is not None and result.score_gain.low > 0
        lead = "The mean score rose, but the" if scored else "The"
        return f"{lead} change in accuracy is within noise."
    if not beats(result.constant):
        return "Accuracy rose, but not clearly above giving one reply to every task."
    if not beats(result.lenient):
        return "Accuracy rose, but learning to stop or to format could explain that."
    return "The model is better, by more than stopping, format or guessing explains."
