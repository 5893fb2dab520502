"""Decides what a run learns from, with which settings and where: anew, or from its folder.

It writes no run, loads no model and pays no teacher, and it does not import torch.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from etude.checkers.specs import Spec, parse_specs
from etude.config.base import flag, validate
from etude.config.common import DEFAULT_IMAGE_MODEL
from etude.config.merging import merge_config
from etude.config.train import (
    COCONUT,
    EDGE0,
    PANORAMA,
    PARATHINKER,
    PLANNING,
    SETTINGS,
    DistillSettings,
    LearnSettings,
    TrainSettings,
)
from etude.config.values import as_name
from etude.core.errors import InputError
from etude.core.launch import launch
from etude.core.progress import Progress
from etude.core.selection import require_selectable
from etude.core.task import Task
from etude.core.user_code import Passed
from etude.jobs import dataset
from etude.jobs.dataset import TaskSplits
from etude.jobs.train import callbacks, data, metric
from etude.jobs.train.callbacks import UserCallback
from etude.jobs.train.forgetting import Earlier, plan_forgetting
from etude.jobs.train.launch import is_restarted
from etude.jobs.train.parent import Lineage, inherit, parent_of, run_among, with_shared_turns
from etude.policy.images import require_no_images
from etude.runs.approval import approve_checkers, approve_settings, approve_start
from etude.runs.fingerprint import tool_digests
from etude.runs.inherit import forced_budget, taught_strategy, training_defaults
from etude.runs.lifecycle import check_resume, free_folder, require_same_tasks, run_to_resume
from etude.runs.run import Run
from etude.runs.stored_columns import Readers
from etude.runs.weights import attached_method, weights_of
from etude.store.database import survives_storage
from etude.store.record import RunRecord, StoredReading, TaskFiles
from etude.store.run import RECORD, RunFolder
from etude.tasks import builtin, recorded
from etude.tasks.corrections import with_corrections
from etude.tasks.given import given_of, replies_among
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.passages import is_plain_text
from etude.tasks.sources import Source, short_name, source_names
from etude.tasks.splitting import shuffled

STAND_IN_TASKS = 100
"""Training tasks that validate a run which has no others. They show whether its model breaks."""


@dataclass(frozen=True)
class TrainJob:
    """A run that is about to start or to go on."""

    folder: RunFolder
    settings: LearnSettings
    specs: list[Spec]
    splits: TaskSplits
    record: RunRecord
    """What `run.json` holds, or the part of it that is known before the model is loaded."""
    factory: Callable[..., Any] | None
    """The method, if it was given as a function."""
    resumed: bool = False
    chooses_model: bool = False
    """Whether the model is only the default, for which a larger one may stand."""
    edited_tools: tuple[str, ...] = ()
    """The tools and methods whose code has changed while the run was stopped."""
    callbacks: tuple[UserCallback, ...] = ()
    validates_start: bool = True
    """A search's trial competes with other trials, and not with the starting model."""
    most_seconds: float | None = None
    """A time budget lets a step end, however long it takes. This does not."""
    started: float = field(default_factory=time.monotonic, compare=False)
    """When the command began, which a time budget counts from."""


@dataclass(frozen=True)
class _Request:
    """A call of a command, as the user made it."""

    command: str
    out: RunFolder | None
    source: Source | None
    test_source: Source | None
    specs: list[Spec]
    given: dict[str, Any]
    """The settings, which are not yet validated."""
    factory: Callable[..., Any] | None


@dataclass(frozen=True)
class _Input:
    """A new run's tasks as they were read, and what its record says of that."""

    tasks: list[Task]
    test: list[Task] | None
    files: TaskFiles
    test_files: TaskFiles | None
    reading: StoredReading
    read_for: list[str]


