"""Settles what a new run learns from, with which settings and where."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from etude.checkers.specs import Spec
from etude.config.common import as_name, flag, handed_on, validate
from etude.config.train import SETTINGS, DistillSettings, LearnSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.jobs import dataset
from etude.jobs.audit import quick_audit
from etude.jobs.dataset import TaskSplits
from etude.jobs.train import data, metric, teacher
from etude.jobs.train.parent import Earlier, inherit, parent_of, run_among
from etude.runs import tool_files
from etude.runs.approval import approve_checkers, approve_new_run, approve_settings
from etude.runs.stored_columns import Readers
from etude.store.database import survives_storage
from etude.store.run import RunFolder, new_folder
from etude.tasks import builtin, recorded
from etude.tasks.passages import is_plain_text
from etude.tasks.sources import Source, short_name, source_names


@dataclass(frozen=True)
class TrainRequest:
    """A call of a command, as the user made it."""

    command: str
    folder: RunFolder | None
    source: Source | None
    test_source: Source | None
    specs: list[Spec]
    given: dict[str, Any]
    factory: Callable[..., Any] | None
    """The method, if it was given as a function."""


@dataclass(frozen=True)
class TrainJob:
    """A run that is about to start or to go on."""

    folder: RunFolder
    settings: LearnSettings
    specs: list[Spec]
    splits: TaskSplits
    record: dict[str, Any]
    """What `run.json` holds, or the part of it that is known before the model is loaded."""
    factory: Callable[..., Any] | None
    resumed: bool


def start(order: TrainRequest, progress: Progress) -> TrainJob:
    settings, parent, run = _settle_settings(order, progress)
    name = short_name(run.folder.path if run else order.source)
    folder = order.folder or new_folder(builtin.NAME if order.source is None and not run else name)
    folder.require_free()

    reading, test = settings.reading(order.specs), None
    earlier = run or parent
    has_same_files = earlier and (run or set(_paths(order.source, run)) & set(earlier.paths))
    if earlier and has_same_files:
        reading = recorded.as_trained(reading, earlier.record)
    if run is not None:
        tasks = data.from_run(run, settings)
    elif order.source is not None:
        tasks = data.read(order.source, settings, reading, progress)
    else:
        tasks = dataset.builtin_tasks(settings.split_seed, progress)
    if order.test_source is not None:
        as_test = replace(reading, usual_split="test")
        test = data.read(order.test_source, settings, as_test, progress)
    described = _describe(order.source, tasks)
    if run is not None:
        read_as = run.record.get("reading", recorded.EARLIEST)
    else:
        read_as = recorded.describe(reading, tasks)
    if earlier and has_same_files:
        tasks = data.with_feedback(tasks, earlier, settings, progress)
    if not tasks:
        raise InputError("The run has no tasks, and no feedback that gives a right answer.")
    if settings.is_given:  # At once, since all that follows would fail less clearly.
        data.require_replies(tasks, settings, from_attempts=run is not None)
    record: dict[str, Any] = {
        "kind": "train",
        "command": order.command,
        "reading": read_as,
        "read_for": reading.checkers,
        "paths": _paths(order.source, run),
        "tasks": described,
        "test": None if test is None else _describe(order.test_source, test),
    }
    approve_new_run(settings, record)

    is_new = not (earlier and earlier.record["settings"].get("environment") == settings.environment)
    specs = order.specs or [Spec("reward")] * bool(settings.environment and is_new)
    heir = inherit(parent, run, tasks + (test or []), settings, specs, progress)
    heir = replace(heir, specs=dataset.for_environment(heir.specs, settings))
    if run is not None:
        tasks = Readers.of(heir.specs, settings, order.factory).restored(
            tasks, run.record, progress
        )
    measured = metric.choose(heir.settings, heir.specs, tasks, test, progress)
    settings, specs = heir.settings.model_copy(update=measured.changes), measured.specs
    splits = dataset.prepare(
        measured.tasks,
        measured.test,
        specs,
        settings,
        heir.past,
        progress,
        checks_validation=measured.checks_validation,
    )
    is_audited = settings.audit and not settings.is_given and measured.measure == "answers"
    record["audit"] = quick_audit(splits.train, specs, settings, progress) if is_audited else []
    if isinstance(settings, DistillSettings) and settings.has_teacher:
        splits = replace(
            splits, train=teacher.demonstrate(splits, specs, settings, folder, progress)
        )
    if order.command != "train" and settings.method != "text":
        kept = data.with_replies(
            splits.train, settings, run is not None or not settings.is_given, progress
        )
        splits = replace(splits, train=kept)
    # A model that was taught to show its working must not be taught bare answers later.
    shows_working = heir.record.get("shows_working") or metric.shows_working(splits.train)
    splits = replace(splits, reference_is_reply=splits.reference_is_reply and not shows_working)
    readers = Readers.of(specs, settings, order.factory)
    if parent is not None and run is None:  # Tasks that it set apart may come from its store.
        splits = replace(
            splits,
            validation=readers.restored(splits.validation, parent.record, progress),
            test=readers.restored(splits.test, parent.record, progress),
        )
    splits, facts = _for_store(splits, readers, order, earlier)
    record |= (
        facts
        | heir.record
        | {
            tool_files.KEY: tool_files.tool_digests(settings),
            "measure": measured.measure,
            "checks_validation": measured.checks_validation,
            **splits.relations,
            "checker": list(map(str, specs)),
            "system": splits.system,
            "labels": splits.labels,
            "reference_is_reply": splits.reference_is_reply,
            "shows_working": shows_working,
        }
    )
    return TrainJob(folder, settings, specs, splits, record, order.factory, resumed=False)


def _for_store(
    splits: TaskSplits, readers: Readers, order: TrainRequest, earlier: Earlier | None
) -> tuple[TaskSplits, dict[str, Any]]:
    """Without the columns that nothing reads, and what the record says of those."""
    tasks = splits.train + splits.validation + splits.test
    stored_by = earlier.record if earlier and any(not task.layout for task in tasks) else None
    facts = readers.facts(tasks, [order.source, order.test_source], stored_by)
    splits = replace(
        splits,
        train=readers.narrowed(splits.train),
        validation=readers.narrowed(splits.validation),
        test=readers.narrowed(splits.test),
    )
    is_json = survives_storage(splits.train + splits.validation + splits.test)
    return splits, facts | {"fields_stored": is_json and readers.finds_whole(stored_by)}


def _settle_settings(
    order: TrainRequest, progress: Progress
) -> tuple[LearnSettings, Earlier | None, Earlier | None]:
    """With the run that trained the starting model, and the run that is the source of the tasks."""
    kind, given, source = SETTINGS[order.command], order.given, order.source
    run, defaults = run_among(source), kind.implied_by(given)
    if run is not None and run.record["kind"] == "train":
        defaults["model"] = run.record["settings"]["model"]
    names_replies = given.keys() & {"method", "teacher", "base_url", "prompt_column"}
    if order.command == "distill" and not (run or names_replies) and is_plain_text(source):
        defaults["method"] = "text"
    parent = parent_of(validate(kind, defaults | given).model)
    if source is None:
        run = parent
        if parent is None and order.command != "train":
            wanted = "pairs" if order.command == "prefer" else "demonstrations, plain text"
            raise InputError(f"Give {wanted} or a run to learn from.")
        defaults |= builtin.SETTINGS if parent is None else {}
    if (earlier := run or parent) is not None:
        defaults |= earlier.settings_for(_paths(source, run))
        defaults |= handed_on(earlier.record["settings"], given)
        if defaults["system"] and "system" not in given:
            progress.note(
                f"The system prompt is that of {earlier.folder.path}. --system sets another."
            )
    settings = validate(kind, defaults | given)
    source_run = earlier.folder if earlier else None
    approve_settings(source_run, settings, given)
    approve_checkers(source_run, order.specs)
    for name in settings.unused():
        progress.warn(f"{flag(name)} has no effect here, since nothing is sampled to learn from.")
    return settings, parent, run


def _paths(source: Source | None, run: Earlier | None) -> list[str]:
    return run.paths if run else list(map(as_name, source_names(source)))


def _describe(source: Source | None, tasks: list[Task]) -> dict[str, Any]:
    return {"files": source_names(source), "digest": dataset.digest(tasks)}
