"""The part of a run that needs its model: load, measure, train, save, and measure again."""

import gc
import math
import platform
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from etude.checkers.fingerprint import stable_part
from etude.checkers.specs import build_checker, files_digest
from etude.config.base import validate
from etude.config.secrecy import without_secrets
from etude.config.train import (
    CLOSE_THINKING,
    COCONUT,
    PANORAMA,
    PARATHINKER,
    TEXT_METHODS,
    LearnSettings,
    TrainSettings,
)
from etude.core.errors import EtudeError
from etude.core.files import atomically
from etude.core.launch import launch
from etude.core.progress import Progress, Tracker
from etude.core.step import PARTS, SampledStep
from etude.core.waiting import uninterrupted
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.plan import ComputePlan
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.evaluation.scores import Score
from etude.jobs.dataset import SPLITS, with_labels_listed
from etude.jobs.results import TrainEstimate, TrainResult
from etude.jobs.train import backends, callbacks, costs, defaults, preference, rl, sft
from etude.jobs.train.context import Builder, TrainContext, TrainProgram
from etude.jobs.train.earlier_tasks import answer_earlier, with_forgetting
from etude.jobs.train.estimate import try_and_estimate
from etude.jobs.train.gaming import GamingWatch
from etude.jobs.train.held_out import HeldOutEvaluator
from etude.jobs.train.method_lookup import Factory
from etude.jobs.train.model_choice import with_fitting_model
from etude.jobs.train.plan import TrainJob
from etude.jobs.train.resume import reopen
from etude.jobs.train.rival import FittedRival, with_rival
from etude.jobs.train.stages import EXPERT_ITERATION, reuses_activations
from etude.jobs.train.timing import RunClock
from etude.policy.environments import open_strategy_context
from etude.policy.images import encode_images
from etude.policy.judge import checker_conditions
from etude.policy.lengths import check_lengths
from etude.policy.loading import agents_of, load_local, lora_of, needs_float32, options_of
from etude.policy.thinking import check_thinking
from etude.reporting.trackers import open_tracker
from etude.runs.fingerprint import tool_digests
from etude.runs.lifecycle import RunWriter, require_same_model, writing_run
from etude.runs.weights import was_shown_images, weights_of
from etude.store.activity import RecordedProgress
from etude.store.database import Database
from etude.store.record import RunRecord
from etude.store.run import REPORT
from etude.tasks.given import as_message, given_of
from etude.training.loop import Loop, LoopConfig, usual_eval_every
from etude.training.methods.table import WITH_CRITIC
from etude.training.validation import PHASE as VALIDATION

PACKAGES = ("etude", "torch", "transformers", "peft")
KEPT_MODELS_PHASES = ("after", "unconstrained", "other_image", "earlier")


def builder_for(settings: LearnSettings, own: Factory | None = None) -> Builder:
    """Raises if the method or its options are unknown."""
    if isinstance(settings, TrainSettings):
        return rl.choose(settings, own)
    if settings.command == "prefer":
        return preference.choose(settings)
    return sft.choose(settings)


@dataclass(frozen=True)
class _Prepared:
    """A run with its model loaded, of which nothing is written yet."""

    context: TrainContext
    program: TrainProgram
    checker_digest: str


@asynccontextmanager
async def _prepare(job: TrainJob, progress: Progress) -> AsyncIterator[_Prepared]:
    settings, splits = job.settings, job.splits
    builder_for(settings, job.factory)  # An unknown method need not wait for the model.
    confidence = settings.confidence if isinstance(settings, TrainSettings) else None
    conditions = checker_conditions(settings, splits.labels, confidence)
    checker_digest = files_digest(job.specs, conditions)  # Before a call changes its state.
    waves = backends.waves_to_workers()
    checker = build_checker(job.specs, backends.shared_out(conditions, waves, progress))
    plain_conditions = replace(conditions, confidence=None)
    async with (
        checker,
        open_strategy_context(settings, job.specs, plain_conditions, progress) as strategy_context,
        AsyncExitStack() as stack,
    ):
        if job.chooses_model:
            job = await compute(with_fitting_model, job, options_for(settings), progress)
        model = await _load(job, progress)
        shown = splits.train + splits.validation + splits.test
        if settings.method == PANORAMA:  # It encodes them as it proposes their masks.
            shown = []
        await encode_images(chain(shown, splits.earlier), model, progress)
        # One that was shown images keeps its tower, whatever these tasks are.
        if job.settings.is_on_screen or was_shown_images(job.settings.model):
            await compute(model.check_images)
        if settings.method not in TEXT_METHODS:  # It may think only under this system prompt.
            await compute(model.find_thinking, job.splits.train[0].messages)
        if isinstance(settings, TrainSettings):
            check_thinking(settings, model, progress)
        if not job.resumed:
            job = _with_defaults(job, model, progress)
            _check_space(job, model, progress)
            progress.note(_memory_note(model, job.settings))
        for given in chain.from_iterable(map(given_of, job.splits.train)):  # It may learn to think.
            model.chat.note_thinking(model.chat.written(as_message(given[-1])))
        rollout_sampler = await backends.rollout_sampler_for(job, model, stack)
        learner, sampler = await backends.learner_for(job, model, waves, progress)
        context = TrainContext(
            job=job,
            model=model,
            sampler=sampler,
            checker=checker,
            learner=learner,
            progress=progress,
            base_strategy_context=strategy_context,
            rollout_sampler=rollout_sampler,
        )
        program = await builder_for(job.settings, job.factory)(context)
        _check_lengths(context)
        yield _Prepared(context, program, checker_digest)