def plan(
    command: str,
    arguments: Mapping[str, Any],
    progress: Progress,
    *,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
) -> TrainJob:
    """`arguments` are the settings, with `tasks`, `test`, `checker`, `callbacks` and `out`."""
    started = time.monotonic()
    own_callbacks = callbacks.parse(arguments.get("callbacks"))
    given = merge_config(config, {**arguments, "callbacks": None})
    if given.pop("resume", False) is True:
        resume = True
    request = _request(command, given)
    if is_restarted(request.out.path if request.out else None, RECORD) or resume:
        job = _plan_resumed(request, progress)
    else:
        job = _plan_new(request, progress)
    return replace(job, callbacks=own_callbacks, started=started)


def plan_tasks(arguments: Mapping[str, Any], progress: Progress) -> TrainJob:
    """A new run of `train` that will not be made, for its tasks and settings."""
    request = _request("train", arguments)
    return _plan_new(request, progress, place=lambda out, name: RunFolder(name))


def _request(command: str, arguments: Mapping[str, Any]) -> _Request:
    given = dict(arguments)
    out = given.pop("out", None)
    if not isinstance(out, str | PathLike | None):
        raise InputError(f"--out must be a folder's name, not {out!r}.")
    factory = None
    if callable(given.get("method")):
        factory = given["method"]
        given["method"] = Passed.of(factory)
    return _Request(
        command=command,
        out=None if out is None else RunFolder(out),
        source=given.pop("tasks", None),
        test_source=given.pop("test", None),
        specs=parse_specs(given.pop("checker", None)),
        given=given,
        factory=factory,
    )


def _plan_new(
    request: _Request,
    progress: Progress,
    place: Callable[[RunFolder | None, str], RunFolder] = free_folder,
) -> TrainJob:
    settings, lineage = _resolve_settings(request, progress)
    folder = place(request.out, _folder_name(request, lineage))
    read = _read_input(request, settings, lineage, progress)
    approve_start(settings, read.files.digest)

    tasks, test = read.tasks, read.test
    if lineage.source is None and "system" not in request.given:
        tasks, test = with_shared_turns(lineage.parent, tasks, test, progress)
    inherited = inherit(lineage, tasks + (test or []), settings, request.specs, progress)
    specs = dataset.for_environment(inherited.specs, settings)
    if lineage.source is not None:
        readers = Readers.of(specs, settings, request.factory)
        tasks = readers.restored(tasks, lineage.source.record, progress)
    chosen = metric.choose(inherited.settings, specs, tasks, test, progress)
    settings = inherited.settings.model_copy(update=chosen.changes)
    if settings.tools and not settings.strategy:
        settings = settings.model_copy(update={"strategy": _strategy_for(chosen.tasks, settings)})
    specs = chosen.specs
    splits = dataset.prepare(
        tasks=chosen.tasks,
        test=chosen.test,
        specs=specs,
        settings=settings,
        past=inherited.past,
        progress=progress,
        checks_validation=chosen.checks_validation,
    )
    if settings.is_given:
        from_attempts = lineage.source is not None
        kept = data.with_replies(splits.train, settings, from_attempts, progress)
        splits = replace(splits, train=kept)
    readers = Readers.of(specs, settings, request.factory)
    if lineage.parent is not None and lineage.source is None:
        # The tasks that the parent set apart may come from its store.
        splits = replace(
            splits,
            validation=readers.restored(splits.validation, lineage.parent.record, progress),
            test=readers.restored(splits.test, lineage.parent.record, progress),
        )

    earlier = Earlier()
    if lineage.parent is not None and lineage.source is None:
        earlier = plan_forgetting(lineage.parent, splits, settings, progress)
    splits = replace(splits, earlier=earlier.tasks)

    record = RunRecord(
        kind="train",
        command=request.command,
        settings=settings.model_dump(mode="json"),
        given=[name for name in request.given if name in type(settings).model_fields],
        is_planned=bool(request.given.keys() & PLANNING),
        names_no_tasks=request.source is None,
        tasks=read.files,
        test=read.test_files,
        paths=_paths(request.source, lineage.source),
        reading=read.reading,
        read_for=read.read_for,
        system=splits.system,
        labels=splits.labels,
        reference_is_reply=splits.reference_is_reply,
        checker=list(map(str, specs)),
        checker_files="",
        tool_files=tool_digests(settings),
        measure=chosen.measure,
        checks_validation=chosen.checks_validation,
        follows=inherited.follows,
        shows_working=inherited.shows_working,
        least_tokens=inherited.least_tokens,
        **splits.relations,
        **_column_facts(request, splits, readers, lineage.nearest),
    )
    if earlier.record is not None:
        record = record.updated(earlier=earlier.record)
    is_named = "model" in request.given or lineage.nearest is not None
    is_fixed = request.source is None or getattr(settings, "vllm_url", None)
    tasks = splits.train + splits.validation + splits.test
    if settings.method == PANORAMA:
        _require_regions(tasks, settings)
    if settings.is_on_screen or any(task.images for task in tasks):
        _require_way_for_images(tasks, settings)
        if not is_named:
            progress.note(f"The tasks have images, so the model is {DEFAULT_IMAGE_MODEL}.")
            settings = settings.model_copy(update={"model": DEFAULT_IMAGE_MODEL})
            record, is_named = record.updated(settings=settings.model_dump(mode="json")), True
    job = TrainJob(folder, settings, specs, splits, record, request.factory)
    return replace(job, chooses_model=not (is_named or is_fixed))


