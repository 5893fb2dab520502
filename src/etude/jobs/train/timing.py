"""A run's time budget: what it has spent, and what it must keep for measuring its result."""

import time
from dataclasses import replace

from etude.jobs.train import costs
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.jobs.train.costs import Work
from etude.store.database import Database
from etude.training.budget import TimeBudget
from etude.training.validation import PHASE

GREEDY_PHASES = (PHASE, "before", "supervised", "after")


class RunClock:
    """All that it knows is in the store, so it goes on after a resume."""

    def __init__(
        self,
        context: TrainContext,
        program: TrainProgram,
        database: Database,
        *,
        closing_answers: float,
    ) -> None:
        self._context, self._program, self._database = context, program, database
        self._closing_answers = closing_answers
        saved = max(context.job.folder.checkpoints(), default=0)
        steps = [metrics for step, metrics in database.metrics().items() if step <= saved]
        self._earlier = sum(database.times().values()) + sum(step["seconds"] for step in steps)
        self._losses = costs.work_of_losses([*program.held_out, *program.validating])
        self._validating = costs.work_of_losses(program.validating)
        self.checking_seconds = 0.0
        """What checking the baselines' replies is expected to take."""
        self._work: dict[tuple[str, int, int], tuple[int, Work]] = {}

    def budget(self) -> TimeBudget | None:
        if (minutes := self._context.settings.minutes) is None:
            return None
        return TimeBudget(60 * minutes, self.spent, self.reserve, self.answer_seconds)

    def spent(self) -> float:
        return self._earlier + time.monotonic() - self._context.job.started

    def reserve(self) -> float:
        answers = self._closing_answers * self.answer_seconds()
        losses = self._losses * self.seconds_for_work()
        return answers + losses + self.checking_seconds + costs.closing_seconds(self._context.model)

    def answer_seconds(self) -> float:
        """For one greedy answer of the trained model."""
        measured = self._measured()
        if not measured:
            return 0.0
        step, _, work = max(measured, key=lambda each: each[:2])
        if step == 0 and self._program.reply_tokens is not None:
            work = replace(work, reply=self._program.reply_tokens)
        return work.total * self.seconds_for_work()

    def seconds_for_work(self) -> float:
        later_validations = max(0, len(self._database.validation_losses()) - 1)
        work: float = self._losses + later_validations * self._validating
        work += sum(tasks * each.total for _, tasks, each in self._measured())
        return self._database.times().get("evaluating", 0.0) / work if work else 0.0

    def _measured(self) -> list[tuple[int, int, Work]]:
        """The step, the number of tasks and the work of each greedy evaluation."""
        found = []
        for phase in GREEDY_PHASES:
            for step, attempts in self._database.counts(phase).items():
                key = (phase, step, attempts)
                if key not in self._work:
                    groups = self._database.groups(phase, step)
                    self._work[key] = len(groups), Work.of(groups)
                found.append((step, *self._work[key]))
        return found
