"""Carries out a training run: load, measure, train, save, measure again."""

import asyncio
import platform
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from importlib.metadata import version
from statistics import fmean

from etude.api import defaults
from etude.api.assignment import Assignment
from etude.api.local import load_local, wishes_of
from etude.api.preparation import Material
from etude.api.proof import Proof
from etude.api.results import TrainResult
from etude.api.running import Stopped
from etude.api.settings import TrainSettings
from etude.checkers.base import Checker
from etude.checkers.specs import build_checker, files_digest
from etude.core.errors import EtudeError, InputError
from etude.core.progress import Progress, Tracker
from etude.core.sampling import Sampling, TokenSequence, derive_seed
from etude.core.task import Task
from etude.core.waiting import uninterrupted
from etude.engine.loading import Lora
from etude.engine.model import LocalModel
from etude.engine.plan import Plan
from etude.engine.planning import Wishes
from etude.engine.sampler import LocalSampler
from etude.engine.worker import compute
from etude.evaluation.evaluator import judge_again
from etude.evaluation.solver import Solver
from etude.reporting.trackers import open_tracker, require_tracker
from etude.store.database import Database
from etude.store.files import atomically
from etude.store.run import RECORD, REPORT, RESULT
from etude.strategies.once import once
from etude.training.checkpoints import load_checkpoint
from etude.training.credit.reference import with_references
from etude.training.loop import Course, Loop
from etude.training.methods import METHODS
from etude.training.optimiser import Optimiser
from etude.training.seams import Method
from etude.training.validation import Validation

PACKAGES = ("etude", "torch", "transformers", "peft")
SPLITS = ("train", "validation", "test")


async def carry_out(assignment: Assignment, progress: Progress) -> TrainResult:
    folder, settings = assignment.folder, assignment.settings
    if settings.method not in METHODS:
        raise InputError(f"Unknown method {settings.method!r}. Use {', '.join(METHODS)}.")
    require_tracker(settings.track)
    checker = build_checker(assignment.specs, settings.checker_timeout, assignment.material.labels)
    async with checker:
        model = await _load(assignment, progress)
        if not assignment.resumed:
            assignment = _complete(assignment, model, progress)
        elif settings.memory != assignment.record["settings"].get("memory"):
            _check_lengths(assignment.material, settings, model, Progress())
        with folder.locked():
            record = assignment.record | {"settings": assignment.settings.model_dump(mode="json")}
            record["plan"] = asdict(model.plan)
            record["checker_files"] = files_digest(assignment.specs)
            if assignment.resumed:
                if record["checker_files"] != assignment.record["checker_files"]:
                    progress.note("The checker has changed, so held-out replies are judged again.")
                    with folder.database() as database:
                        for phase in ("before", "lenient", "after"):
                            check = checker.lenient if phase == "lenient" else checker
                            await judge_again(database, phase, check)
                folder.withdraw_result()
                folder.write(RECORD, record)
            else:
                material = assignment.material
                folder.create(record, {name: getattr(material, name) for name in SPLITS})
            try:
                tracker = open_tracker(settings.track, folder.path, record["settings"])
                with closing(tracker), folder.database() as database:
                    return await _train(assignment, model, checker, database, tracker, progress)
            except asyncio.CancelledError:
                raise Stopped(f"Stopped. {_way_back(assignment)}") from None
            except EtudeError as error:
                raise type(error)(f"{error}\n{_way_back(assignment)}") from error


def _way_back(assignment: Assignment) -> str:
    folder = assignment.folder
    step = max(folder.checkpoints(), default=0)
    saved = f"The checkpoint of step {step} is saved" if step else "No step is saved yet"
    return f"{saved}. To go on: etude train --resume --out {shlex.quote(str(folder.path))}"


async def _load(assignment: Assignment, progress: Progress) -> LocalModel:
    settings, record = assignment.settings, assignment.record
    lora = None
    if settings.lora:
        alpha, targets = settings.lora_alpha or 2 * settings.lora, tuple(settings.lora_targets)
        lora = Lora(settings.lora, alpha, targets, derive_seed(settings.seed, "lora"))
    plan: Plan | Wishes = replace(
        wishes_of(settings), learns=True, needs_start=settings.kl > 0, four_bit=settings.four_bit
    )
    if assignment.resumed:
        recorded = Plan(**record["plan"])
        if settings.memory == record["settings"].get("memory"):
            plan = replace(recorded, batch_tokens=settings.batch_tokens or recorded.batch_tokens)
        else:
            kept = {name: getattr(recorded, name) for name in ("device", "dtype", "four_bit")}
            plan = replace(plan, **kept)
    model = await load_local(settings.model, plan, settings.chat_template_kwargs, progress, lora)
    if assignment.resumed and model.fingerprint != record["fingerprint"]:
        raise InputError(f"The weights of {settings.model} have changed since this run began.")
    return model