def _strategy_for(tasks: list[Task], settings: LearnSettings) -> str:
    """Chats with calls show the free loop, and so do a searching teacher's episodes."""
    if isinstance(settings, TrainSettings):
        return settings.used_strategy
    if not (isinstance(settings, DistillSettings) and settings.method == "sft"):
        return "act"
    demonstrations = (given for task in tasks for given in given_of(task))
    has_calls = any(reply.calls for given in demonstrations for reply in replies_among(given))
    if has_calls or (settings.has_teacher and not settings.has_graph):
        return "act"
    return settings.usual_strategy


def _require_regions(tasks: list[Task], settings: LearnSettings) -> None:
    if settings.is_interactive or not settings.is_given:
        raise InputError("panorama learns from the answers: with no teacher, tools or environment.")
    if settings.updates_per_batch > 1:
        raise InputError("panorama makes one update a step. Leave out --updates-per-batch.")
    for task in tasks:
        require_selectable(task)


def _require_way_for_images(tasks: list[Task], settings: LearnSettings) -> None:
    text_only = {
        "training under torchrun": launch().processes > 1,
        "--vllm-url": getattr(settings, "vllm_url", None),
        str(settings.method): settings.method in (PARATHINKER, COCONUT, EDGE0, "cera-moa"),
    }
    for what in filter(text_only.get, text_only):
        require_no_images(tasks, what)
        raise InputError(f"A screen is seen in images, and {what} takes only text.")


