"""Judges replies that exist already, and writes the rows with their verdicts."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from etude.checkers.json_fields import CREDIT, has_field_credit
from etude.checkers.specs import Given, Spec, build_checker, parse_specs
from etude.config.evaluate import GradeSettings
from etude.core import blocking, calls
from etude.core.attempt import Attempt, Verdict
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.core.waiting import each
from etude.core.worker import ASYNC_CALLS
from etude.evaluation.scores import score_rows
from etude.evaluation.solver import require_working_checker
from etude.jobs.dataset import resolve_checkers
from etude.jobs.results import GradeResult, verdict_columns
from etude.policy.judge import checker_conditions
from etude.store.outputs import check_output, replacing
from etude.tasks.graph import places_by
from etude.tasks.loading import Loaded, load_tasks
from etude.tasks.sources import Source, source_names
from etude.tasks.writers import free_names, require_faithful, writer_for


@dataclass(frozen=True)
class GradeJob:
    settings: GradeSettings
    specs: list[Spec]
    rows: Loaded
    out: Path | None


def plan(
    file: Source,
    *,
    checker: Given | None,
    out: str | PathLike[str] | None,
    settings: GradeSettings,
    progress: Progress,
) -> GradeJob:
    target = None if out is None else as_path(out)
    if target is not None:
        writer_for(target)  # It refuses a format that cannot be written.
        check_output(target, "grade", source_names(file))
    specs = parse_specs(checker)
    rows = load_tasks(file, settings.reading(specs), progress)
    if target is not None:
        given = list(map(_row_of, rows.tasks))
        added_columns = len(verdict_columns([Verdict.failure("")])[0])
        require_faithful(target, given, lambda row: rows.tasks[row].origin, added_columns)
    specs = resolve_checkers(specs, rows.tasks, progress, settings.database)
    return GradeJob(settings, specs, rows, target)


def execute(job: GradeJob, progress: Progress) -> GradeResult:
    tasks = job.rows.tasks
    verdicts = blocking.run(_judge(job), progress)
    require_working_checker(verdicts)
    score, verdicts = score_rows(tasks, verdicts)
    if failures := [(t, v) for t, v in zip(tasks, verdicts, strict=True) if v.failed]:
        task, verdict = failures[0]
        progress.warn(
            f"The checker failed on {count(len(failures), 'row')}, which earn nothing. "
            f"{task.origin}: {verdict.reason}."
        )
    if job.out is not None:
        _write(job.out, tasks, verdicts)
    return GradeResult(**vars(score), checker=list(map(str, job.specs)), verdicts=verdicts)


async def _judge(job: GradeJob) -> list[Verdict]:
    tasks, replies = job.rows.tasks, job.rows.replies
    verdicts: dict[int, Verdict] = {}

    async def judge(rows: list[int]) -> None:
        cases = [(tasks[row], Attempt(replies[row])) for row in rows]
        verdicts.update(zip(rows, await checker.group(cases), strict=True))
        if rows[0] % 1000 == 0:
            await asyncio.sleep(0)  # Built-in checkers never wait, and Ctrl-C must get through.

    async with build_checker(job.specs, checker_conditions(job.settings)) as checker:
        groups: Iterable[list[int]] = ([row] for row in range(len(tasks)))
        if checker.judges_groups:
            keys = ((t.kind, t.messages, t.answers) if t.prompt else i for i, t in enumerate(tasks))
            groups = places_by(keys).values()
        await each(groups, judge, ASYNC_CALLS)
    return [verdicts[row] for row in range(len(tasks))]


def _row_of(task: Task) -> dict[str, object]:
    return {name: cell for name, cell in task.fields.items() if name != calls.FIELD}


def _write(out: Path, tasks: Sequence[Task], verdicts: Sequence[Verdict]) -> None:
    taken = {name for task in tasks for name in task.fields}
    columns = verdict_columns(verdicts)
    if any(map(has_field_credit, verdicts)):  # It tells `compare` to go by accuracy.
        for cells, verdict in zip(columns, verdicts, strict=True):
            cells.setdefault("parts", "{}")
            if has_field_credit(verdict):
                cells["parts"] = json.dumps({CREDIT: verdict.score})
    names = free_names(columns[0], taken)
    rows = [
        {**_row_of(task), **dict(zip(names, cells.values(), strict=True))}
        for task, cells in zip(tasks, columns, strict=True)
    ]
    with replacing(out, "grade") as path:
        writer_for(out)(path, rows)
