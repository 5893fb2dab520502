"""The training loop: it runs any stages, with their schedule, validation and checkpoints."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from etude.core.attempt import Group
from etude.core.errors import NotFinite
from etude.core.progress import Progress, Tracker
from etude.core.step import SampledStep, Step, TrainerState, trainer_state
from etude.core.waiting import uninterrupted
from etude.engine.worker import compute
from etude.store.database import Database
from etude.store.run import RunFolder
from etude.training import schedule
from etude.training.budget import TimeBudget
from etude.training.diagnosis import WINDOW, diagnose
from etude.training.learner import Learner
from etude.training.seams import Callback, Part, Stage, Update
from etude.training.validation import Validation

SAVE_SECONDS = 300
STAGE = "stage"
"""A metric: the index of a step's stage, where a time budget decides how long each is."""
SHOWN_PARTS = 4
SAMPLER_GAP = 0.1
"""Nats a token between vLLM's log-probabilities and the learner's, beyond which a run warns."""


@dataclass(frozen=True)
class LoopConfig:
    """What holds for all the stages of a run."""

    schedule: str
    warmup_steps: int
    max_tokens: int
    token_budget: int | None
    eval_every: int | None
    """None leaves it to each stage."""
    save_every: int | None
    keep_checkpoints: int


def usual_eval_every(steps: int) -> int:
    return max(10, steps // 5)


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
    budget: TimeBudget | None = None
    measure: Callable[[Sequence[Group]], Mapping[str, float]] = lambda groups: {}
    """More metrics of a step's attempts."""
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        self.history: list[Step] = []
        self.warnings: dict[str, str] = {}
        self.was_ended = False
        """By a callback."""
        self._sampled: list[SampledStep] = []
        self._tokens = 0
        self._is_applying = False
        self._saved_step = self._tried_step = 0
        self._saved_at = time.monotonic()

    @property
    def best(self) -> int | None:
        """Of the measured steps whose weights can be had: the present one, or a checkpoint."""
        return self.validation.best_of([*self.folder.checkpoints(), len(self.history)])

    async def run(self) -> None:
        """Trains from the newest checkpoint to the last step. If it is cancelled, or meets an error
        between two updates, it saves first.

        Call it while the model has the starting weights.
        """
        await self._restore()
        try:
            current = self._stage_of(self.history[-1]) if self.history else 0
            for index in range(current, len(self.stages)):
                if not self.was_ended:
                    await self._run_stage(index)
        except asyncio.CancelledError:
            await self._save()
            raise
        except BaseException as error:  # The user's code may raise anything.
            is_whole = not (self._is_applying or isinstance(error, NotFinite))
            if is_whole and len(self.history) > self._tried_step:
                with suppress(Exception):  # The first error is the one to tell of.
                    await uninterrupted(self._save())
            raise

    def steps_before(self, index: int) -> int:
        """Those that the stages before this one have taken."""
        return sum(self._stage_of(step) < index for step in self.history)

    def _stage_of(self, step: Step) -> int:
        ends = list(accumulate(stage.steps for stage in self.stages))
        return int(step.measures.get(STAGE, bisect_left(ends, step.step)))

    async def _run_stage(self, index: int) -> None:
        stage, start = self.stages[index], self.steps_before(index)
        done = len(self.history) - start
        steps = self._length_of(stage, start)
        await self._after_step(stage, steps, is_last=self._is_over(done, steps))
        if stage.must_gain:
            await self._begin_from_best(start, loads=done == 0 and steps > 0)
        if not self._is_over(done, steps):
            self.progress.begin(stage.label, steps, done)
        while not self._is_over(done, steps):
            done += 1
            steps = await self._step(index, done, steps)
            await self._after_step(stage, steps, is_last=self._is_over(done, steps))
        if stage.at_end is not None:
            await compute(self.learner.model.forget)
            await stage.at_end(len(self.history))

    def _length_of(self, stage: Stage, start: int) -> int:
        if self.budget is None:
            return stage.steps
        steps = self.budget.steps_for(stage, [step.seconds for step in self.history[start:]])
        return steps if self.history else max(1, steps)

    def _is_over(self, done: int, steps: int) -> bool:
        cap = self.config.token_budget
        return self.was_ended or done >= steps or (cap is not None and self._tokens >= cap)

    async def _begin_from_best(self, start: int, *, loads: bool) -> None:
        """A stage that made the model worse is dropped. One that only tied is built on, since
        it may have taught what does not show yet."""
        checkpoints, validation = self.folder.checkpoints(), self.validation
        best = validation.best_of(step for step in checkpoints if step <= start)
        if best is None:
            return
        validation.incumbent = validation.incumbent or best
        if loads and validation.beats(best, start):
            self.progress.note(f"The last stage did harm, so the next begins from step {best}.")
            await compute(self.learner.load, checkpoints[best], self.parts)

    async def _after_step(self, stage: Stage, steps: int, *, is_last: bool) -> None:
        """The best step is saved at once, so the best is always a checkpoint."""
        step = len(self.history)
        if is_last:
            await self._validate(step, self.progress)
        elif self._is_validation_due(step, stage, steps):
            await self._validate(step, Progress())  # The stage's own progress stays on show.
        if is_last or self._is_save_due(step) or step == self.best:
            await uninterrupted(self._save())

    def _is_validation_due(self, step: int, stage: Stage, steps: int) -> bool:
        if self.config.eval_every is not None:
            return step % self.config.eval_every == 0
        since = step - max(self.validation.steps, default=0)
        return self.validation.is_on and stage.validates_within and since >= usual_eval_every(steps)

    async def _validate(self, step: int, progress: Progress) -> None:
        await compute(self.learner.model.forget)
        await self.validation.measure(step, self.tracker, progress)

    async def _step(self, index: int, number: int, steps: int) -> int:
        """`number` counts within the stage, and `step` over the whole run. Returns the stage's
        length as it looks afterwards."""
        stage, step = self.stages[index], len(self.history) + 1
        started = time.perf_counter()
        lr = schedule.learning_rate(
            number,
            peak=stage.lr,
            steps=steps,
            warmup=self.config.warmup_steps,
            decay=self.config.schedule,
        )
        state = trainer_state.set(TrainerState(global_step=number - 1, max_steps=steps))
        try:
            update = await stage.prepare(number)
        finally:
            trainer_state.reset(state)
        self._is_applying = True
        if error := await uninterrupted(self._apply(update, index, number, lr, started)):
            raise error

        length = self._length_of(stage, step - number)
        self.progress.expect(length)
        self.progress.advance(self._status())
        if update.groups and number >= min(WINDOW, length):
            self._warn(update.groups)
        for callback in self.callbacks:
            self.was_ended |= await callback(self.history[-1], update.groups)
        return length

    async def _apply(
        self, update: Update, index: int, number: int, lr: float, started: float
    ) -> BaseException | None:
        """Changes the weights and records the step. Returns any error from `update.after`."""
        if number == 1:
            await compute(self.learner.release)
        metrics, error = {"lr": lr, **await update.apply(lr)}, None
        try:
            metrics |= await compute(update.after)
        except (Exception, KeyboardInterrupt, SystemExit) as raised:
            error = raised
        if update.groups:
            metrics |= self.measure(update.groups)
        metrics["seconds"] = time.perf_counter() - started
        if self.budget is not None:
            metrics[STAGE] = index
        step = len(self.history) + 1
        self.database.add_groups("train", step, "train", update.groups, metrics)
        self._add_to_history(Step.from_metrics(step, metrics))
        self._is_applying = False
        self.tracker.log(step, {f"train/{k}": v for k, v in metrics.items() if v is not None})
        return error

    def _add_to_history(self, step: Step) -> None:
        self.history.append(step)
        self._tokens += step.sampled_tokens
        if isinstance(step, SampledStep):
            self._sampled.append(step)

    def _status(self) -> str:
        step = self.history[-1]
        parts = []
        if isinstance(step, SampledStep):
            means = [f"{name:.20} {mean:.2f}" for name, mean in step.parts.items()][:SHOWN_PARTS]
            parts += [
                f"reward {step.reward:.2f}" + (f" ({', '.join(means)})" if means else ""),
                f"{step.sampled_tokens / step.seconds:,.0f} tokens/s",
            ]
            if (solved := step.measures.get("solved_share")) is not None:
                parts += [f"{solved:.0%} solved"]
            if step.reference_share:
                parts += [f"{step.reference_share:.0%} from the reference"]
        else:
            shown = step.measures if step.loss is None else {"loss": step.loss}
            parts += [f"{name.replace('_', ' ')} {value:.3f}" for name, value in shown.items()]
        if scores := self.validation.scores:
            latest = scores[max(scores)]
            if latest.score_interval is None:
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
            self._tried_step = step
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
        for step, metrics in self.database.metrics().items():
            self._add_to_history(Step.from_metrics(step, metrics))
        if self.validation.is_on:
            await self._validate_checkpoints()
        if checkpoints:
            await compute(self.learner.load, checkpoints[self._saved_step], self.parts)

    async def _validate_checkpoints(self) -> None:
        """The start, and any checkpoint that should have a score and has none, as after the tools
        were edited. The start becomes a checkpoint unless a saved step has beaten it."""
        checkpoints, validation = self.folder.checkpoints(), self.validation
        await self._validate(0, self.progress)
        due = {validation.incumbent, *accumulate(stage.steps for stage in self.stages)}
        due.update(map(self.steps_before, range(len(self.stages))))
        if every := self.config.eval_every:
            due.update(step for step in checkpoints if step % every == 0)
        lacking = [step for step in checkpoints if step in due and step not in validation.steps]
        if 0 not in checkpoints and validation.best_of([0, *checkpoints]) == 0:
            keep = len(checkpoints) + 1  # The others have yet to compete with it.
            await uninterrupted(self._write_checkpoint(0, keep))
        for step in lacking:
            await compute(self.learner.load, checkpoints[step], self.parts)
            await self._validate(step, self.progress)
