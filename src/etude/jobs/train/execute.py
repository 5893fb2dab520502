"""Carries out a run: load, measure, train, save, measure again."""

import asyncio
import gc
import platform
import shlex
from contextlib import AsyncExitStack, closing
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from etude.checkers.specs import build_checker, files_digest
from etude.config.secrecy import without_secrets
from etude.config.train import LearnSettings, TrainSettings
from etude.core.blocking import Stopped
from etude.core.errors import EtudeError, InputError
from etude.core.launch import launch
from etude.core.progress import Progress, Tracker
from etude.core.step import SampledStep
from etude.core.waiting import uninterrupted
from etude.engine.memory.plan import ComputePlan
from etude.engine.memory.planning import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.jobs.dataset import SPLITS
from etude.jobs.results import TrainResult
from etude.jobs.train import backends, defaults, preference, rl, sft
from etude.jobs.train.context import Builder, TrainContext, TrainProgram
from etude.jobs.train.held_out import HeldOutEvaluator
from etude.jobs.train.method_lookup import Factory
from etude.jobs.train.plan import TrainJob
from etude.jobs.train.reopening import reopen
from etude.policy.environments import open_strategy_context
from etude.policy.judge import checker_conditions
from etude.policy.lengths import check_lengths
from etude.policy.loading import load_local, lora_of, options_of
from etude.reporting.trackers import open_tracker, require_tracker
from etude.runs import tool_files
from etude.runs.trained import weights_of
from etude.store.database import Database
from etude.store.files import atomically
from etude.store.run import REPORT, RESULT
from etude.training.loop import Loop, LoopConfig
from etude.training.methods.table import WITH_CRITIC

PACKAGES = ("etude", "torch", "transformers", "peft")


def builder_for(settings: LearnSettings, own: Factory | None = None) -> Builder:
    """Raises if the method or its options are unknown."""
    if isinstance(settings, TrainSettings):
        return rl.choose(settings, own)
    return (preference.choose if settings.command == "prefer" else sft.choose)(settings)


async def execute(job: TrainJob, progress: Progress) -> TrainResult:
    settings, splits = job.settings, job.splits
    build = builder_for(settings, job.factory)
    require_tracker(settings.track)
    confidence = settings.confidence if isinstance(settings, TrainSettings) else None
    conditions = checker_conditions(settings, splits.labels, confidence)
    checker_digest = files_digest(job.specs, conditions)  # Before a call changes its state.
    checker = build_checker(job.specs, conditions)
    plain = replace(conditions, confidence=None)
    async with (
        checker,
        open_strategy_context(settings, job.specs, plain, progress) as strategy_context,
        AsyncExitStack() as stack,
    ):
        model = await _load(job, progress)
        if not job.resumed:
            if settings.method != "text":  # It may think only under this run's system prompt.
                await compute(model.find_thinking, splits.train[0].messages)
            chosen = defaults.resolve(job, model, progress)
            job = replace(job, settings=settings.model_copy(update=chosen))
            _check_space(job, model, progress)
        rollout_sampler = await backends.rollout_sampler_for(job, model, stack)
        learner, sampler = await backends.learner_for(job, model, progress)
        context = TrainContext(
            job, model, sampler, checker, learner, progress, strategy_context, rollout_sampler
        )
        program = await build(context)
        _check_lengths(context)
        with job.folder.locked():
            record = _record(context, program, checker_digest)
            if job.resumed:
                await reopen(job, record, checker, progress)
            else:
                tasks = {name: getattr(splits, name) for name in SPLITS}
                job.folder.create(record, tasks)
            if settings.checkpoint_folder:
                job.folder.keep_checkpoints_in(Path(settings.checkpoint_folder))
            try:
                shown = without_secrets(record["settings"])
                tracker = open_tracker(settings.track, job.folder.path, shown)
                with closing(tracker), job.folder.database() as database:
                    return await _train(context, program, record, database, tracker)
            except asyncio.CancelledError:
                raise Stopped(f"Stopped. {_way_back(job)}") from None
            except EtudeError as error:
                raise type(error)(f"{error}\n{_way_back(job)}") from error


def _way_back(job: TrainJob) -> str:
    folder, command = job.folder, job.settings.command
    step = max(folder.checkpoints(), default=0)
    saved = f"The checkpoint of step {step} is saved" if step else "No step is saved yet"
    if folder.result():
        saved += ", and the model that the run had finished with is still there"
    return f"{saved}. To go on: etude {command} --resume --out {shlex.quote(str(folder.path))}"


async def _load(job: TrainJob, progress: Progress) -> LocalModel:
    settings, record = job.settings, job.record
    gc.collect()  # An earlier stage's model is held by cycles.
    if launch().processes == 1 and settings.shard:
        progress.note("--shard has no effect without torchrun.")
    if launch().processes > settings.prompts_per_step:
        progress.warn("There are more processes than --prompts-per-step, so some will be idle.")
    plan: ComputePlan | ComputeOptions = replace(
        options_of(settings),
        learns=True,
        needs_start=isinstance(settings, TrainSettings) and bool(settings.kl),
        needs_critic=settings.method in WITH_CRITIC,
        four_bit=settings.four_bit,
        processes=launch().processes,
        neighbours=launch().neighbours,
        shard=settings.shard,
    )
    if job.resumed:
        recorded = ComputePlan(**record["plan"])
        then = *map(record["settings"].get, ("memory", "shard")), record.get("processes", 1)
        if (settings.memory, settings.shard, launch().processes) == then:
            plan = replace(recorded, batch_tokens=settings.batch_tokens or recorded.batch_tokens)
        else:
            kept = {name: getattr(recorded, name) for name in ("device", "dtype", "four_bit")}
            plan = replace(plan, **kept)
    name, arguments = weights_of(settings.model), settings.chat_template_kwargs
    model = await load_local(name, plan, arguments, progress, lora_of(settings))
    if job.resumed and model.fingerprint != record["fingerprint"]:
        raise InputError(f"The weights of {settings.model} have changed since this run began.")
    return model


