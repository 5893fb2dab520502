"""Settles what an evaluation asks, of which model and where: anew, or from its folder."""

from dataclasses import dataclass, replace
from typing import Any

from etude.checkers.abstaining import stating
from etude.checkers.specs import Spec
from etude.config.common import HARMLESS, EvalSettings, flag, validate
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.jobs import dataset
from etude.runs import tool_files
from etude.runs.approval import approve_checkers, approve_new_run, approve_resume
from etude.runs.origin import Origin, settled
from etude.runs.prompts import shared_prompt
from etude.runs.stored_columns import Readers
from etude.store.database import survives_storage
from etude.store.run import NO_TASKS, RunFolder, new_folder, newest_run
from etude.strategies.table import require_support
from etude.tasks import extras, prompting, recorded, splitting
from etude.tasks.partition import relation_facts
from etude.tasks.sources import Source, short_name, source_names
from etude.tasks.splitting import Clusters

MAY_CHANGE = (*HARMLESS, "token_cap", "concurrency", "request_timeout", "api_key_env")
PASSED = ("tools", "environment", "scorer")
"""These may be objects, which the folder holds only by name."""
ENOUGH_TO_TELL = 2000
"""Tasks of a file that are looked at for near copies, if fewer are asked."""


@dataclass(frozen=True)
class EvalJob:
    """An evaluation that is about to start or to go on. `tasks` are in a seeded random order, so
    that one which stops early has still done a fair sample."""

    folder: RunFolder
    settings: EvalSettings
    specs: list[Spec]
    tasks: list[Task]
    record: dict[str, Any]

    @property
    def resumed(self) -> bool:
        return "settings" in self.record


def settle(
    source: Source | None,
    folder: RunFolder | None,
    specs: list[Spec],
    given: dict[str, Any],
    progress: Progress,
    *,
    resume: bool,
) -> EvalJob:
    """A folder that holds the same evaluation goes on, with or without `resume`."""
    if resume or (folder is not None and folder.exists):
        return _resume(source, folder or newest_run("eval"), specs, given, progress)
    asked = validate(EvalSettings, given)
    settings, trained = settled(EvalSettings, given, temperature=float(asked.samples > 1))
    if trained is not None:
        progress.note(
            "The system prompt, prompt template and token limit are the run's, unless given."
        )
    require_support(settings.strategy, settings.kind)
    folder = folder or new_folder(f"eval-{short_name(source)}")
    folder.require_free()
    specs = specs_with(specs, settings, trained, progress)
    reading = replace(settings.reading(specs), usual_split="test")
    if trained is not None:
        reading = recorded.as_trained(reading, trained.record)
    record: dict[str, Any] = {"kind": "eval", "read_for": reading.checkers}

    if source is None and trained is not None and not specs:
        raise InputError(
            f"{trained.folder.path} had no checker. Give a file of tasks, or a --checker."
        )
    stored_by = trained.record if trained is not None and source is None else None
    if source is None:
        tasks = _held_out(trained, settings)
    else:
        tasks = dataset.read_tasks(source, reading, progress)
        extras.require_tools(tasks, has_tools=bool(settings.kind))
    if stored_by is None:
        record["reading"] = recorded.describe(reading, tasks)
    else:
        record["reading"] = stored_by.get("reading", recorded.EARLIEST)
        tasks = Readers.of(specs, settings).restored(tasks, stored_by, progress)
    record["tasks"] = {"files": source_names(source), "digest": dataset.digest(tasks)}
    specs = dataset.settle_checker(specs, tasks, progress)
    dataset.require_times(tasks, settings)
    labels, system = labels_and_system(tasks, specs, settings, trained, progress)
    if settings.confidence is not None:
        system = stating(system, settings.confidence)
    record |= {"checker": list(map(str, specs)), "system": system, "labels": labels}
    if trained is not None and source is None:
        tasks = prompting.without_system(tasks, trained.record["system"])
    is_ready = source is None or (isinstance(source, list) and isinstance(source[0], Task))
    record["shares_prompt"] = bool(trained and has_learned(trained) and not is_ready)
    tasks, facts = _chosen(tasks, settings, trained, record)
    readers = Readers.of(specs, settings)
    record |= facts | readers.facts(tasks, [source], stored_by)
    tasks = readers.narrowed(tasks)
    record["fields_stored"] = survives_storage(tasks) and readers.finds_whole(stored_by)
    record[tool_files.KEY] = tool_files.tool_digests(settings)
    record["asked"] = settings.model_dump(mode="json") | {"model": asked.model or settings.model}
    approve_new_run(settings, record)
    return EvalJob(folder, settings, specs, tasks, record)


