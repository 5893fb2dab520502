"""The training loop: it runs any stages, with their schedule, validation and checkpoints."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from etude.core.attempt import Group
from etude.core.errors import ProcessLost
from etude.core.progress import Progress, Tracker
from etude.core.step import SampledStep, Step
from etude.core.waiting import uninterrupted
from etude.engine.worker import compute
from etude.store.database import Database
from etude.store.run import RunFolder
from etude.training import schedule
from etude.training.diagnosis import WINDOW, diagnose
from etude.training.learner import Learner
from etude.training.seams import Part, Stage
from etude.training.validation import Validation

SAVE_SECONDS = 300
SAMPLER_GAP = 0.1
"""Nats a token between vLLM's log-probabilities and the learner's, beyond which a run warns."""


@dataclass(frozen=True)
class LoopConfig:
    """What holds for all the stages of a run."""

    schedule: str
    warmup_steps: int
    max_tokens: int
    token_budget: int | None
    eval_every: int
    save_every: int | None
    keep_checkpoints: int


@dataclass
class Loop:
    config: LoopConfig
    stages: Sequence[Stage]
    learner: Learner
    parts: Mapping[str, Part]
    folder: RunFolder
    database: Database
    progress: Progress
    validation: Validation
    tracker: Tracker

    def __post_init__(self) -> None:
        self.history: list[Step] = []
        self.warnings: dict[str, str] = {}
        self._sampled: list[SampledStep] = []
        self._tokens = 0
        self._is_applying = False
        self._saved_step = 0
        self._saved_at = time.monotonic()

    @property
    def best(self) -> int | None:
        """Of the measured steps whose weights can be had: the present one, or a checkpoint."""
        return self.validation.best_of([*self.folder.checkpoints(), len(self.history)])

    async def run(self) -> None:
        """Trains from the newest checkpoint to the last step. If cancelled, it saves first.

        Call it while the model has the starting weights.
        """
        await self._restore()
        try:
            start = 0
            for stage in self.stages:
                if len(self.history) <= start + stage.steps:
                    await self._run_stage(stage, len(self.history) - start)
                start += stage.steps
        except asyncio.CancelledError:
            await self._save()
            raise
        except ProcessLost:
            if not self._is_applying:  # A replica can still save the last whole step.
                with suppress(ProcessLost):
                    await self._save()
            raise

    async def _run_stage(self, stage: Stage, done: int) -> None:
        def is_over() -> bool:
            cap = self.config.token_budget
            return done == stage.steps or (cap is not None and self._tokens >= cap)

        await self._after_step(is_last=is_over())
        self.progress.begin(stage.label, stage.steps, done)
        while not is_over():
            done += 1
            await self._step(stage, done)
            await self._after_step(is_last=is_over())
        if stage.at_end is not None:
            await compute(self.learner.model.forget)
            await stage.at_end()

    async def _after_step(self, *, is_last: bool) -> None:
        """The best step is saved at once, so the best is always a checkpoint."""
        step = len(self.history)
        if is_last or step % self.config.eval_every == 0:
            await self._validate(step)
        if is_last or self._is_save_due(step) or step == self.best:
            await uninterrupted(self._save())

    async def _validate(self, step: int) -> None:
        await compute(self.learner.model.forget)
        await self.validation.measure(step, self.tracker)

    async def _step(self, stage: Stage, number: int) -> None:
        """`number` counts within the stage, and `step` over the whole run."""
        step = len(self.history) + 1
        started = time.perf_counter()
        lr = schedule.learning_rate(
            number,
            peak=stage.lr,
            steps=stage.steps,
            warmup=self.config.warmup_steps,
            decay=self.config.schedule,
        )
        update = await stage.prepare(number)

        async def apply_and_record() -> None:
            if number == 1:
                await compute(self.learner.release)
            metrics = {"lr": lr, **await update.apply(lr), "seconds": time.perf_counter() - started}
            self.database.add_groups("train", step, "train", update.groups, metrics)
            self._add_to_history(Step.from_metrics(step, metrics))
            self.tracker.log(step, {f"train/{k}": v for k, v in metrics.items() if v is not None})
            self.progress.advance(self._status())
            if update.groups and number >= min(WINDOW, stage.steps):
                self._warn(update.groups)

        self._is_applying = True
        await uninterrupted(apply_and_record())
        self._is_applying = False

    def _add_to_history(self, step: Step) -> None:
        self.history.append(step)
        self._tokens += step.sampled_tokens
        if isinstance(step, SampledStep):
            self._sampled.append(step)

    def _status(self) -> str:
        step = self.history[-1]
        parts = []
        if isinstance(step, SampledStep):
            parts += [
                f"reward {step.reward:.2f}",
                f"{step.sampled_tokens / step.seconds:,.0f} tokens/s",
            ]
            if step.reference_share:
                parts += [f"{step.reference_share:.0%} from the reference"]
        else:
            shown = step.measures if step.loss is None else {"loss": step.loss}
            parts += [f"{name.replace('_', ' ')} {value:.3f}" for name, value in shown.items()]
        if scores := self.validation.scores:
            latest = scores[max(scores)]
            if latest.mean_score == latest.accuracy:
                parts += [f"validation {latest.accuracy:.0%}"]
            else:
                parts += [f"validation score {latest.mean_score:.2f}"]
        elif losses := self.validation.losses:
            parts += [f"validation loss {losses[max(losses)]:.3f}"]
        return ", ".join(parts)

    def _warn(self, groups: Sequence[Group]) -> None:
        found = diagnose(self._sampled, groups, self.config.max_tokens)
        if self.history[-1].measures.get("sampler_gap", 0) > SAMPLER_GAP:
            found["sampler"] = (
                "vLLM's probabilities are far from the learner's. Check that it serves this model, "
                "with --logprobs-mode processed_logprobs."
            )
        for cause, text in found.items():
            if cause not in self.warnings:
                self.warnings[cause] = text
                self.progress.warn(text)

    def _is_save_due(self, step: int) -> bool:
        if self.config.save_every is None:
            return time.monotonic() - self._saved_at > SAVE_SECONDS
        return step % self.config.save_every == 0

    async def _save(self) -> None:
        step = len(self.history)
        if step > self._saved_step:
            await self._write_checkpoint(step, self.config.keep_checkpoints, self.best)
            self._saved_step, self._saved_at = step, time.monotonic()

    async def _write_checkpoint(self, step: int, keep: int, best: int | None = None) -> None:
        def write() -> None:
            with self.folder.new_checkpoint(step, keep, best) as folder:
                self.learner.save(folder, self.parts)

        with self.database.timing("saving"):
            await compute(write)

    async def _restore(self) -> None:
        checkpoints = self.folder.checkpoints()
        self._saved_step = max(checkpoints, default=0)
        self.database.set_aside_after(self._saved_step)
        self.validation.restore()
        if self.validation.is_on:
            await self._validate_checkpoints()
        if checkpoints:
            await compute(self.learner.load, checkpoints[self._saved_step], self.parts)
        for step, metrics in self.database.metrics().items():
            self._add_to_history(Step.from_metrics(step, metrics))

    async def _validate_checkpoints(self) -> None:
        """The start, and any checkpoint that should have a score and has none, as after the tools
        were edited. The start becomes a checkpoint unless a saved step has beaten it."""
        checkpoints, validation = self.folder.checkpoints(), self.validation
        await self._validate(0)
        due = {validation.incumbent, *accumulate(stage.steps for stage in self.stages)}
        lacking = [
            step
            for step in checkpoints
            if step not in validation.steps and (step in due or step % self.config.eval_every == 0)
        ]
        if 0 not in checkpoints and validation.best_of([0, *checkpoints]) == 0:
            keep = len(checkpoints) + 1  # The others have yet to compete with it.
            await uninterrupted(self._write_checkpoint(0, keep))
        for step in lacking:
            await compute(self.learner.load, checkpoints[step], self.parts)
            await self._validate(step)