async def estimate(job: TrainJob, progress: Progress) -> TrainEstimate:
    async with _prepare(job, progress) as prepared:
        closing = costs.closing_answers(prepared.context, await FittedRival.of(prepared.context))
        return await try_and_estimate(prepared.context, prepared.program, closing_answers=closing)


async def train(job: TrainJob, shown: Progress) -> TrainResult:
    progress = RecordedProgress(shown)
    async with _prepare(job, progress) as prepared:
        context, program = prepared.context, prepared.program
        job, settings = context.job, context.settings
        record = _record(context, program, prepared.checker_digest)
        ready = partial(reopen, job=job, record=record, checker=context.checker, progress=progress)
        async with writing_run(
            job.folder,
            record,
            tasks={name: getattr(job.splits, name) for name in SPLITS},
            resumed=job.resumed,
            reopen=ready,
        ) as writer:
            progress.writer = writer.activity
            if settings.checkpoint_folder:
                job.folder.keep_checkpoints_in(Path(settings.checkpoint_folder))
            tracked = without_secrets(record.settings)
            tracker = open_tracker(settings.track, job.folder.path, tracked)
            with closing(tracker), job.folder.database() as database:
                return await _train(context, program, writer, database, tracker)


def _with_defaults(job: TrainJob, model: LocalModel, progress: Progress) -> TrainJob:
    if model.chat.thinks and isinstance(job.settings, TrainSettings):
        splits = with_labels_listed(job.splits, job.settings, progress)
        job = replace(job, splits=splits, record=job.record.updated(system=splits.system))
    chosen = defaults.resolve(job, model, progress)
    return replace(job, settings=job.settings.model_copy(update=chosen))


def options_for(settings: LearnSettings) -> ComputeOptions:
    return replace(
        options_of(settings),
        learns=True,
        learns_all=not settings.lora,
        needs_float32=needs_float32(settings.model),
        reuses_activations=reuses_activations(settings),
        needs_start=isinstance(settings, TrainSettings) and bool(settings.kl),
        needs_critic=settings.method in WITH_CRITIC,
        agents=agents_of(settings),
        fuses_layers=settings.method not in (PARATHINKER, COCONUT)
        or settings.chosen.get("thoughts") == 0,
        shifts_head=settings.method == "compo",
        four_bit=settings.four_bit,
        processes=launch().processes,
        neighbours=launch().neighbours,
        shard=settings.shard,
    )


async def _load(job: TrainJob, progress: Progress) -> LocalModel:
    settings = job.settings
    gc.collect()  # An earlier stage's model is held by cycles.
    if launch().processes == 1 and settings.shard:
        progress.note("--shard has no effect without torchrun.")
    if launch().processes > settings.prompts_per_step:
        progress.warn("There are more processes than --prompts-per-step, so some will be idle.")
    options = options_for(settings)
    plan = _resumed_plan(job, options) if job.resumed else options
    weights = weights_of(settings.model)
    model = await load_local(
        weights,
        plan,
        settings.chat_template_kwargs,
        progress,
        lora_of(settings),
        image_size=settings.image_size,
    )
    is_same = await compute(model.has_fingerprint, job.record.fingerprint)
    require_same_model(job.folder, settings.model, is_same=is_same)
    return model


