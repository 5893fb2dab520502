"""An evaluation that stores each attempt as it ends, so that none is ever paid for twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product

from etude.core.attempt import Attempt, Check, Verdict
from etude.core.constraint import ConstraintFailed
from etude.core.dispatch import Dispatcher
from etude.core.errors import CapReached, EtudeError, PromptTooLong, RequestFailed, TooLong
from etude.core.progress import Progress
from etude.core.sampling import Completion, Request, Sampler
from etude.core.task import Task
from etude.core.waiting import each
from etude.core.worker import ASYNC_CALLS
from etude.evaluation.solver import Solver, judge, judge_group, judges_groups
from etude.store.database import Database, Slot

PHASE = "eval"
FAILURES_IN_A_ROW = 16
UNCHECKED = Verdict.failure("the evaluation stopped before this attempt was checked")


@dataclass
class _Meter:
    """Keeps what an attempt has cost. After a stop it may ask once more, to end a short one."""

    sampler: Sampler
    is_stopping: Callable[[], bool]
    made: list[Completion] = field(default_factory=list)
    grace: int = 1

    async def sample(self, request: Request) -> list[Completion]:
        if self.is_stopping():
            self.grace -= 1
        if self.grace < 0:
            raise EtudeError("stopped")
        completions = await self.sampler.sample(request)
        self.made += completions
        return completions


@dataclass
class Evaluator:
    tasks: Sequence[Task]
    samples: int
    seed: int
    solver: Solver
    database: Database
    progress: Progress
    concurrency: int
    paid: bool
    """Whether requests in flight are waited for, when the evaluation is stopped."""
    phase: str = PHASE

    async def run(self) -> None:
        """Makes the attempts that are missing, and tries again whatever failed."""
        self._stored = self.database.attempts(self.phase, 0)
        self._dispatcher = Dispatcher()
        self._failures = 0
        done = {key for key, (_, verdict) in self._stored.items() if not verdict.failed}
        self._has_judged = bool(done)
        self.progress.begin("Evaluating", len(self.tasks) * self.samples, len(done))
        keys = product(range(len(self.tasks)), range(self.samples))
        self._judges_later = self.samples > 1 and judges_groups(self.solver.check)
        try:
            await self._dispatcher.run(
                (key for key in keys if key not in done),
                lambda key: self._fill(*key),
                concurrency=self.concurrency,
                paid=self.paid,
            )
        except CapReached:
            await self._judge_groups()
            raise
        await self._judge_groups()

    async def _judge_groups(self) -> None:
        if self._judges_later:
            await judge_again(self.database, self.phase, self.solver.check, only_failed=True)

    async def _fill(self, place: int, sample: int) -> None:
        task = self.tasks[place]
        attempt, _ = self._stored.get((place, sample), (Attempt(""), UNCHECKED))
        verdict = UNCHECKED
        meter = _Meter(self.solver.sampler, lambda: self._dispatcher.is_stopping)
        is_about_task = False
        try:
            if attempt.trouble or not attempt.completions:
                attempt = Attempt("")
                attempt = await replace(self.solver, sampler=meter).attempt(
                    task, self.seed, place, sample
                )
            if attempt.trouble or not self._judges_later:
                verdict = await judge(self.solver.check, task, attempt)
            elif not self._has_judged:  # A broken checker must not wait until all is paid for.
                trial, *_ = await judge_group(self.solver.check, [(task, attempt)] * self.samples)
                verdict = trial if trial.failed else UNCHECKED
            is_about_task = not attempt.trouble
        except PromptTooLong as error:
            verdict, is_about_task = Verdict.failure(str(error).rstrip(".")), True
        except RequestFailed as error:
            cause = "" if isinstance(error, ConstraintFailed) else "the endpoint failed: "
            verdict = Verdict.failure(f"{cause}{error}")
            is_about_task = isinstance(error, TooLong)
        finally:
            if self.paid and not attempt.completions:  # It counts against the cap.
                attempt = replace(attempt, asides=tuple(meter.made))
            if attempt.completions or attempt.asides or verdict is not UNCHECKED:
                slot = Slot(self.phase, 0, "test", task.id, place, sample)
                self.database.put_attempt(slot, attempt, verdict)
        self.progress.advance()
        # Once a reply has been judged, a failed check or a long prompt is no sign of an outage.
        # Nor must known failures bar the way to the rest.
        is_expected = (is_about_task and self._has_judged) or (place, sample) in self._stored
        if not verdict.failed or verdict is UNCHECKED:
            self._failures, self._has_judged = 0, True
        elif not is_expected:
            self._failures += 1
        if self._failures >= max(FAILURES_IN_A_ROW, 2 * self.samples):
            raise EtudeError(f"{self._failures} attempts in a row failed: {verdict.reason}")


def _substance(verdict: Verdict) -> tuple[object, ...]:
    return verdict.outcome, verdict.score, verdict.parts, verdict.is_unpaid


async def judge_again(
    database: Database, phase: str, check: Check, split: str = "test", *, only_failed: bool = False
) -> None:
    """After a checker was edited, so that old and new verdicts are never compared or mixed. With
    `only_failed`, just the groups in which an attempt is not judged yet."""

    async def again(group: list[tuple[Slot, Task, Attempt, Verdict]]) -> None:
        if only_failed and not any(old.failed for *_, old in group):
            return
        verdicts = await judge_group(check, [(task, attempt) for _, task, attempt, _ in group])
        for (slot, _, attempt, old), new in zip(group, verdicts, strict=True):
            if _substance(new) != _substance(old):
                database.put_attempt(slot, attempt, new)
            elif new != old:
                database.reword(slot, new)

    for step in database.counts(phase):
        tasks = [group.task for group in database.groups(phase, step) for _ in group.attempts]
        pairs = zip(tasks, database.attempts(phase, step).items(), strict=True)
        stored = [
            (Slot(phase, step, split, task.id, *place), task, attempt, verdict)
            for task, (place, (attempt, verdict)) in pairs
            if attempt.completions or (attempt.episode and not attempt.trouble)
        ]
        groups = (list(group) for _, group in groupby(stored, key=lambda one: one[0].place))
        await each(groups, again, ASYNC_CALLS)