def _check_lengths(context: TrainContext) -> None:
    """Of the prompts that will be answered."""
    job, splits = context.job, context.job.splits
    if job.record.get("measure", "answers") != "answers":
        return
    tasks = splits.validation + splits.test
    tasks = (splits.train if context.settings.command == "train" else []) + tasks
    if tasks:
        progress = Progress() if job.resumed else context.progress
        check_lengths(tasks, context.model, context.settings.max_tokens or 0, progress)


def _check_space(job: TrainJob, model: LocalModel, progress: Progress) -> None:
    folder, settings = job.folder, job.settings
    trained = sum(weight.numel() for weight in model.trainable().values())
    checkpoint = 3 * 4 * trained  # Weights and two moments, in float32.
    final = 4 * model.size * (1 + model.spills_when_saving)
    kept = settings.keep_checkpoints + bool(job.splits.validation)
    checkpoint *= not settings.checkpoint_folder
    most, free = kept * checkpoint + max(checkpoint, final), folder.free_space()
    text = (
        f"{folder.path} needs up to {most / 1e6:,.0f} MB for checkpoints and the model, and has "
        f"{free / 1e6:,.0f} MB. Free some space, or use --lora."
    )
    if free < checkpoint + final:
        raise EtudeError(f"The disk is too full: {text}")
    if free < most:
        progress.warn(f"The disk may fill up: {text}")


def _record(context: TrainContext, program: TrainProgram, checker_digest: str) -> dict[str, Any]:
    job, model = context.job, context.model
    stages = [stage.steps for stage in program.stages]
    settings = job.settings.model_dump(mode="json")
    settings["eval_every"] = settings["eval_every"] or max(10, sum(stages) // 5)
    versions = {"python": platform.python_version()} | {p: version(p) for p in PACKAGES}
    return {
        "fingerprint": model.fingerprint,
        "versions": versions,
        **job.record,
        "settings": settings,
        "stages": stages,
        "strategy": context.strategy_of(program),
        "tools": [tool.as_dict() for tool in context.env_factory.tools]
        if context.env_factory
        else [],
        "plan": asdict(model.plan),
        "processes": launch().processes,
        "checker_files": checker_digest,
        tool_files.KEY: tool_files.tool_digests(job.settings),
    }


async def _train(
    context: TrainContext,
    program: TrainProgram,
    record: dict[str, Any],
    database: Database,
    tracker: Tracker,
) -> TrainResult:
    settings, model, learner, progress = (
        context.settings,
        context.model,
        context.learner,
        context.progress,
    )
    folder, splits = context.job.folder, context.job.splits
    evaluator = HeldOutEvaluator(context, program, database)
    await evaluator.measure_before()

    stages = list(program.stages)
    if program.warm_start:
        stages[0] = replace(stages[0], at_end=evaluator.measure_warm_start)
    validation = evaluator.validation()
    config = LoopConfig(
        **{name: record["settings"].get(name) for name in LoopConfig.__annotations__}
    )
    parts = program.parts
    loop = Loop(config, stages, learner, parts, folder, database, progress, validation, tracker)
    await loop.run()

    last = len(loop.history)
    best = last if loop.best is None else loop.best
    if best != last:
        await compute(learner.load, folder.checkpoints()[best], parts)
    await compute(model.forget)
    findings = await program.review() if program.review else {}

    def save_model() -> None:
        learner.release()
        with atomically(folder.model) as path:
            program.save(path) if program.save else model.save(path, learner.weights())

    finished = folder.result()
    folder.withdraw_result()  # Only now, so that a run which fails to go on keeps its model.
    if not (finished and finished["best_step"] == best):
        database.set_aside("after", last)
    progress.begin("Saving the model")
    with database.timing("saving"):
        await uninterrupted(compute(save_model))
    shares = [step.reference_share for step in loop.history if isinstance(step, SampledStep)]
    teaches = isinstance(settings, TrainSettings) and settings.learn_from_reference is not False
    result = await evaluator.conclude(
        TrainResult(
            run=folder.path,
            model=folder.model,
            report=folder.path / REPORT,
            best_step=best,
            validation={str(n): score.accuracy for n, score in sorted(validation.scores.items())},
            validation_loss={str(n): loss for n, loss in sorted(validation.losses.items())},
            system=splits.system,
            checker=record["checker"],
            strategy=context.strategy_of(program),
            steps=loop.history,
            warnings=[*record["audit"], *loop.warnings.values()],
            reference_share=fmean(shares) if teaches and shares else None,
            findings=findings,
        )
    )
    if result.before is not None and result.after is not None:
        tracker.log(
            last, {"test/before": result.before.accuracy, "test/after": result.after.accuracy}
        )
    folder.write(RESULT, result.to_dict())
    return result