def _memory_note(model: LocalModel, settings: LearnSettings) -> str:
    least, most = model.peak_memory(), model.peak_memory(rollout_tokens=math.inf)
    note = f"Training takes about {least / 1e9:,.1f} GB of memory"
    if most - least < 1e8 or not reuses_activations(settings):
        return f"{note}."
    return f"{note}, or up to {most / 1e9:,.1f} GB with long rollouts."


def _resumed_plan(job: TrainJob, options: ComputeOptions) -> ComputePlan | ComputeOptions:
    """The stored plan gives the same numbers. With other resources, only its precision stays."""
    settings = job.settings
    stored = validate(type(settings), job.record.settings)
    plan = replace(ComputePlan(**job.record.plan), learns=True)  # Older plans do not say so.
    same_resources = (
        settings.memory == stored.memory
        and settings.shard == stored.shard
        and launch().processes == job.record.processes
    )
    if same_resources:
        return replace(plan, batch_tokens=settings.batch_tokens or plan.batch_tokens)
    return replace(
        options, device=plan.device, dtype=plan.dtype, four_bit=plan.four_bit, int16=plan.int16
    )


def _check_lengths(context: TrainContext) -> None:
    """Of the prompts that will be answered."""
    job, splits = context.job, context.job.splits
    if job.record.measure != "answers":
        return
    tasks = splits.validation + splits.test
    if context.settings.command == "train" or context.settings.method == CLOSE_THINKING:
        tasks = splits.train + tasks
    if tasks:
        progress = Progress() if job.resumed else context.progress
        check_lengths(tasks, context.model, context.settings.max_tokens or 0, progress)


def _check_space(job: TrainJob, model: LocalModel, progress: Progress) -> None:
    folder, settings = job.folder, job.settings
    trained = sum(weight.numel() for weight in model.trainable().values())
    trained *= agents_of(settings) or 1
    checkpoint = 3 * 4 * trained  # Weights and two moments, in float32.
    if settings.checkpoint_folder:
        checkpoint = 0  # They go elsewhere.
    final = 4 * model.size
    if model.spills_when_saving:
        final *= 2
    kept = settings.keep_checkpoints
    if job.splits.validation:
        kept += 1  # The best step.
    most = kept * checkpoint + max(checkpoint, final)
    free = folder.free_space()
    contents = "checkpoints and the model" if checkpoint else "the model"
    text = (
        f"{folder.path} needs up to {most / 1e6:,.0f} MB for {contents}, and has "
        f"{free / 1e6:,.0f} MB. Free some space (etude clean deletes the checkpoints of finished "
        "runs), or give an --out on another disk."
    )
    if checkpoint and not settings.lora:
        text += " With --lora, checkpoints are far smaller."
    if free < checkpoint + final:
        raise EtudeError(f"The disk is too full: {text}")
    if free < most:
        progress.warn(f"The disk may fill up: {text}")


def _eval_every(settings: LearnSettings, program: TrainProgram) -> int | None:
    if settings.eval_every:
        return settings.eval_every
    if settings.minutes or not all(stage.validates_within for stage in program.stages):
        return None
    return usual_eval_every(sum(stage.steps for stage in program.stages))


def _record(context: TrainContext, program: TrainProgram, checker_digest: str) -> RunRecord:
    """With all that only the model and the program could tell."""
    job, model = context.job, context.model
    settings = job.settings.model_copy(update={"eval_every": _eval_every(job.settings, program)})
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    tools = context.env_factory.tools if context.env_factory else ()
    record = job.record
    if job.resumed and stable_part(checker_digest) != stable_part(record.checker_files):
        record = record.updated(checker_changed_at=max(job.folder.checkpoints(), default=0))
    if model.chat.thinks:
        record = record.updated(thinking_opener=model.chat.marks.opener)
    return record.updated(
        versions=job.record.versions or versions,
        fingerprint=model.fingerprint,
        settings=settings.model_dump(mode="json"),
        stages=[stage.steps for stage in program.stages],
        strategy=context.strategy_of(program),
        tools=[tool.as_dict() for tool in tools],
        plan=asdict(model.plan),
        processes=launch().processes,
        checker_files=checker_digest,
        tool_files=tool_digests(settings),
    )


def _loop_config(settings: LearnSettings, program: TrainProgram) -> LoopConfig:
    assert settings.max_tokens is not None
    return LoopConfig(
        schedule=settings.schedule,
        warmup_steps=settings.warmup_steps,
        max_tokens=settings.max_tokens,
        token_budget=settings.token_budget if isinstance(settings, TrainSettings) else None,
        eval_every=_eval_every(settings, program),
        save_every=settings.save_every,
        keep_checkpoints=settings.keep_checkpoints,
    )