def _complete(assignment: Assignment, model: LocalModel, progress: Progress) -> Assignment:
    """Fills in what had to wait for the model, and refuses what cannot work with it."""
    settings, material = assignment.settings, assignment.material
    settings = settings.model_copy(
        update=defaults.resolve(settings, material, assignment.specs, model, progress)
    )
    _check_lengths(material, settings, model, progress)
    _check_space(assignment, model, progress)
    record = assignment.record | {
        "fingerprint": model.fingerprint,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
    }
    return replace(assignment, settings=settings, record=record)


def _check_lengths(
    material: Material, settings: TrainSettings, model: LocalModel, progress: Progress
) -> None:
    assert settings.max_tokens is not None
    tasks = material.train + material.validation + material.test
    defaults.check_lengths(tasks, model, settings.max_tokens, progress)


def _check_space(assignment: Assignment, model: LocalModel, progress: Progress) -> None:
    folder, settings = assignment.folder, assignment.settings
    trained = sum(weight.numel() for weight in model.trainable().values())
    checkpoint = 3 * 4 * trained  # Weights and two moments, in float32.
    final = 4 * model.size * (1 + model.spills_when_saving)
    kept = settings.keep_checkpoints + bool(assignment.material.validation)
    most, free = kept * checkpoint + max(checkpoint, final), folder.free_space()
    text = (
        f"{folder.path} needs up to {most / 1e6:,.0f} MB for checkpoints and the model, and has "
        f"{free / 1e6:,.0f} MB. Free some space, or use --lora."
    )
    if free < checkpoint + final:
        raise EtudeError(f"The disk is too full: {text}")
    if free < most:
        progress.warn(f"The disk may fill up: {text}")


def _method(settings: TrainSettings, model: LocalModel) -> Method:
    method = METHODS[settings.method](
        clip=settings.clip, clip_high=settings.clip_high, kl=settings.kl
    )
    if settings.learn_from_reference is False:
        return method
    return replace(method, credit=with_references(method.credit, _references(settings, model)))


def _references(
    settings: TrainSettings, model: LocalModel
) -> Callable[[Task], TokenSequence | None]:
    def reference(task: Task) -> TokenSequence | None:
        if task.answer is None or not (
            settings.learn_from_reference or defaults.is_teachable(task)
        ):
            return None
        prompt, reply = model.chat.encode(task.messages), model.chat.encode_reply(task.answer)
        fits = model.context is None or len(prompt) + len(reply) <= model.context
        return TokenSequence.of_reply(prompt, reply) if fits else None

    return reference


async def _train(
    assignment: Assignment,
    model: LocalModel,
    checker: Checker,
    database: Database,
    tracker: Tracker,
    progress: Progress,
) -> TrainResult:
    folder, settings, material = assignment.folder, assignment.settings, assignment.material
    assert settings.max_tokens is not None and settings.lr is not None
    sampler = LocalSampler(model)
    proof = Proof(material.test, sampler, checker, settings.max_tokens, database, progress)
    await proof.measure_before()

    sampling = Sampling(settings.max_tokens, settings.min_tokens, settings.temperature)
    shape = settings.model_dump(include=set(Course.__annotations__))
    optimiser = await compute(
        Optimiser, model, max_grad_norm=settings.max_grad_norm, weight_decay=settings.weight_decay
    )
    greedy = Solver(once(Sampling(settings.max_tokens, temperature=0)), sampler, checker)
    validation = Validation(material.validation, greedy, database)
    loop = Loop(
        course=Course(sampling=sampling, **shape),
        method=_method(settings, model),
        tasks=material.train,
        solver=Solver(once(sampling), sampler, checker),
        model=model,
        optimiser=optimiser,
        folder=folder,
        database=database,
        progress=progress,
        validation=validation,
        tracker=tracker,
    )
    await loop.run()

    best = validation.best or settings.steps

    def save_model() -> None:
        if best != settings.steps:
            load_checkpoint(folder.checkpoints()[best], optimiser)
        optimiser.release()
        with atomically(folder.model) as path:
            model.save(path, optimiser.weights)

    progress.begin("Saving the model")
    with database.timing("saving"):
        await uninterrupted(compute(save_model))
    shares = [step.reference_share for step in loop.history]
    result = await proof.conclude(
        TrainResult(
            run=folder.path,
            model=folder.model,
            report=folder.path / REPORT,
            best_step=best,
            validation={str(step): score.accuracy for step, score in validation.scores.items()},
            system=material.system,
            checker=assignment.record["checker"],
            steps=loop.history,
            warnings=[*assignment.record["audit"], *loop.warnings.values()],
            reference_share=None if settings.learn_from_reference is False else fmean(shares),
        )
    )
    if result.before is not None and result.after is not None:
        tracker.log(
            settings.steps,
            {"test/before": result.before.accuracy, "test/after": result.after.accuracy},
        )
    folder.write(RESULT, result.to_dict())
    return result
