"""Decides what is to be improved, on which tasks and where: anew, or from its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Generic, TypeVar

from etude.checkers.abstaining import stating
from etude.checkers.code.sql.prompt import paragraph_in
from etude.checkers.specs import Given, Spec, parse_specs
from etude.config.base import validate
from etude.config.improve import EvolveSettings, ImproveSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.jobs import dataset
from etude.jobs.evaluate.plan import labels_and_system, specs_with
from etude.jobs.improve.budget import budget_of, measuring_cost, result_cost
from etude.jobs.improve.splits import split
from etude.policy.images import require_no_images
from etude.runs.answering import for_measuring
from etude.runs.approval import approve_start
from etude.runs.fingerprint import tool_digests
from etude.runs.inherit import resolve_settings
from etude.runs.lifecycle import check_resume, free_folder, require_same_tasks, run_to_resume
from etude.runs.run import Run
from etude.runs.stored_columns import Readers
from etude.store.database import survives_storage
from etude.store.record import RunRecord, TaskFiles
from etude.store.run import LINEAGE, RunFolder
from etude.strategies.table import require_support
from etude.tasks import extras, recorded
from etude.tasks.loading import Reading
from etude.tasks.prompting import label_instruction
from etude.tasks.sources import Source, short_name, source_names
from etude.tasks.splitting import keys_of

S = TypeVar("S", bound=ImproveSettings)
GIVEN_TEST = "given-test"
"""The split with the held-out tasks as they were given. `test` has the last system prompt too."""


@dataclass(frozen=True)
class ImproveRequest:
    """The arguments of `remember` or `evolve`. `given` has the settings that the user gave."""

    source: Source | None
    test: Source | None
    checker: Given | None
    out: str | PathLike[str] | None
    resume: bool
    given: Mapping[str, Any]


@dataclass(frozen=True)
class ImproveJob(Generic[S]):
    """`tasks` are by split, and have no system prompt."""

    folder: RunFolder
    settings: S
    specs: list[Spec]
    tasks: dict[str, list[Task]]
    record: RunRecord
    resumed: bool

    @property
    def is_judged(self) -> bool:
        """Whether a judge compares replies, for lack of a checker."""
        return self.record.measure == "preference"

    @property
    def budget(self) -> int:
        return budget_of(self.settings, self.specs, len(self.tasks["test"]))

    def as_system(self, text: str | None) -> str | None:
        whole = _paragraphs(text, self.record.fixed)
        return stating(whole, self.settings.confidence)


def plan_improvement(cls: type[S], request: ImproveRequest, progress: Progress) -> ImproveJob[S]:
    """A folder that holds the same job goes on, with or without `resume`."""
    out = None if request.out is None else RunFolder(request.out)
    specs = parse_specs(request.checker)
    if request.resume or (out is not None and out.exists):
        job = _plan_resumed(cls, request, run_to_resume(cls.command, out), specs, progress)
    else:
        job = _plan_new(cls, request, out, specs, progress)
    held_out = len(job.tasks["test"])
    if (needed := held_out * measuring_cost(job.settings, job.specs)) > job.budget:
        raise InputError(
            f"Measuring the gain on {count(held_out, 'task')} can take {needed:,} calls. "
            "Raise --budget, or lower --holdout."
        )
    return job


def _plan_new(
    cls: type[S],
    request: ImproveRequest,
    out: RunFolder | None,
    specs: list[Spec],
    progress: Progress,
) -> ImproveJob[S]:
    as_given = validate(cls, request.given)
    temperature = 1.0 if as_given.samples > 1 else 0.0
    settings, parent = resolve_settings(cls, request.given, temperature=temperature)
    asked = settings.model_dump(mode="json") | {"model": as_given.model or settings.model}
    require_support(settings.strategy, settings.kind)
    name = short_name(request.source) if request.source else "text"
    folder = free_folder(out, f"{cls.command}-{name}")

    specs = specs_with(specs, settings, parent, progress)
    reading = settings.reading(specs)
    if parent is not None:
        reading = recorded.as_trained(reading, parent.record)
    tasks, test = _read(request, reading, progress)
    every_task = tasks + (test or [])
    extras.require_tools(every_task, has_tools=bool(settings.kind))
    if not tasks:
        _require_goal(settings, request)
    dataset.require_times(every_task, settings)

    is_judged = False
    if isinstance(settings, EvolveSettings):
        is_judged = not (specs or any(task.answers for task in tasks))
        method = _method(settings, is_judged=is_judged, has_tasks=bool(tasks))
        settings = settings.model_copy(update={"method": method})
    labels: list[str] = []
    system = settings.system
    if not is_judged:
        specs = dataset.resolve_checkers(specs, every_task, progress, settings.database)
    if specs:
        labels, system = labels_and_system(tasks, specs, settings, parent, progress)
    start, fixed = _start_and_fixed(system, labels, settings, parent, request.given)
    # With no tasks, the model is asked for nothing that a run's format is about.
    answering = for_measuring(
        settings, parent if tasks else None, progress, tasks=every_task, specs=specs
    )

    readers = Readers.of(specs, settings)
    record = RunRecord(
        kind="eval",
        command=cls.command,
        settings=settings.model_dump(mode="json"),
        asked=asked,
        given=list(request.given),
        names_no_tasks=request.source is None,
        tasks=_files(request.source, tasks),
        test=_files(request.test, test) if test else None,
        read_for=list(reading.checkers),
        checker=list(map(str, specs)),
        checker_files="",
        measure="preference" if is_judged else "answers",
        system=stating(_paragraphs(start, fixed), settings.confidence),
        labels=labels,
        answer_format=answering.stored_format(),
        start=start,
        fixed=fixed,
        tool_files=tool_digests(settings),
        warnings=[],
    ).updated(
        reading=recorded.describe(reading, tasks),
        **readers.facts(every_task, [request.source, request.test]),
    )
    if is_judged:
        record = record.updated(weighs_rulings=True)
    tasks = readers.narrowed(tasks)
    if test:
        test = readers.narrowed(test)
    splits, relations = _split(tasks, test, parent, settings, specs, progress)
    record = record.updated(fields_stored=survives_storage(tasks + (test or [])), **relations)
    approve_start(settings, record.tasks.digest)
    return ImproveJob(folder, settings, specs, splits, record, resumed=False)


def _read(
    request: ImproveRequest, reading: Reading, progress: Progress
) -> tuple[list[Task], list[Task] | None]:
    """The tasks, and those of any --test."""
    tasks = [] if request.source is None else dataset.read_tasks(request.source, reading, progress)
    test = None
    if request.test is not None:
        test = dataset.read_tasks(request.test, replace(reading, usual_split="test"), progress)
    require_no_images(tasks + (test or []), "learning without weights")
    return tasks, test


def _files(source: Source | None, tasks: list[Task]) -> TaskFiles:
    return TaskFiles(files=source_names(source), digest=dataset.digest(tasks))


def _require_goal(settings: ImproveSettings, request: ImproveRequest) -> None:
    """Only `evolve` does without tasks."""
    if not isinstance(settings, EvolveSettings):
        raise InputError("Give a file of tasks.")
    if not settings.goal or request.test is not None:
        raise InputError("Give a file of tasks, or a --goal.")


def _method(settings: EvolveSettings, *, is_judged: bool, has_tasks: bool) -> str:
    method = settings.method or ("genetic" if is_judged else "rewrite")
    if method != "genetic" and not has_tasks:
        raise InputError("With no tasks, the --method must be genetic.")
    if method in ("examples", "rewrite") and is_judged:
        raise InputError(f"{method} learns from outcomes, so it needs answers or a --checker.")
    if method == "examples" and settings.cases:
        raise InputError("The model already has examples from --cases. Give --cases none.")
    if settings.criteria and not is_judged:
        raise InputError("--criteria is for tasks that have no answers and no checker.")
    return method


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text for text in texts if text)


def _start_and_fixed(
    system: str | None,
    labels: list[str],
    settings: ImproveSettings,
    parent: Run | None,
    given: Mapping[str, Any],
) -> tuple[str, str]:
    """The part of the system prompt that may evolve, and the part that always follows it. A list
    of labels or a schema is fixed, since no reply could be right without it."""
    listed = paragraph_in(system)
    if labels and label_instruction(labels) in (system or ""):
        listed = label_instruction(labels)
    own = settings.fixed if isinstance(settings, EvolveSettings) else None
    fixed = _paragraphs(own, listed)
    if parent is not None and "system" not in given and own is None:
        fixed = parent.record.fixed or fixed
    bare = stating(system, None) or ""
    return bare.replace(fixed, "").replace(listed, "").strip(), fixed


def _split(
    tasks: list[Task],
    test: list[Task] | None,
    parent: Run | None,
    settings: ImproveSettings,
    specs: Sequence[Spec],
    progress: Progress,
) -> tuple[dict[str, list[Task]], dict[str, Any]]:
    """The tasks by split and, for the record, how the held-out ones relate to the rest."""
    if not tasks:
        return {"train": [], "validation": [], "test": []}, {}
    seen = parent.seen() if parent else []
    reserved = parent.tasks("test", "reserved") if parent and parent.record.has_learned else []
    parts = split(tasks, test, seen, reserved, settings, measuring_cost(settings, specs), progress)
    splits = {
        "train": parts.train,
        "validation": parts.validation,
        "test": parts.test,
        "seen": keys_of(seen, settings.time_column),
        "reserved": keys_of(reserved, settings.time_column),
    }
    return splits, parts.facts()


def _plan_resumed(
    cls: type[S], request: ImproveRequest, run: Run, specs: list[Spec], progress: Progress
) -> ImproveJob[S]:
    record, resumed = run.record, check_resume(run, cls, request.given, specs)
    settings, specs = resumed.settings, resumed.specs
    reading = replace(settings.reading([]), checkers=tuple(record.read_for))
    tasks, test = _read(request, recorded.as_before(reading, record), Progress())
    if tasks:
        require_same_tasks(run, dataset.digest(tasks))
    if test:
        require_same_tasks(run, dataset.digest(test), of_test=True)
    readers = Readers.of(specs, settings)

    def stored(split: str, given_again: list[Task] | None) -> list[Task]:
        """With their whole rows, which the store may lack."""
        if not given_again:
            return readers.restored(run.tasks(split), record, progress)
        rows = {task.id: task.fields for task in given_again}
        return [replace(task, fields=rows.get(task.id, task.fields)) for task in run.tasks(split)]

    splits = {
        "train": stored("train", tasks),
        "validation": stored("validation", tasks),
        "test": stored(GIVEN_TEST, test if record.test else tasks),
    }
    progress.note(f"Going on with {run.folder.path}. What is done is not asked for again.")
    job = ImproveJob(run.folder, settings, specs, splits, record, resumed=True)
    return _with_new_budget(job, run)


def _with_new_budget(job: ImproveJob[S], run: Run) -> ImproveJob[S]:
    """A search is replayed, and then goes further. Measuring its earlier result is spent."""
    held_out = len(job.tasks["test"])
    earlier = budget_of(run.settings(type(job.settings)), job.specs, held_out)
    if job.budget == earlier:
        return job
    sunk = 0 if run.result is None else held_out * result_cost(job.settings, job.specs)
    if job.budget <= earlier + sunk:
        raise InputError(f"To go further, give a --budget above {earlier + sunk:,}.")
    if job.settings.time_column and (job.folder.path / LINEAGE).exists():
        raise InputError("In time order, the budget decides where to begin. Choose another --out.")
    return replace(job, record=job.record.updated(sunk=job.record.sunk + sunk))
