"""Settles a run that goes on, from its folder."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from etude.config.common import HARMLESS, flag, validate
from etude.config.train import SETTINGS
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.jobs import dataset
from etude.jobs.dataset import TaskSplits
from etude.jobs.train import data
from etude.jobs.train.parent import run_among
from etude.jobs.train.plan import TrainJob, TrainRequest
from etude.runs.approval import approve_resume
from etude.runs.stored_columns import Readers
from etude.store.run import RunFolder, newest_run
from etude.tasks.recorded import as_before
from etude.tasks.splitting import shuffled

MAY_CHANGE = (
    *HARMLESS,
    *("steps", "epochs", "token_budget", "lr", "score_truncated"),
    *("save_every", "keep_checkpoints", "checkpoint_folder", "track", "shard", "vllm_url"),
)
STAND_IN_TASKS = 100
"""Training tasks that validate a run which has no others. They show whether its model breaks."""


def refusal(folder: RunFolder, what: str) -> InputError:
    return InputError(f"Cannot resume {folder.path} with {what}. Leave it out, or start a new run.")


def resume(order: TrainRequest, progress: Progress) -> TrainJob:
    """The run's own settings and tasks apply. Whatever is given again must agree with them."""
    folder, kind = order.folder or newest_run(order.command), SETTINGS[order.command]
    record = folder.read()
    if record.get("kind") != "train":
        raise InputError(f"{folder.path} is not a training run.")
    if (command := record.get("command", "train")) != order.command:
        raise InputError(f"{folder.path} was made by etude {command}. Resume it with that.")
    recorded = validate(kind, record["settings"])
    settings = validate(kind, record["settings"] | order.given)
    for name in order.given:
        old, new = getattr(recorded, name), getattr(settings, name)
        if name not in MAY_CHANGE and new != old:
            raise refusal(folder, f"{flag(name)} {new}: the run has {old}")
    if order.specs and list(map(str, order.specs)) != record["checker"]:
        raise refusal(folder, f"another checker: the run has {', '.join(record['checker'])}")

    specs = approve_resume(folder, settings, order.given, order.specs)

    reading = replace(settings.reading([]), checkers=tuple(record["read_for"]))
    reading = as_before(reading, record)
    fields = {}  # Given again, they may hold objects that the store could only keep as text.
    for name, again, split in (
        ("tasks", order.source, "train"),
        ("test", order.test_source, "test"),
    ):
        if again is not None:
            if (run := run_among(again)) is not None:
                tasks = data.from_run(run, settings)
            else:
                tasks = data.read(again, settings, replace(reading, usual_split=split), Progress())
            if dataset.digest(tasks) != (record[name] or {}).get("digest"):
                raise refusal(folder, "other tasks" if name == "tasks" else "another --test")
            fields[name] = {task.id: task.fields for task in tasks}

    readers = Readers.of(specs, settings, order.factory)

    def stored(split: str) -> list[Task]:
        with folder.database() as database:
            tasks = database.tasks(split)
        fresh = fields.get("test" if split == "test" and record["test"] else "tasks")
        if fresh is None:
            return readers.restored(tasks, record, progress)
        return [replace(t, fields={**t.fields, **fresh.get(t.id, {})}) for t in tasks]

    prompting = record["system"], record["labels"], record["reference_is_reply"]
    train, validation, test = stored("train"), stored("validation"), stored("test")
    if test and not validation and _predates_validation(record):
        validation = shuffled(train, settings.split_seed)[:STAND_IN_TASKS]
    splits = TaskSplits(train, validation, test, *prompting)
    progress.note(f"Resuming {folder.path} after step {max(folder.checkpoints(), default=0)}.")
    return TrainJob(folder, settings, specs, splits, record, order.factory, resumed=True)


def _predates_validation(record: Mapping[str, Any]) -> bool:
    """Whether it was stored when small files and plain text got no validation tasks."""
    if "checks_validation" in record:
        return False
    return record["settings"].get("validation") is None or record.get("measure") == "likelihood"