def _resolve_settings(request: _Request, progress: Progress) -> tuple[LearnSettings, Lineage]:
    """What the user gave outweighs what an earlier run hands on, and that the usual defaults."""
    cls, given = SETTINGS[request.command], request.given
    source_run = run_among(request.source)
    defaults = cls.implied_by(given)
    if source_run is not None and source_run.is_trained:
        defaults["model"] = source_run.record.model
    names_replies = given.keys() & {"method", "teacher", "base_url", "prompt_column"}
    may_be_text = request.command == "distill" and source_run is None and not names_replies
    if may_be_text and "method" not in defaults and is_plain_text(request.source):
        defaults["method"] = "text"

    parent = parent_of(validate(cls, defaults | given).model)
    if request.source is None:
        if parent is not None:
            source_run = parent
        elif request.command == "train":
            defaults |= builtin.SETTINGS
        else:
            wanted = "pairs" if request.command == "prefer" else "demonstrations, plain text"
            raise InputError(f"Give {wanted} or a run to learn from.")
    lineage = Lineage(parent=parent, source=source_run)
    if (earlier := lineage.nearest) is not None:
        defaults |= training_defaults(earlier, _paths(request.source, source_run), given)
        if request.command == "train":
            defaults["thinking_budget"] = forced_budget(earlier)
        if _run_on_same_files(request.source, lineage) and given.get("constrain", True):
            defaults |= earlier.record.settings_among(["schema"])
        if defaults["system"] and "system" not in given:
            progress.note(
                f"The system prompt is that of {earlier.folder.path}. --system sets another."
            )

    settings = validate(cls, defaults | given)
    if taught := taught_strategy(parent, settings):
        settings = validate(cls, {"strategy": taught} | defaults | given)
    attached = attached_method(weights_of(settings.model))
    if attached == EDGE0:
        raise InputError(
            f"{settings.model} is an adapter for streamed experts, and cannot be trained further "
            "as a model. Train its base, or go on with it by --resume."
        )
    if attached and settings.method != attached:
        has, how = {
            PARATHINKER: ("thinks in parallel paths", f"--method {PARATHINKER}"),
            PANORAMA: ("selects masks", f"--method {PANORAMA}"),
            COCONUT: ("takes latent steps", "--latent-steps"),
        }[attached]
        raise InputError(
            f"{settings.model} {has}, and only etude distill {how} keeps those. "
            "Any other training would measure it without them."
        )
    earlier_folder = earlier.folder if earlier else None
    approve_settings(earlier_folder, settings, given)
    approve_checkers(earlier_folder, request.specs)
    for name in settings.unused():
        progress.warn(f"{flag(name)} has no effect here, since nothing is sampled to learn from.")
    return settings, lineage


def _folder_name(request: _Request, lineage: Lineage) -> str:
    if lineage.source is not None:
        return short_name(lineage.source.folder.path)
    return builtin.NAME if request.source is None else short_name(request.source)


def _paths(source: Source | None, source_run: Run | None) -> list[str]:
    if source_run is not None:
        return source_run.record.source_paths
    return [as_name(name) for name in source_names(source)]


def _run_on_same_files(source: Source | None, lineage: Lineage) -> Run | None:
    """Its way of reading them applies again, and so does the feedback that it has had."""
    if lineage.source is not None:
        return lineage.source
    parent = lineage.parent
    if parent is not None and set(_paths(source, None)) & set(parent.record.source_paths):
        return parent
    return None


def _read_input(
    request: _Request, settings: LearnSettings, lineage: Lineage, progress: Progress
) -> _Input:
    reading = settings.reading(request.specs)
    if (earlier := _run_on_same_files(request.source, lineage)) is not None:
        reading = recorded.as_trained(reading, earlier.record)
        if not reading.checkers and "sql" in earlier.record.read_for:  # It will be inherited.
            reading = replace(reading, checkers=("sql",))
    elif lineage.parent is not None:
        reading = recorded.with_answers_of(reading, lineage.parent.record)
    if lineage.source is not None:
        tasks = data.from_run(lineage.source, settings)
    elif request.source is not None:
        tasks = data.read(request.source, settings, reading, progress)
    else:
        tasks = dataset.builtin_tasks(settings.split_seed, progress)
    files = _describe(request.source, tasks)
    if lineage.source is not None:
        stored_reading = lineage.source.record.reading
    else:
        stored_reading = recorded.describe(reading, tasks)

    test = test_files = None
    if request.test_source is not None:
        as_test = recorded.for_test(reading, stored_reading)
        test = data.read(request.test_source, settings, as_test, progress)
        test_files = _describe(request.test_source, test)

    if earlier is not None:  # After the digest, which must stay the same as feedback comes in.
        tasks = data.with_feedback(tasks, earlier, settings, progress)
    if isinstance(settings, TrainSettings) and settings.corrections:
        plain = Reading(checkers=reading.checkers)
        corrections = load_tasks(Path(settings.corrections), plain, Progress()).tasks
        tasks, test = with_corrections(tasks, test, corrections, progress)
    if (column := getattr(settings, "reply_column", None)) and not any(map(given_of, tasks)):
        raise InputError(f"No row has a reply in a column {column!r} (--reply-column).")
    if not tasks:
        raise InputError("The run has no tasks, and no feedback that gives a right answer.")
    if settings.is_given:  # At once, since all that follows would fail less clearly.
        data.require_replies(tasks, settings, from_attempts=lineage.source is not None)
    return _Input(
        tasks=tasks,
        test=test,
        files=files,
        test_files=test_files,
        reading=stored_reading,
        read_for=list(reading.checkers),
    )