async def _train(
    context: TrainContext,
    program: TrainProgram,
    writer: RunWriter,
    database: Database,
    tracker: Tracker,
) -> TrainResult:
    folder = writer.folder
    rival = await FittedRival.of(context)
    closing = costs.closing_answers(context, rival)
    clock = RunClock(context, program, database, closing_answers=closing)
    if minutes := context.settings.minutes:
        writer.activity.write(budget_ends=time.time() + 60 * minutes - clock.spent())
    watch = await GamingWatch.of(context, database, writer.record.checker_changed_at)
    evaluator = HeldOutEvaluator(context, program, database, clock, watch)
    await evaluator.measure_before()
    await answer_earlier(context, program, database, step=0)

    stages = list(program.stages)
    if program.warm_start:
        stages[0] = replace(stages[0], at_end=evaluator.measure_warm_start)
    loop = Loop(
        config=_loop_config(context.settings, program),
        stages=stages,
        learner=context.learner,
        parts=program.parts,
        folder=folder,
        database=database,
        progress=context.progress,
        validation=evaluator.validation(),
        tracker=tracker,
        budget=clock.budget(),
        measure=watch.measure,
        callbacks=[watch.after_step, *map(callbacks.for_loop, context.job.callbacks)],
    )
    await loop.run()
    if loop.was_ended:
        context.progress.note(f"A callback ended the training after step {len(loop.history)}.")

    last = len(loop.history)
    best = last if loop.best is None else loop.best
    if best != last:
        await compute(context.learner.load, folder.checkpoints()[best], program.parts)
    await compute(context.model.forget)
    findings = await program.review() if program.review else {}

    finished = writer.run.result
    writer.withdraw_result()  # Only now, so that a run which fails to go on keeps its model.
    if finished is None or finished.best_step != best:
        for phase in KEPT_MODELS_PHASES:
            database.set_aside(phase, last)
    context.progress.begin("Saving the model")
    with database.timing("saving"):
        await uninterrupted(compute(_save_model, context, program))

    warm_start_step = loop.steps_before(1) if program.warm_start else -1
    result = _result(context, writer.record, loop, best, findings)
    result = await evaluator.conclude(result, warm_start_step)
    result = await watch.with_findings(result)
    result = await with_forgetting(result, context, program, database)
    result = await with_rival(
        result,
        rival,
        context,
        program,
        validation=database.groups(VALIDATION, best),
        after=database.groups("after", last),
    )
    if result.before is not None and result.after is not None:
        tracker.log(last, _tracked(result.before, "before") | _tracked(result.after, "after"))
    writer.finish(result.to_dict())
    return result


def _tracked(score: Score, when: str) -> dict[str, float]:
    figures = {f"test/{when}": score.accuracy}
    if score.score_interval is not None:
        figures[f"test/{when}/reward"] = score.mean_score
    return figures | {f"test/{when}/{PARTS}{name}": mean for name, mean in score.parts.items()}


def _save_model(context: TrainContext, program: TrainProgram) -> None:
    context.learner.release()
    with atomically(context.job.folder.model) as path:
        if program.save is not None:
            program.save(path)
        else:
            context.model.save(path, context.learner.weights())


def _result(
    context: TrainContext, record: RunRecord, loop: Loop, best: int, findings: dict[str, Any]
) -> TrainResult:
    """Before the held-out tasks are measured again."""
    folder, settings, validation = context.job.folder, context.settings, loop.validation
    shares = [step.reference_share for step in loop.history if isinstance(step, SampledStep)]
    teaches = isinstance(settings, TrainSettings) and settings.learn_from_reference is not False
    teaches = teaches and settings.method != EXPERT_ITERATION
    return TrainResult(
        run=folder.path,
        model=folder.model,
        report=folder.path / REPORT,
        best_step=best,
        validation={str(n): score.accuracy for n, score in sorted(validation.scores.items())},
        validation_loss={str(n): loss for n, loss in sorted(validation.losses.items())},
        system=record.system,
        checker=record.checker,
        strategy=record.used_strategy,
        steps=loop.history,
        warnings=[*record.audit, *loop.warnings.values()],
        reference_share=fmean(shares) if teaches and shares else None,
        findings=findings,
        ended_by_callback=loop.was_ended,
    )
