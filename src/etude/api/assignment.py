"""Settles what a run trains on, with which settings and where: anew, or from its folder."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from etude.api import preparation
from etude.api.preparation import Material
from etude.api.settings import TrainSettings, flag, validate
from etude.checkers.specs import Spec, parse_specs
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.store.run import RECORD, RunFolder
from etude.tasks import builtin
from etude.tasks.loading import Source, source_files

RUNS = Path("runs")
MAY_CHANGE_ON_RESUME = ("steps", "save_every", "keep_checkpoints", "checker_timeout")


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
    folder = folder or _new_folder(source)
    folder.require_free()
    reading = settings.reading(specs)
    if source is None:
        tasks = preparation.builtin_tasks(settings.seed, progress)
    else:
        tasks = preparation.read_tasks(source, reading, progress)
    test = None if test_source is None else preparation.read_tasks(test_source, reading, progress)
    specs = preparation.settle_checker(specs, tasks + (test or []), progress)
    material = preparation.prepare(tasks, test, specs, settings, progress)
    record = {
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
    files = [] if source is None else [str(path) for path in source_files(source)]
    return {"files": files, "digest": preparation.digest(tasks)}


def _new_folder(source: Source | None) -> RunFolder:
    files = [] if source is None else source_files(source)
    name = files[0].name.partition(".")[0] if files else builtin.NAME if source is None else "run"
    paths = (RUNS / f"{name}-{number}" for number in count(1))
    return RunFolder(next(path for path in paths if not path.exists()))


def resume(
    folder: RunFolder | None,
    source: Source | None,
    test_source: Source | None,
    specs: list[Spec],
    given: dict[str, Any],
    progress: Progress,
) -> Assignment:
    """The run's own settings and tasks apply. Whatever is given again must agree with them."""
    if folder is None:
        if not (records := sorted(RUNS.glob(f"*/{RECORD}"), key=lambda path: path.stat().st_mtime)):
            raise InputError(
                f"There is no run under {RUNS}/ to resume. Name its folder with --out."
            )
        folder = RunFolder(records[-1].parent)
    record = folder.read()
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
    for name, again in (("tasks", source), ("test", test_source)):
        if again is not None:
            tasks = preparation.read_tasks(again, reading, Progress())
            if preparation.digest(tasks) != (record[name] or {}).get("digest"):
                raise refuse("other tasks" if name == "tasks" else "another --test")
            fields[name] = {task.id: task.fields for task in tasks}
    database = folder.database()
    try:
        splits = [
            [
                replace(t, fields=fields.get(name, {}).get(t.id, t.fields))
                for t in database.tasks(split)
            ]
            for split, name in (("train", "tasks"), ("test", "test" if record["test"] else "tasks"))
        ]
    finally:
        database.close()
    progress.note(f"Resuming {folder.path} after step {done} of {settings.steps}.")
    material = Material(
        splits[0], splits[1], record["system"], record["labels"], record["reference_is_reply"]
    )
    specs = specs or parse_specs(record["checker"])
    return Assignment(folder, settings, specs, material, record, resumed=True)