def _describe(source: Source | None, tasks: list[Task]) -> TaskFiles:
    return TaskFiles(files=source_names(source), digest=dataset.digest(tasks))


def _column_facts(
    request: _Request, splits: TaskSplits, readers: Readers, earlier: Run | None
) -> dict[str, Any]:
    """For the record: the columns that the store will lack, and where to find them again."""
    tasks = splits.train + splits.validation + splits.test
    stored_by = None
    if earlier is not None and any(not task.layout for task in tasks):
        stored_by = earlier.record
    facts = readers.facts(tasks, [request.source, request.test_source], stored_by)
    is_whole = survives_storage(readers.narrowed(tasks)) and readers.finds_whole(stored_by)
    return facts | {"fields_stored": is_whole}


def _plan_resumed(request: _Request, progress: Progress) -> TrainJob:
    """The run's own settings and tasks apply. Whatever is given again must agree with them."""
    run = run_to_resume(request.command, request.out)
    resumed = check_resume(run, SETTINGS[request.command], request.given, request.specs)
    settings, record = resumed.settings, run.record
    if record.given is not None and (more := [n for n in request.given if n not in record.given]):
        record = record.updated(given=[*record.given, *more])
    fields = _fields_given_again(run, request.source, settings, of_test=False)
    test_fields = _fields_given_again(run, request.test_source, settings, of_test=True)
    readers = Readers.of(resumed.specs, settings, request.factory)

    def stored(split: str, fresh: Mapping[str, Mapping[str, Any]] | None) -> list[Task]:
        tasks = run.tasks(split)
        if fresh is None:
            return readers.restored(tasks, record, progress)
        return [replace(task, fields={**task.fields, **fresh.get(task.id, {})}) for task in tasks]

    train = stored("train", fields)
    validation = stored("validation", fields)
    test = stored("test", fields if record.test is None else test_fields)
    if test and not validation and _predates_validation(record, settings):
        validation = shuffled(train, settings.split_seed)[:STAND_IN_TASKS]
    splits = TaskSplits(
        train=train,
        validation=validation,
        test=test,
        system=record.system,
        labels=record.labels,
        reference_is_reply=record.reference_is_reply,
        earlier=run.tasks("earlier"),
    )
    step = max(run.folder.checkpoints(), default=0)
    progress.note(f"Resuming {run.folder.path} after step {step}.")
    return TrainJob(
        folder=run.folder,
        settings=settings,
        specs=resumed.specs,
        splits=splits,
        record=record,
        factory=request.factory,
        resumed=True,
        edited_tools=tuple(resumed.edited_tools),
    )


def _fields_given_again(
    run: Run, source: Source | None, settings: LearnSettings, *, of_test: bool
) -> dict[str, Mapping[str, Any]] | None:
    """By task. They may hold objects that the store could only keep as text."""
    if source is None:
        return None
    if (source_run := run_among(source)) is not None:
        tasks = data.from_run(source_run, settings)
    else:
        reading = replace(
            settings.reading([]),
            checkers=tuple(run.record.read_for),
            usual_split="test" if of_test else "train",
        )
        tasks = data.read(source, settings, recorded.as_before(reading, run.record), Progress())
    require_same_tasks(run, dataset.digest(tasks), of_test=of_test)
    return {task.id: task.fields for task in tasks}


def _predates_validation(record: RunRecord, settings: LearnSettings) -> bool:
    """Whether it was stored when small files and plain text got no validation tasks."""
    if record.checks_validation is not None:
        return False
    return settings.validation is None or record.measure == "likelihood"
