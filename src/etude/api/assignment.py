"""Settles what a run trains on, with which settings and where: anew, or from its folder."""

from dataclasses import dataclass, replace
from typing import Any

from etude.api import preparation
from etude.api.audit import quick_audit
from etude.api.preparation import Material
from etude.api.settings import TrainSettings, flag, validate
from etude.checkers.specs import BUILT_IN, Spec, parse_specs
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.store.database import survives_storage
from etude.store.run import RunFolder, new_folder, newest_run
from etude.tasks import builtin
from etude.tasks.sources import Source, short_name, source_names

MAY_CHANGE_ON_RESUME = (
    "steps",
    "save_every",
    "keep_checkpoints",
    "checker_timeout",
    "track",
    "lr",
    "batch_tokens",
    "memory",
)


@dataclass(frozen=True)
class Assignment:
    """A run that is about to start or to go on."""

    folder: RunFolder
    settings: TrainSettings
    specs: list[Spec]
    material: Material
    record: dict[str, Any]
    """What `run.json` holds, or the part of it that is known before the model is loaded."""
    resumed: bool


def start(
    folder: RunFolder | None,
    source: Source | None,
    test_source: Source | None,
    specs: list[Spec],
    given: dict[str, Any],
    progress: Progress,
) -> Assignment:
    settings = validate(TrainSettings, (builtin.SETTINGS if source is None else {}) | given)
    folder = folder or new_folder(builtin.NAME if source is None else short_name(source))
    folder.require_free()
    reading = settings.reading(specs)
    if source is None:
        tasks = preparation.builtin_tasks(settings.split_seed, progress)
    else:
        tasks = preparation.read_tasks(source, reading, progress)
    test = None
    if test_source is not None:
        test = preparation.read_tasks(test_source, replace(reading, usual_split="test"), progress)
    specs = preparation.settle_checker(specs, tasks + (test or []), progress)
    material = preparation.prepare(tasks, test, specs, settings, progress)
    warnings = quick_audit(material.train, specs, settings, progress) if settings.audit else []
    record = {
        "kind": "train",
        "audit": warnings,
        "fields_stored": survives_storage(tasks + (test or [])),
        "checker": list(map(str, specs)),
        "read_for": reading.checkers,
        "system": material.system,
        "labels": material.labels,
        "reference_is_reply": material.reference_is_reply,
        "tasks": _describe(source, tasks),
        "test": None if test is None else _describe(test_source, test),
    }
    return Assignment(folder, settings, specs, material, record, resumed=False)


def _describe(source: Source | None, tasks: list[Task]) -> dict[str, Any]:
    return {"files": source_names(source), "digest": preparation.digest(tasks)}


def resume(
    folder: RunFolder | None,
    source: Source | None,
    test_source: Source | None,
    specs: list[Spec],
    given: dict[str, Any],
    progress: Progress,
) -> Assignment:
    """The run's own settings and tasks apply. Whatever is given again must agree with them."""
    folder = folder or newest_run("train")
    record = folder.read()
    if record.get("kind") != "train":
        raise InputError(f"{folder.path} is not a training run.")
    recorded = validate(TrainSettings, record["settings"])
    settings = validate(TrainSettings, record["settings"] | given)

    def refuse(what: str) -> InputError:
        return InputError(
            f"Cannot resume {folder.path} with {what}. Leave it out, or start a new run."
        )

    for name in given:
        old, new = getattr(recorded, name), getattr(settings, name)
        if name not in MAY_CHANGE_ON_RESUME and new != old:
            raise refuse(f"{flag(name)} {new}: the run has {old}")
    if specs and list(map(str, specs)) != record["checker"]:
        raise refuse(f"another checker: the run has {', '.join(record['checker'])}")
    if settings.steps < (done := max(folder.checkpoints(), default=0)):
        raise refuse(f"--steps {settings.steps}: it has done {done}")

    reading = replace(settings.reading([]), checkers=tuple(record["read_for"]))
    fields = {}  # Given again, they may hold objects that the store could only keep as text.
    for name, again, split in (("tasks", source, "train"), ("test", test_source, "test")):
        if again is not None:
            tasks = preparation.read_tasks(again, replace(reading, usual_split=split), Progress())
            if preparation.digest(tasks) != (record[name] or {}).get("digest"):
                raise refuse("other tasks" if name == "tasks" else "another --test")
            fields[name] = {task.id: task.fields for task in tasks}

    lacking = [name for name in ("tasks", "test") if record[name] and name not in fields]
    if lacking and not record["fields_stored"] and not set(record["checker"]) <= BUILT_IN.keys():
        raise InputError(
            f"The rows of {folder.path} hold values, such as dates, that are stored only as text. "
            "Give the tasks (and --test) again, so that your checker gets them as before."
        )

    def stored(split: str) -> list[Task]:
        fresh = fields.get("test" if split == "test" and record["test"] else "tasks", {})
        with folder.database() as database:
            return [replace(t, fields=fresh.get(t.id, t.fields)) for t in database.tasks(split)]

    prompting = record["system"], record["labels"], record["reference_is_reply"]
    material = Material(stored("train"), stored("validation"), stored("test"), *prompting)
    progress.note(f"Resuming {folder.path} after step {done} of {settings.steps}.")
    specs = specs or parse_specs(record["checker"])
    return Assignment(folder, settings, specs, material, record, resumed=True)