def specs_with(
    specs: list[Spec], settings: EvalSettings, origin: Origin | None, progress: Progress
) -> list[Spec]:
    """The given checkers, or else the run's, or an environment's own."""
    is_new_environment = settings.environment and not (
        origin and origin.record["settings"].get("environment")
    )
    if origin is not None and origin.checker and not (specs or is_new_environment):
        specs = approve_checkers(origin.folder, [], origin.checker)
        shown = ", ".join(map(str, specs))
        progress.note(f"Checker: {shown}, as in the run. --checker sets another.")
    else:
        approve_checkers(origin.folder if origin else None, specs)
    return dataset.for_environment(specs, settings)


def labels_and_system(
    tasks: list[Task],
    specs: list[Spec],
    settings: EvalSettings,
    origin: Origin | None,
    progress: Progress,
) -> tuple[list[str], str | None]:
    if origin is not None and not origin.is_text:
        return origin.record["labels"], settings.system
    kind = dataset.kind_of_reply(tasks, specs, settings.conditions(), progress)
    labels = dataset.labels_for(tasks, kind, specs)
    return labels, dataset.system_prompt(tasks, labels, settings, progress)


def _held_out(trained: Origin | None, settings: EvalSettings) -> list[Task]:
    is_usable = trained and not trained.is_text and settings.system == trained.record["system"]
    if trained and is_usable and (tasks := trained.tasks("test")):
        return tasks
    raise InputError(
        "Give a file of tasks. Only a run's own held-out tasks, under its own system prompt, "
        "can be evaluated without one."
    )


def has_learned(origin: Origin) -> bool:
    """Whether it learned from tasks, in its weights or otherwise, and did not only ask them."""
    return origin.is_trained or "command" in origin.record


def _chosen(
    tasks: list[Task], settings: EvalSettings, origin: Origin | None, record: dict[str, Any]
) -> tuple[list[Task], dict[str, Any]]:
    """The tasks to ask, as they are asked, and for the record how they bear on what the run in
    --model learned from."""
    tasks = splitting.shuffled(tasks, settings.split_seed)
    if origin is not None and record.get("shares_prompt"):
        tasks = list(map(shared_prompt(origin, record["system"]).apply, tasks))
    else:
        tasks = prompting.with_system(tasks, record["system"])
    seen = origin.seen() if origin else []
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
    facts = {"warnings": warnings, "left_out_trained": left_out}
    if seen or len(asked) < len(tasks):  # A few tasks cannot show whether a file is templated.
        clusters = Clusters(asked, tasks[:ENOUGH_TO_TELL], seen, time_column=settings.time_column)
        facts |= relation_facts(clusters, asked, seen)
    return asked, facts


def _resume(
    source: Source | None,
    folder: RunFolder,
    specs: list[Spec],
    given: dict[str, Any],
    progress: Progress,
) -> EvalJob:
    def refuse(what: str) -> InputError:
        return InputError(f"{folder.path} already holds {what}. Choose another --out.")

    record = folder.read()
    if record.get("kind") != "eval" or record.keys() & {"command", "probe"}:
        raise refuse("a run that is no evaluation")
    if record["tasks"] == NO_TASKS:
        raise refuse("the feedback of a server, and no evaluation")
    # Before that setting existed, every task was asked.
    record["settings"].setdefault("keep_trained", True)
    settings = validate(EvalSettings, record["settings"] | given)
    old = validate(EvalSettings, record["settings"])
    grows = {"samples"} if old.temperature and settings.samples > old.samples else set()
    if source is not None and old.limit and (settings.limit or 0) > old.limit:
        grows.add("limit")
    for name in given.keys() - MAY_CHANGE - grows:
        if getattr(settings, name) not in (record["asked"].get(name), getattr(old, name)):
            raise refuse(f"an evaluation with another {flag(name)} ({record['asked'].get(name)})")
    changed = {name: given[name] for name in (*MAY_CHANGE, *grows, *PASSED) if name in given}
    settings = validate(EvalSettings, record["settings"] | changed)
    if specs and list(map(str, specs)) != record["checker"]:
        raise refuse(f"an evaluation with another checker ({', '.join(record['checker'])})")
    specs = approve_resume(folder, settings, given, specs)
    tool_files.require_same_tools(folder.path, record, settings)
    fields = {}
    if source is not None:
        reading = replace(
            settings.reading([]), checkers=tuple(record["read_for"]), usual_split="test"
        )
        again = dataset.read_tasks(source, recorded.as_before(reading, record), Progress())
        if dataset.digest(again) != record["tasks"]["digest"]:
            raise refuse("an evaluation of other tasks")
        fields = {task.id: task.fields for task in again}
    with folder.database() as database:
        tasks = [replace(t, fields=fields.get(t.id, t.fields)) for t in database.tasks("test")]
    readers = Readers.of(specs, settings)
    if source is None:
        tasks = readers.restored(tasks, record, progress)
    if "limit" in grows:  # A larger sample begins with the smaller one.
        tasks, facts = _chosen(again, settings, Origin.of(record["asked"]["model"]), record)
        tasks = readers.narrowed(tasks)
        record |= facts
    progress.note(f"Going on with {folder.path}. What is done is not asked for again.")
    return EvalJob(folder, settings, specs, tasks, record)
