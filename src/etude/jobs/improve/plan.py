"""Settles what is to be improved, on which tasks and where: anew, or from its folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Generic, TypeVar

from etude.checkers.abstaining import stating
from etude.checkers.specs import Given, Spec, parse_specs
from etude.config.common import flag, validate
from etude.config.improve import LEARNING_CALLS, EvolveSettings, FrozenSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.jobs import dataset
from etude.jobs.evaluate.plan import MAY_CHANGE, PASSED, has_learned, labels_and_system, specs_with
from etude.jobs.improve.splits import split
from etude.runs import tool_files
from etude.runs.approval import approve_new_run, approve_resume
from etude.runs.origin import Origin, settled
from etude.runs.stored_columns import Readers
from etude.store.database import survives_storage
from etude.store.run import LINEAGE, RunFolder, new_folder, newest_run
from etude.strategies.table import replies_in, require_support
from etude.tasks import extras, recorded
from etude.tasks.loading import Reading
from etude.tasks.prompting import label_instruction
from etude.tasks.sources import Source, short_name, source_names
from etude.tasks.splitting import keys_of

S = TypeVar("S", bound=FrozenSettings)
SPLITS, HELD_OUT = ("train", "validation", "test"), "given-test"
"""The store's `test` has the run's last system prompt, and `given-test` none."""


@dataclass(frozen=True)
class ImproveJob(Generic[S]):
    """Its tasks have no system prompt. The record's `start` is the one to begin with, and its
    `fixed` is what follows any prompt."""

    folder: RunFolder
    settings: S
    specs: list[Spec]
    tasks: dict[str, list[Task]]
    record: dict[str, Any]

    @property
    def is_judged(self) -> bool:
        return bool(self.record["measure"] == "preference")

    def as_system(self, text: str | None) -> str | None:
        whole = "\n\n".join(filter(None, [text, self.record["fixed"]]))
        return stating(whole, self.settings.confidence)


def attempt_cost(settings: FrozenSettings, specs: Sequence[Spec]) -> int:
    judges = sum(spec.name.partition(":")[0] == "judge" for spec in specs)
    return settings.samples * (replies_in(settings.strategy, settings.turns) + judges)


def measuring_cost(settings: FrozenSettings, specs: Sequence[Spec]) -> int:
    """With no checker, a judge rules on the pair twice."""
    return 2 * (attempt_cost(settings, specs) + settings.samples * (not specs))


def budget_of(settings: FrozenSettings, specs: Sequence[Spec], held_out: int) -> int:
    return settings.budget or held_out * measuring_cost(settings, specs) + LEARNING_CALLS


def _with_budget(job: ImproveJob[S], before: int) -> ImproveJob[S]:
    """A search is replayed, and then goes further. Measuring its earlier result is spent."""
    settings, size = job.settings, len(job.tasks["test"])
    sunk = size * (measuring_cost(settings, job.specs) - attempt_cost(settings, job.specs))
    sunk *= job.folder.result() is not None
    if (now := budget_of(settings, job.specs, size)) == before:
        return job
    if now <= before + sunk:
        raise InputError(f"To go further, give a --budget above {before + sunk:,}.")
    if settings.time_column and (job.folder.path / LINEAGE).exists():
        raise InputError("In time order, the budget decides where to begin. Choose another --out.")
    return replace(job, record=job.record | {"sunk": job.record.get("sunk", 0) + sunk})


def settle(
    kind: type[S],
    source: Source | None,
    test: Source | None,
    checker: Given | None,
    out: str | PathLike[str] | None,
    resume: bool,
    settings: dict[str, Any],
    progress: Progress,
) -> ImproveJob[S]:
    """A folder that holds the same job goes on, with or without `resume`."""
    given = {name: value for name, value in settings.items() if value is not None}
    folder, specs = None if out is None else RunFolder(out), parse_specs(checker)
    if resume or (folder is not None and folder.exists):
        return _resume(
            kind, folder or newest_run(kind.command), source, test, specs, given, progress
        )
    asked = validate(kind, given)
    options, origin = settled(kind, given, temperature=float(asked.samples > 1))
    require_support(options.strategy, options.kind)
    folder = folder or new_folder(f"{kind.command}-{short_name(source) if source else 'text'}")
    folder.require_free()
    specs = specs_with(specs, options, origin, progress)
    reading = options.reading(specs)
    if origin is not None:
        reading = recorded.as_trained(reading, origin.record)
    record: dict[str, Any] = {"kind": "eval", "command": kind.command, "warnings": []}
    record |= {"asked": options.model_dump(mode="json") | {"model": asked.model or options.model}}
    record |= {"read_for": reading.checkers, tool_files.KEY: tool_files.tool_digests(options)}
    tasks, held_out = _read(source, test, reading, record, progress)
    record["reading"] = recorded.describe(reading, tasks)
    extras.require_tools(tasks + (held_out or []), has_tools=bool(options.kind))
    if not tasks and not (isinstance(options, EvolveSettings) and options.goal and test is None):
        raise InputError(
            "Give a file of tasks" + (", or a --goal." if kind is EvolveSettings else ".")
        )

    dataset.require_times(tasks + (held_out or []), options)
    is_judged = kind is EvolveSettings and not (specs or any(t.answers for t in tasks))
    if isinstance(options, EvolveSettings):
        options = _with_method(options, is_judged, bool(tasks))
    specs = [] if is_judged else dataset.settle_checker(specs, tasks + (held_out or []), progress)
    labels, system = (
        labels_and_system(tasks, specs, options, origin, progress)
        if specs
        else ([], options.system)
    )
    listed = (
        label_instruction(labels) if labels and label_instruction(labels) in (system or "") else ""
    )
    own = options.fixed if isinstance(options, EvolveSettings) else None
    fixed = "\n\n".join(filter(None, [own, listed]))
    if origin is not None and "system" not in given and own is None:
        fixed = origin.record.get("fixed") or fixed
    start = (stating(system, None) or "").replace(fixed, "").replace(listed, "").strip()
    record |= {"checker": list(map(str, specs)), "labels": labels, "start": start, "fixed": fixed}
    record["measure"] = "preference" if is_judged else "answers"

    readers = Readers.of(specs, options)
    record |= readers.facts(tasks + (held_out or []), [source, test])
    tasks, held_out = readers.narrowed(tasks), held_out and readers.narrowed(held_out)
    record["fields_stored"] = survives_storage(tasks + (held_out or []))
    parts = {name: list[Task]() for name in SPLITS}
    if tasks:
        seen, reserved = _past(origin)
        cost = measuring_cost(options, specs)
        made = split(tasks, held_out, seen, reserved, options, cost, progress)
        parts = {"train": made.train, "validation": made.validation, "test": made.test}
        parts["seen"] = keys_of(seen, options.time_column)
        parts["reserved"] = keys_of(reserved, options.time_column)
        record |= made.facts()
    approve_new_run(options, record)
    job = ImproveJob(folder, options, specs, parts, record)
    return replace(job, record=record | {"system": job.as_system(start)})


def _past(origin: Origin | None) -> tuple[list[Task], list[Task]]:
    """What the run in --model has learned from, and what it held out."""
    if origin is None:
        return [], []
    return origin.seen(), origin.tasks("test", "reserved") if has_learned(origin) else []


def _with_method(options: Any, is_judged: bool, has_tasks: bool) -> Any:
    method = options.method or ("genetic" if is_judged else "rewrite")
    if method != "genetic" and not has_tasks:
        raise InputError("With no tasks, the --method must be genetic.")
    if method == "rewrite" and is_judged:
        raise InputError("rewrite learns from outcomes, so it needs answers or a --checker.")
    if options.criteria and not is_judged:
        raise InputError("--criteria is for tasks that have no answers and no checker.")
    return options.model_copy(update={"method": method})


def _read(
    source: Source | None,
    test: Source | None,
    reading: Reading,
    record: dict[str, Any],
    progress: Progress,
) -> tuple[list[Task], list[Task] | None]:
    """Describes them in `record`."""
    tasks = [] if source is None else dataset.read_tasks(source, reading, progress)
    as_test = replace(reading, usual_split="test")
    held_out = None if test is None else dataset.read_tasks(test, as_test, progress)
    record["tasks"] = {"files": source_names(source), "digest": dataset.digest(tasks)}
    record["test"] = held_out and {
        "files": source_names(test),
        "digest": dataset.digest(held_out),
    }
    return tasks, held_out


def _resume(
    kind: type[S],
    folder: RunFolder,
    source: Source | None,
    test: Source | None,
    specs: list[Spec],
    given: dict[str, Any],
    progress: Progress,
) -> ImproveJob[S]:
    def refuse(what: str) -> InputError:
        return InputError(f"{folder.path} already holds {what}. Choose another --out.")

    if (record := folder.read()).get("command") != kind.command:
        raise refuse(f"a run that is not from etude {kind.command}")
    free = {*MAY_CHANGE, "budget", "writer_key_env"}
    new, old = (validate(kind, record["settings"] | more) for more in (given, {}))
    for name in given.keys() - free:
        if getattr(new, name) not in (record["asked"].get(name), getattr(old, name)):
            raise refuse(f"a run with another {flag(name)} ({record['asked'].get(name)})")
    if specs and list(map(str, specs)) != record["checker"]:
        raise refuse(f"a run with another checker ({', '.join(record['checker'])})")
    changed = {name: given[name] for name in (*free, *PASSED) if name in given}
    options, again = validate(kind, record["settings"] | changed), dict[str, Any]()
    specs = approve_resume(folder, options, given, specs)
    tool_files.require_same_tools(folder.path, record, options)
    reading = replace(options.reading([]), checkers=tuple(record["read_for"]))
    tasks, held_out = _read(source, test, recorded.as_before(reading, record), again, Progress())
    for name, found in (("tasks", tasks), ("test", held_out)):
        if found and again[name]["digest"] != (record[name] or {}).get("digest"):
            raise refuse("a run on other tasks")
    parts, readers = {}, Readers.of(specs, options)
    with folder.database() as database:
        for name in SPLITS:
            fields = {
                t.id: t.fields
                for t in (held_out or [] if name == "test" and record["test"] else tasks)
            }
            stored = database.tasks(HELD_OUT if name == "test" else name)
            if fields:
                parts[name] = [replace(t, fields=fields.get(t.id, t.fields)) for t in stored]
            else:
                parts[name] = readers.restored(stored, record, progress)
    progress.note(f"Going on with {folder.path}. What is done is not asked for again.")
    job = ImproveJob(folder, options, specs, parts, record)
    return _with_budget(job, budget_of(old, job.specs, len(parts["test"])))
