"""Decides what an evaluation asks, of which model and where: anew, or from its folder."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from etude.checkers.abstaining import stating
from etude.checkers.code.sql.prompt import paragraph_in
from etude.checkers.specs import Spec
from etude.config.base import validate
from etude.config.common import DEFAULT_IMAGE_MODEL
from etude.config.evaluate import EvalSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.jobs import dataset, schemas
from etude.policy.judge import checker_conditions
from etude.runs.answering import for_measuring
from etude.runs.approval import approve_checkers, approve_start
from etude.runs.fingerprint import tool_digests
from etude.runs.inherit import resolve_settings
from etude.runs.lifecycle import check_resume, free_folder, require_same_tasks, run_to_resume
from etude.runs.prompts import shared_prompt
from etude.runs.run import Run, run_in_model
from etude.runs.stored_columns import Readers
from etude.store.database import survives_storage
from etude.store.record import RunRecord, TaskFiles
from etude.store.run import RunFolder
from etude.strategies.table import require_support
from etude.tasks import extras, prompting, recorded, splitting
from etude.tasks.partition import relation_facts
from etude.tasks.sources import Source, short_name, source_names
from etude.tasks.splitting import Clusters

ENOUGH_TO_TELL = 2000
"""Tasks of a file that are looked at for near copies, if fewer are asked."""


@dataclass(frozen=True)
class EvalRequest:
    """A call of `eval`, as the user made it. `given` has the settings, not yet validated."""

    source: Source | None
    folder: RunFolder | None
    specs: list[Spec]
    given: dict[str, Any]
    resume: bool = False


@dataclass(frozen=True)
class EvalJob:
    """An evaluation that is about to start or to go on.

    Attributes:
        tasks: In a seeded random order, so that one which stops early has done a fair sample.
        record: All that is known before the model is loaded.
    """

    folder: RunFolder
    settings: EvalSettings
    specs: list[Spec]
    tasks: list[Task]
    record: RunRecord
    resumed: bool


def plan(request: EvalRequest, progress: Progress) -> EvalJob:
    """A folder that holds the same evaluation goes on, with or without `resume`."""
    if request.resume or (request.folder is not None and request.folder.exists):
        return _plan_resume(request, progress)
    return _plan_start(request, progress)


def _plan_start(request: EvalRequest, progress: Progress) -> EvalJob:
    source = request.source
    as_given = validate(EvalSettings, request.given)
    temperature = 1.0 if as_given.samples > 1 else 0.0
    settings, run = resolve_settings(EvalSettings, request.given, temperature=temperature)
    if run is not None:
        progress.note(
            "The system prompt, prompt template and token limit are the run's, unless given."
        )
    require_support(settings.strategy, settings.kind)
    folder = free_folder(request.folder, f"eval-{short_name(source)}")
    specs = specs_with(request.specs, settings, run, progress)
    reading = replace(settings.reading(specs), usual_split="test")
    if run is not None:
        reading = recorded.as_trained(reading, run.record)

    stored_by = None  # The record of the run whose store gives the tasks.
    if source is not None:
        tasks = dataset.read_tasks(source, reading, progress)
        extras.require_tools(tasks, has_tools=bool(settings.kind))
    else:
        tasks, stored_by = _held_out(run, specs, settings, progress)
    has_images = settings.is_on_screen or any(task.images for task in tasks)
    if has_images and not (as_given.model or settings.base_url):
        progress.note(f"The tasks have images, so the model is {DEFAULT_IMAGE_MODEL}.")
        settings = settings.model_copy(update={"model": DEFAULT_IMAGE_MODEL})
    read_as = stored_by.reading if stored_by else recorded.describe(reading, tasks)
    task_files = TaskFiles(files=source_names(source), digest=dataset.digest(tasks))

    specs = dataset.resolve_checkers(specs, tasks, progress, settings.database)
    dataset.require_times(tasks, settings)
    labels, system = labels_and_system(tasks, specs, settings, run, progress)
    if settings.confidence is not None:
        system = stating(system, settings.confidence)
    if stored_by is not None:
        tasks = prompting.without_system(tasks, stored_by.system)
    if run is None:
        tasks = schemas.in_rows(tasks, system, specs, settings.database)
    else:
        tasks = schemas.as_in_run(tasks, run, specs, settings.database)
    has_whole_prompts = source is None or (isinstance(source, list) and isinstance(source[0], Task))
    own_test = run.record.test if run else None
    are_its_own = source is None or (own_test is not None and own_test.digest == task_files.digest)
    new_tasks = [] if are_its_own else tasks
    answering = for_measuring(settings, run, progress, tasks=new_tasks, specs=specs)
    dumped = settings.model_dump(mode="json")
    record = RunRecord(
        kind="eval",
        versions={"etude": version("etude")},
        settings=dumped,
        asked=dumped | {"model": as_given.model or settings.model},
        given=list(request.given),
        names_no_tasks=source is None,
        tasks=task_files,
        read_for=list(reading.checkers),
        system=system,
        labels=labels,
        answer_format=answering.stored_format(),
        shares_prompt=run is not None and run.record.has_learned and not has_whole_prompts,
        checker=list(map(str, specs)),
        checker_files="",
        tool_files=tool_digests(settings),
    )
    tasks, record = _choose_tasks(tasks, settings, run, record)

    readers = Readers.of(specs, settings)
    record = record.updated(reading=read_as, **readers.facts(tasks, [source], stored_by))
    tasks = readers.narrowed(tasks)
    record = record.updated(
        fields_stored=survives_storage(tasks) and readers.finds_whole(stored_by)
    )
    approve_start(settings, task_files.digest)
    return EvalJob(folder, settings, specs, tasks, record, resumed=False)


def specs_with(
    specs: list[Spec], settings: EvalSettings, run: Run | None, progress: Progress
) -> list[Spec]:
    """The given checkers, or else those of the run in --model, or the one that an environment or
    a database implies."""
    is_new_environment = settings.environment and not (run and run.record.environment)
    has_sql = run is not None and any(spec.name == "sql" for spec in run.built_in)
    had_database = has_sql or (run is not None and run.record.settings.get("database"))
    is_new_database = settings.database and not had_database
    is_replaced = specs or is_new_environment or is_new_database
    if run is not None and run.checker and not is_replaced:
        specs = approve_checkers(run.folder, [], run.checker)
        shown = ", ".join(map(str, specs))
        progress.note(f"Checker: {shown}, as in the run. --checker sets another.")
    else:
        approve_checkers(run.folder if run else None, specs)
    return dataset.for_environment(specs, settings)


def labels_and_system(
    tasks: list[Task],
    specs: list[Spec],
    settings: EvalSettings,
    run: Run | None,
    progress: Progress,
) -> tuple[list[str], str | None]:
    """Those of the run in --model, or else what fits the tasks."""
    if run is not None and not run.is_text:
        system = settings.system
        if paragraph_in(run.record.system):  # The database or --system may be another by now.
            system = schemas.in_system_prompt(system, tasks, specs, settings.database, progress)
        return run.record.labels, system
    kind = dataset.kind_of_reply(tasks, specs, checker_conditions(settings), progress)
    labels = dataset.labels_for(tasks, kind, specs)
    system = dataset.system_prompt(tasks, labels, settings, progress)
    return labels, schemas.in_system_prompt(system, tasks, specs, settings.database, progress)


def _held_out(
    run: Run | None, specs: list[Spec], settings: EvalSettings, progress: Progress
) -> tuple[list[Task], RunRecord]:
    """Those of the run in --model, with its record."""
    if run is not None and not specs:
        raise InputError(f"{run.folder.path} had no checker. Give a file of tasks, or a --checker.")
    is_usable = run is not None and not run.is_text and settings.system == run.record.system
    if run is not None and is_usable and (tasks := run.tasks("test")):
        return Readers.of(specs, settings).restored(tasks, run.record, progress), run.record
    raise InputError(
        "Give a file of tasks. Only a run's own held-out tasks, under its own system prompt, "
        "can be evaluated without one."
    )


def _choose_tasks(
    tasks: list[Task], settings: EvalSettings, run: Run | None, record: RunRecord
) -> tuple[list[Task], RunRecord]:
    """The tasks to ask, as they are asked. The record gains how they bear on what the run in
    --model learned from."""
    tasks = splitting.shuffled(tasks, settings.split_seed)
    if run is not None and record.shares_prompt:
        tasks = list(map(shared_prompt(run, record.system).apply, tasks))
    else:
        tasks = prompting.with_system(tasks, record.system)
    seen = run.seen() if run else []
    unseen = splitting.not_trained_on(tasks, seen, settings.time_column)
    left_out, warnings = 0, []
    if not settings.keep_trained and (left_out := len(tasks) - len(unseen)):
        if not unseen:
            raise InputError(
                f"--model was trained on all {count(left_out, 'task')}, so none can measure it. "
                "Give other tasks, or --keep-trained to ask these all the same."
            )
        warnings.append(f"Left out {count(left_out, 'task')} that the run was trained on.")
        tasks = unseen
    asked = tasks[: settings.limit]
    record = record.updated(warnings=warnings, left_out_trained=left_out)
    if seen or len(asked) < len(tasks):  # A few tasks cannot show whether a file is templated.
        clusters = Clusters(asked, tasks[:ENOUGH_TO_TELL], seen, time_column=settings.time_column)
        record = record.updated(**relation_facts(clusters, asked, seen))
    return asked, record


def _plan_resume(request: EvalRequest, progress: Progress) -> EvalJob:
    run = run_to_resume("eval", request.folder)
    # Before that setting existed, every task was asked.
    record = run.record.updated(settings={"keep_trained": True} | run.record.settings)
    run = replace(run, record=record)
    growing = _growing_settings(run, request)
    resumed = check_resume(run, EvalSettings, request.given, request.specs, may_also_change=growing)
    settings, readers = resumed.settings, Readers.of(resumed.specs, resumed.settings)

    if request.source is None:
        tasks = readers.restored(run.tasks("test"), record, progress)
    else:
        reading = replace(settings.reading([]), checkers=tuple(record.read_for), usual_split="test")
        again = dataset.read_tasks(request.source, recorded.as_before(reading, record), Progress())
        require_same_tasks(run, dataset.digest(again))
        if "limit" in growing:  # A larger sample begins with the smaller one.
            asked_run = run_in_model(validate(EvalSettings, record.asked).model)
            again = schemas.as_in_run(again, run, resumed.specs, settings.database)
            tasks, record = _choose_tasks(again, settings, asked_run, record)
            tasks = readers.narrowed(tasks)
        else:  # The rows may hold objects that the store could only keep as text.
            fields = {task.id: task.fields for task in again}
            tasks = [replace(t, fields=fields.get(t.id, t.fields)) for t in run.tasks("test")]
    progress.note(f"Going on with {run.folder.path}. What is done is not asked for again.")
    return EvalJob(run.folder, settings, resumed.specs, tasks, record, resumed=True)


def _growing_settings(run: Run, request: EvalRequest) -> set[str]:
    """An evaluation may grow: by more samples unless it is greedy, and by more of a given file."""
    old = run.settings(EvalSettings)
    new = validate(EvalSettings, run.record.settings | request.given)
    growing = set()
    if old.temperature and new.samples > old.samples:
        growing.add("samples")
    if request.source is not None and old.limit and new.limit and new.limit > old.limit:
        growing.add("limit")
    return growing
