"""The reinforcement-learning loop, which runs every method."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempt import Group
from etude.core.progress import Progress, Tracker
from etude.core.sampling import Sampling, derive_seed
from etude.core.step import Step
from etude.core.task import Task
from etude.core.waiting import uninterrupted
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.evaluation.scores import verdicts_of
from etude.evaluation.solver import Solver, require_working_checker
from etude.store.database import Database
from etude.store.run import RunFolder
from etude.training import schedule
from etude.training.checkpoints import load_checkpoint, save_checkpoint
from etude.training.diagnosis import WINDOW, diagnose
from etude.training.learner import Lesson
from etude.training.optimiser import Optimiser
from etude.training.seams import Example, Method
from etude.training.validation import Validation

SAVE_SECONDS = 300


@dataclass(frozen=True)
class Course:
    """The shape of a run."""

    steps: int
    prompts_per_step: int
    samples: int
    sampling: Sampling
    updates_per_batch: int
    lr: float
    schedule: str
    warmup_steps: int
    seed: int
    eval_every: int
    save_every: int | None
    keep_checkpoints: int


@dataclass
class Loop:
    course: Course
    method: Method
    tasks: Sequence[Task]
    solver: Solver
    model: LocalModel
    optimiser: Optimiser
    folder: RunFolder
    database: Database
    progress: Progress
    validation: Validation
    tracker: Tracker

    def __post_init__(self) -> None:
        self.history: list[Step] = []
        self.warnings: dict[str, str] = {}
        self._saved_step = 0
        self._saved_at = time.monotonic()

    async def run(self) -> None:
        """Trains from the newest checkpoint to the last step. If cancelled, it saves first."""
        await self._restore()
        try:
            await self._after_step(len(self.history))
            self.progress.begin("Training", self.course.steps, len(self.history))
            for step in range(len(self.history) + 1, self.course.steps + 1):
                await self._step(step)
                await self._after_step(step)
        except asyncio.CancelledError:
            await self._save()
            raise

    async def _after_step(self, step: int) -> None:
        """The best step is saved at once, so the best is always a checkpoint."""
        if step % self.course.eval_every == 0 or step == self.course.steps:
            await compute(self.model.forget)
            await self.validation.measure(step, self.tracker)
        if self._is_save_due(step) or step == self.validation.best:
            await uninterrupted(self._save())

    async def _step(self, step: int) -> None:
        course, started = self.course, time.perf_counter()
        indices = schedule.task_indices(
            step, per_step=course.prompts_per_step, tasks=len(self.tasks), seed=course.seed
        )
        tasks, seed = [self.tasks[index] for index in indices], derive_seed(course.seed, step)
        await compute(self.model.forget)  # A resumed run has no cache from validating either.
        groups = await self.method.rollout(self.solver, tasks, course.samples, seed)
        await compute(self.model.forget)
        sampling_seconds = time.perf_counter() - started
        require_working_checker(verdicts_of(groups))

        examples = self.method.credit(groups)
        lesson = Lesson(self.model, examples, self.method.loss, course.sampling.temperature)
        first_loss = await lesson.backward()
        lr = schedule.learning_rate(
            step,
            peak=course.lr,
            steps=course.steps,
            warmup=course.warmup_steps,
            decay=course.schedule,
        )

        async def update_and_record() -> None:
            loss, norm = await self._update(lesson, first_loss, lr)
            metrics = {
                **_measure(groups, examples),
                "seconds": time.perf_counter() - started,
                "sampling_seconds": sampling_seconds,
                "lr": lr,
                "loss": loss,
                "grad_norm": norm,
            }
            self.database.add_groups("train", step, "train", groups, metrics)
            self.history.append(Step.from_metrics(step, metrics))
            self.tracker.log(step, {f"train/{k}": v for k, v in metrics.items() if v is not None})
            self._report(groups)

        # Until here the weights are still those of the step before, and stopping loses nothing.
        await uninterrupted(update_and_record())

    async def _update(
        self, lesson: Lesson, loss: float, lr: float
    ) -> tuple[float | None, float | None]:
        if lesson.is_empty:  # Adam's momentum would move the weights even with no gradient.
            return None, None
        norm = await compute(self.optimiser.step, lr)
        for _ in range(self.course.updates_per_batch - 1):
            loss = await lesson.backward()
            norm = await compute(self.optimiser.step, lr)
        return loss, norm

    def _report(self, groups: Sequence[Group]) -> None:
        step = self.history[-1]
        status = f"reward {step.reward:.2f}, {step.sampled_tokens / step.seconds:,.0f} tokens/s"
        if step.reference_share:
            status += f", {step.reference_share:.0%} from the reference"
        if self.validation.scores:
            status += f", validation {list(self.validation.scores.values())[-1].accuracy:.0%}"
        self.progress.advance(status)
        if step.step >= min(WINDOW, self.course.steps):
            for cause, text in diagnose(
                self.history, groups, self.course.sampling.max_tokens
            ).items():
                if cause not in self.warnings:
                    self.warnings[cause] = text
                    self.progress.warn(text)

    def _is_save_due(self, step: int) -> bool:
        if self.course.save_every is None:
            due = time.monotonic() - self._saved_at > SAVE_SECONDS
        else:
            due = step % self.course.save_every == 0
        return due or step == self.course.steps

    async def _save(self) -> None:
        def write() -> None:
            with self.folder.new_checkpoint(step, self.course.keep_checkpoints, best) as folder:
                save_checkpoint(folder, self.optimiser)

        step, best = len(self.history), self.validation.best
        if step > self._saved_step:
            with self.database.timing("saving"):
                await compute(write)
            self._saved_step, self._saved_at = step, time.monotonic()

    async def _restore(self) -> None:
        if checkpoints := self.folder.checkpoints():
            self._saved_step = max(checkpoints)
            await compute(load_checkpoint, checkpoints[self._saved_step], self.optimiser)
        self.database.set_aside_after(self._saved_step)
        self.validation.restore()
        self.history = [Step.from_metrics(*item) for item in self.database.metrics().items()]


def _measure(groups: Sequence[Group], examples: Sequence[Example]) -> dict[str, float]:
    attempts = [attempt for group in groups for attempt in group.attempts]
    judged = [verdict for verdict in verdicts_of(groups) if not verdict.failed]
    logprobs = [p for attempt in attempts for made in attempt.completions for p in made.logprobs]
    return {
        "reward": fmean(verdict.score for verdict in judged),
        "accuracy": fmean(verdict.correct for verdict in judged),
        "attempts": len(attempts),
        "sampled_tokens": sum(attempt.usage.completion for attempt in attempts),
        "entropy": -fmean(logprobs or [0.0]),
        "signal_share": fmean(len(set(group.scores)) > 1 for group in groups),
        "reference_share": sum(example.loss is not None for example in examples) / len(groups),
        "truncated_share": fmean(attempt.truncated for attempt in attempts),
        "failed_share": 1 - len(judged) / len(attempts),
    }
