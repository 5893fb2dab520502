"""Compares runs or graded files task by task."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from etude.checkers.fingerprint import stable_part
from etude.checkers.json_fields import CREDIT
from etude.core.attempt import Attempt, Group, Outcome, Part, Role, Verdict
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.comparison import compare_groups, pairing_key, with_p_value
from etude.evaluation.evaluator import PHASE
from etude.evaluation.gains import PairedScores
from etude.evaluation.grouping import USUAL, Grouping
from etude.evaluation.held_out import held_out_gain
from etude.jobs.results import CompareResult, CompareTable
from etude.runs.run import Run, open_run, run_at
from etude.stats.paired import FEW_TASKS, holm
from etude.store.run import RunFolder
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.splitting import content_key
from etude.tasks.table import is_blank

Name = str | PathLike[str]
_PART_SCORES = TypeAdapter(dict[str, FiniteFloat])


@dataclass(frozen=True)
class Measurement:
    """A run's or a file's verdicts. `conditions` are what else can make two runs differ.
    `unanswered` counts the held-out tasks that were not in a starting model's sample."""

    groups: list[Group]
    conditions: dict[str, object] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    grouping: Grouping = USUAL
    unanswered: int = 0


@dataclass(frozen=True)
class CompareJob:
    """Each side has one measurement for each seed."""

    before: list[Measurement]
    after: list[Measurement]


def plan(before: Name | Sequence[Name], after: Name | Sequence[Name] | None) -> CompareJob:
    """With no `after`, the starts of the runs in `before` are compared with their ends."""
    first = _names(before)
    second = first if after is None else _names(after)
    return CompareJob(
        before=[_measurement(path, start=after is None) for path in first],
        after=[_measurement(path, start=False) for path in second],
    )


def execute(job: CompareJob) -> CompareResult:
    comparison = compare_groups(
        [run.groups for run in job.before],
        [run.groups for run in job.after],
        job.after[-1].grouping,
    )
    runs, warnings = [*job.before, *job.after], []
    if comparison.unpaired > max(run.unanswered for run in runs):
        warnings.append(f"Left out {count(comparison.unpaired, 'task')} that not every run has.")
    warnings += dict.fromkeys(warning for run in runs for warning in run.warnings)
    for name in dict.fromkeys(name for run in runs for name in run.conditions):
        if len({repr(run.conditions[name]) for run in runs if run.conditions}) > 1:
            warnings.append(f"The runs differ in their {name}, which alone can make a difference.")
    if comparison.n < FEW_TASKS:
        warnings.append(f"{count(comparison.n, 'task')} can show only a large difference.")
    return CompareResult(**vars(comparison), warnings=warnings)


def table(sides: Sequence[Name | Sequence[Name]]) -> CompareTable:
    """Each side beside the first."""
    names = list(map(_names, sides))
    if len({tuple(path.resolve() for path in side) for side in names}) < len(names):
        raise InputError("Name each run once.")
    measured = [[_measurement(path, start=False) for path in side] for side in names]
    keys = [set(map(pairing_key, run.groups)) for side in measured for run in side]
    shared = set.intersection(*keys)

    def on_shared(side: list[Measurement]) -> list[Measurement]:
        return [
            replace(run, groups=[g for g in run.groups if pairing_key(g) in shared]) for run in side
        ]

    first, *others = map(on_shared, measured)
    rows = [execute(CompareJob(first, other)) for other in others]
    rows = list(map(with_p_value, rows, holm([row.p_value for row in rows])))
    warnings = list(dict.fromkeys(warning for row in rows for warning in row.warnings))
    if unpaired := len(set.union(*keys)) - len(shared):
        warnings.insert(0, f"Left out {count(unpaired, 'task')} that not every run has.")
    labels = [",".join(map(str, side)) for side in names]
    return CompareTable(labels, len(shared), rows, warnings)


def overall_scores(paths: Sequence[Path]) -> PairedScores | None:
    """Over a chain of runs: from the earliest start that was measured like the last one's end.
    The gain is paired, unless that start answered only a sample."""
    runs = [Run.at(RunFolder(path)) for path in paths]
    with_gain = [run for run in runs if (result := run.result) and result.gain]
    if not with_gain or with_gain[-1] is not runs[-1]:
        return None

    def measured_by(run: Run) -> tuple[object, ...]:
        record = run.record
        constraint = (record.answer_format or {}).get("kind")  # Each stage infers its own details.
        return record.measure, record.checker, stable_part(record.checker_files), constraint

    def in_order(groups: list[Group]) -> list[Group]:
        return sorted(groups, key=lambda group: (content_key(group.task), group.task.answers))

    last = _of_run(runs[-1], paths[-1], start=False)
    end = in_order(last.groups)
    for run in with_gain:
        own = in_order(_of_run(run, run.folder.path, start=False).groups)
        has_same_tasks = [content_key(g.task) for g in own] == [content_key(g.task) for g in end]
        if has_same_tasks and measured_by(run) == measured_by(runs[-1]):
            same_task = {old.task.id: new.task for old, new in zip(own, end, strict=True)}
            start = in_order(_of_run(run, run.folder.path, start=True).groups)
            start = [replace(group, task=same_task[group.task.id]) for group in start]
            return held_out_gain(start, end, (), last.grouping).whole
    return None


