"""Settles a run that goes on, from its folder."""

from dataclasses import replace

from etude.api import preparation
from etude.api.learning import offers
from etude.api.learning.ancestry import run_among
from etude.api.learning.assignment import Assignment, Order
from etude.api.learning.settings import SETTINGS
from etude.api.preparation import Material
from etude.api.settings import HARMLESS, flag, validate
from etude.checkers.specs import is_users, parse_specs
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.store.run import RunFolder, newest_run

MAY_CHANGE = (
    *HARMLESS,
    *("steps", "epochs", "token_budget", "lr"),
    *("save_every", "keep_checkpoints", "checkpoint_folder", "track", "shard", "vllm_url"),
)


def refusal(folder: RunFolder, what: str) -> InputError:
    return InputError(f"Cannot resume {folder.path} with {what}. Leave it out, or start a new run.")


def resume(order: Order, progress: Progress) -> Assignment:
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

    reading = replace(settings.reading([]), checkers=tuple(record["read_for"]))
    fields = {}  # Given again, they may hold objects that the store could only keep as text.
    for name, again, split in (
        ("tasks", order.source, "train"),
        ("test", order.test_source, "test"),
    ):
        if again is not None:
            if (run := run_among(again)) is not None:
                tasks = offers.from_run(run, settings)
            else:
                tasks = offers.read(
                    again, settings, replace(reading, usual_split=split), Progress()
                )
            if preparation.digest(tasks) != (record[name] or {}).get("digest"):
                raise refusal(folder, "other tasks" if name == "tasks" else "another --test")
            fields[name] = {task.id: task.fields for task in tasks}

    lacking = [name for name in ("tasks", "test") if record[name] and name not in fields]
    specs = order.specs or parse_specs(record["checker"])
    if lacking and not record["fields_stored"] and any(is_users(s.name) for s in specs):
        raise InputError(
            f"The rows of {folder.path} hold values, such as dates, that are stored only as text. "
            "Give the tasks (and --test) again, so that your checker gets them as before."
        )

    def stored(split: str) -> list[Task]:
        fresh = fields.get("test" if split == "test" and record["test"] else "tasks", {})
        with folder.database() as database:
            tasks = database.tasks(split)
        return [replace(t, fields={**t.fields, **fresh.get(t.id, {})}) for t in tasks]

    prompting = record["system"], record["labels"], record["reference_is_reply"]
    material = Material(stored("train"), stored("validation"), stored("test"), *prompting)
    progress.note(f"Resuming {folder.path} after step {max(folder.checkpoints(), default=0)}.")
    return Assignment(folder, settings, specs, material, record, order.factory, resumed=True)
