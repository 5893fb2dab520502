"""Settles what a new run learns from, with which settings and where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etude.api import preparation
from etude.api.audit import quick_audit
from etude.api.learning import offers
from etude.api.learning.ancestry import Earlier, parent_of, past_of, run_among
from etude.api.learning.settings import SETTINGS, DistillSettings, LearnSettings, TrainSettings
from etude.api.preparation import Material
from etude.api.settings import flag, validate
from etude.checkers.specs import Spec, parse_specs
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.store.database import survives_storage
from etude.store.run import RunFolder, new_folder
from etude.tasks import builtin
from etude.tasks.columns import NAMES, key
from etude.tasks.given import given_of
from etude.tasks.passages import is_plain_text
from etude.tasks.sources import Source, short_name, source_names


@dataclass(frozen=True)
class Order:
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
class Assignment:
    """A run that is about to start or to go on."""

    folder: RunFolder
    settings: LearnSettings
    specs: list[Spec]
    material: Material
    record: dict[str, Any]
    """What `run.json` holds, or the part of it that is known before the model is loaded."""
    factory: Callable[..., Any] | None
    resumed: bool


def start(order: Order, progress: Progress) -> Assignment:
    settings, parent, run = _settle_settings(order, progress)
    is_builtin = order.source is None and run is None
    name = builtin.NAME if is_builtin else short_name(run.folder.path if run else order.source)
    folder = order.folder or new_folder(name)
    folder.require_free()

    reading, test = settings.reading(order.specs), None
    if run is not None:
        tasks = offers.from_run(run, settings)
    elif order.source is not None:
        tasks = offers.read(order.source, settings, reading, progress)
    else:
        tasks = preparation.builtin_tasks(settings.split_seed, progress)
    if order.test_source is not None:
        as_test = replace(reading, usual_split="test")
        test = offers.read(order.test_source, settings, as_test, progress)
    record: dict[str, Any] = {
        "kind": "train",
        "command": order.command,
        "audit": [],
        "fields_stored": survives_storage(tasks + (test or [])),
        "read_for": reading.checkers,
        "tasks": _describe(order.source, tasks),
        "test": None if test is None else _describe(order.test_source, test),
    }

    lead = run or (parent if parent and parent.shares_tasks(tasks + (test or [])) else None)
    past, specs = past_of(parent, lead), order.specs
    if lead is not None:
        settings, specs = _follow(lead, settings, specs, progress)
    if settings.method == "text":
        parts = preparation.split(
            tasks, test, settings.holdout, 0, settings.split_seed, past, progress
        )
        material, specs = Material(*parts, settings.system, [], False, past.seen), [Spec("exact")]
        record["measure"] = "likelihood"
    else:
        has_teacher = isinstance(settings, DistillSettings) and settings.has_teacher
        is_given = order.command != "train" and not has_teacher
        if is_given:  # At once, since all that follows would fail less clearly without them.
            offers.require_replies(tasks, settings, from_attempts=run is not None)
        chosen = _settle_checker(order, settings, specs, tasks, test, progress)
        settings, specs, tasks, test, record["measure"] = chosen
        material = preparation.prepare(tasks, test, specs, settings, past, progress)
        if settings.audit and not is_given:
            record["audit"] = quick_audit(material.train, specs, settings, progress)
        if isinstance(settings, DistillSettings) and has_teacher:
            taught = offers.from_teacher(material.train, specs, settings, folder, progress)
            material = replace(material, train=taught)
        if order.command != "train":
            from_attempts = has_teacher or run is not None
            kept = offers.with_replies(material.train, settings, from_attempts, progress)
            material = replace(material, train=kept)
        # A model that was taught to show its working must not be taught bare answers later.
        if _shows_working(material.train) or (
            lead and lead.record.get("reference_is_reply") is False
        ):
            material = replace(material, reference_is_reply=False)
    record |= {
        "checker": list(map(str, specs)),
        "system": material.system,
        "labels": material.labels,
        "reference_is_reply": material.reference_is_reply,
        "follows": lead is not None and parent is not None,
    }
    return Assignment(folder, settings, specs, material, record, order.factory, resumed=False)


def _settle_settings(
    order: Order, progress: Progress
) -> tuple[LearnSettings, Earlier | None, Earlier | None]:
    """With the run that trained the starting model, and the run that is the source of the tasks."""
    kind, given, source = SETTINGS[order.command], order.given, order.source
    run, defaults = run_among(source), {}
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
        defaults |= earlier.settings_for(source)
        if defaults["system"] and "system" not in given:
            progress.note(
                f"The system prompt is that of {earlier.folder.path}. --system sets another."
            )
    settings = validate(kind, defaults | given)
    for name in settings.unused():
        progress.warn(f"{flag(name)} has no effect here, since nothing is sampled to learn from.")
    return settings, parent, run


def _follow(
    lead: Earlier, settings: LearnSettings, specs: list[Spec], progress: Progress
) -> tuple[LearnSettings, list[Spec]]:
    """For tasks that an earlier run had too."""
    limit = lead.record["settings"]["max_tokens"]
    if settings.max_tokens is None:
        settings = settings.model_copy(update={"max_tokens": max(limit, settings.min_tokens)})
    elif settings.max_tokens < limit and isinstance(settings, TrainSettings):
        progress.warn(
            f"--max-tokens is below the {limit:,} of {lead.folder.path}. Replies that are cut off "
            "score nothing, which can undo what was learned there."
        )
    taken = (
        "split and checker" if not specs and lead.record.get("measure") != "ranking" else "split"
    )
    if lead.record["kind"] == "train":
        progress.note(f"The {taken} of {lead.folder.path} will be kept.")
    return settings, specs if taken == "split" else parse_specs(lead.record["checker"])


def _settle_checker(
    order: Order,
    settings: LearnSettings,
    specs: list[Spec],
    tasks: list[Task],
    test: list[Task] | None,
    progress: Progress,
) -> tuple[LearnSettings, list[Spec], list[Task], list[Task] | None, str]:
    """Rows with no answer take their given reply for one. The last value says how the model is
    measured: by its `answers`, or by its `ranking` of the held-out pairs."""

    def has_answers(rows: Sequence[Task]) -> bool:
        return any(t.answers and not _is_chosen(t, order.command) for t in rows)

    def answered(rows: list[Task]) -> list[Task]:
        place = 0 if order.command == "prefer" else -1
        usable = (t for t in rows if given_of(t) or t.answers or specs or order.command == "train")
        return [
            replace(t, answers=(given_of(t)[0][place],)) if given_of(t) and not t.answers else t
            for t in usable
        ]

    checked_on_test = (
        has_answers(test or []) and not has_answers(tasks) and order.command != "train"
    )
    ranks = order.command == "prefer" and not (specs or has_answers(tasks + (test or [])))
    if any(map(given_of, tasks)):
        tasks, test = answered(tasks), test and answered(test)
    if ranks:
        settings = settings.model_copy(update={"list_labels": False})
        pairs = (
            [task for task in tasks if given_of(task)],
            test and [t for t in test if given_of(t)],
        )
        return settings, [Spec("exact")], *pairs, "ranking"
    changes: dict[str, Any] = {"validation": 0} if checked_on_test else {}
    if order.command == "distill" and _shows_working(tasks):
        changes["list_labels"] = False
    checked = (test or []) + ([] if checked_on_test else tasks)
    specs = preparation.settle_checker(specs, checked, progress)
    return settings.model_copy(update=changes), specs, tasks, test, "answers"


def _is_chosen(task: Task, command: str) -> bool:
    """Whether its answer is only the last turn of the chosen chat, which its prompt came from."""
    columns = {key(name) for name in task.fields}
    return command == "prefer" and not any(
        columns & set(t) for t in NAMES["answer"] + NAMES["prompt"]
    )


def _shows_working(tasks: Sequence[Task]) -> bool:
    """Whether most of the given replies are much more than their task's answer."""
    longer = [len(g[-1]) > 2 * len(t.answer or g[-1]) + 20 for t in tasks for g in given_of(t)]
    return sum(longer) > len(longer) / 2


def _describe(source: Source | None, tasks: list[Task]) -> dict[str, Any]:
    return {"files": source_names(source), "digest": preparation.digest(tasks)}