def _names(side: Name | Sequence[Name]) -> list[Path]:
    names = list(side) if isinstance(side, Iterable) and not isinstance(side, str) else [side]
    if odd := [name for name in names if not isinstance(name, str | PathLike)]:
        raise InputError(
            f"compare takes runs, their results or graded files, not a {type(odd[0]).__name__}."
        )
    paths = [as_path(name) for name in names]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Each side needs at least one run, and none twice.")
    return paths


def _measurement(path: Path, *, start: bool) -> Measurement:
    """`start` asks for that of the model which a run began with."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    run = open_run(path) if run_at(path) else None
    if run is not None and run.record.probe is not None:
        raise InputError(
            f"{path} is a probe, which has measures and no one score. To compare two models, run "
            f"etude probe {run.record.probe} --before FIRST --model SECOND."
        )
    if start and not (run is not None and run.record.has_learned):
        raise InputError(f"{path} is no training run, so give a second run to compare it with.")
    if run is not None:
        return _of_run(run, path, start=start)
    if path.is_dir():
        raise InputError(f"{path} is not a run folder. Evaluate a model with etude eval first.")
    return Measurement(_graded(path))


def _of_run(run: Run, path: Path, *, start: bool) -> Measurement:
    """`path` is the user's name for it."""
    record = run.record
    last_phase = "after" if run.is_trained else PHASE
    phase = "before" if start else last_phase
    with run.folder.database() as database:
        if not (steps := database.counts(phase)):
            raise InputError(f"{path} has no evaluated tasks. It is unfinished, or held none out.")
        groups = database.groups(phase, max(steps))
        unanswered = len(database.tasks("test")) - len(groups) if run.is_trained else 0
    if unanswered and run.result is None:  # What it has so far is no fair sample.
        raise InputError(f"{path} has not finished. Finish it with: {run.resume_command}")
    conditions: dict[str, object] = {
        "checker": (record.checker, stable_part(record.checker_files)),
        "system prompt": record.system,
        "constraint": record.answer_format,
        "measure": record.measure,
        "strategy": record.used_strategy,
        "token limit": record.max_tokens,
        # Training measures greedily, whatever temperature it explores at.
        "temperature": record.temperature if phase == PHASE else 0.0,
    }
    warnings = [f"{path}: {text}" for text in record.warnings]
    if not start and (answerer := (run.folder.result() or {}).get("answerer", "model")) != "model":
        warnings.append(f"{path} is compared by its model alone. It serves its {answerer}.")
    if near_copies := len(record.near_copies):
        warnings.append(f"{path} was trained on near copies of {count(near_copies, 'task')} here.")
    if unanswered:
        warnings.append(
            f"{path} measured its starting model on a sample, so only those {len(groups):,} of its "
            f"{len(groups) + unanswered:,} held-out tasks are compared. Its report has the "
            "accuracy on all."
        )
    return Measurement(groups, conditions, warnings, Grouping.of(record), unanswered)


def _graded(path: Path) -> list[Group]:
    """Rows of one task are its samples."""
    judged: dict[str, tuple[Task, list[Verdict]]] = {}
    for task in load_tasks(path, Reading(Wanted(opens_images=False)), Progress()).tasks:
        judged.setdefault(task.id, (task, []))[1].append(_verdict_in(task))
    return [
        Group(task, (Attempt(""),) * len(found), tuple(found)) for task, found in judged.values()
    ]


def _verdict_in(row: Task) -> Verdict:
    def written(column: str) -> Any:
        """`grade` puts `etude_` before a name that the rows had already."""
        names = (name for name in row.fields if name.replace("etude_", "") == column)
        return row.fields.get(max(names, default="", key=len))

    try:
        outcome = Outcome(written("outcome"))
    except ValueError:
        raise InputError(f"{row.origin} has no outcome. etude grade --out writes one.") from None
    if outcome is Outcome.CHECKER_FAILED:
        return Verdict.failure("")
    if is_blank(cell := written("score")):
        return Verdict(float(outcome is Outcome.RIGHT), outcome)
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(score := float(cell)):
            return Verdict(score, outcome, parts=_parts_in(written("parts")))
    raise InputError(f"{row.origin}: the score {cell!r:.60} is not a finite number.")


def _parts_in(cell: Any) -> tuple[Part, ...]:
    """None if the column is not the one that `grade` writes for several checkers."""
    try:
        read = _PART_SCORES.validate_json if isinstance(cell, str) else _PART_SCORES.validate_python
        scores = read(cell) if cell else {}
    except ValidationError:
        return ()
    role = None if list(scores) == [CREDIT] else Role.WEIGHTED
    return tuple(Part(name, score, Outcome.SCORED, role=role) for name, score in scores.items())
