"""`etude grade`."""

import asyncio
from os import PathLike
from typing import Any

from etude.checkers.base import Checker
from etude.checkers.specs import Given, build_checker, parse_specs
from etude.config.common import GradeSettings, validate
from etude.core.attempt import Attempt, Verdict
from etude.core.blocking import as_progress, run
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.text import count
from etude.core.waiting import each
from etude.core.worker import ASYNC_CALLS
from etude.evaluation.scores import score_rows
from etude.evaluation.solver import require_working_checker
from etude.jobs.dataset import settle_checker
from etude.jobs.results import GradeResult, verdict_columns
from etude.store.outputs import check_output, replacing
from etude.tasks.loading import Loaded, load_tasks
from etude.tasks.sources import Source, source_names
from etude.tasks.writers import free_names, require_faithful, writer_for


def grade(
    file: Source,
    *,
    checker: Given | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> GradeResult:
    """Judges replies that exist already. No model is loaded.

    Args:
        file: A file, a list of rows or a `datasets.Dataset`. Each row has a reply, and whatever
            the checker needs.
        checker: As for `train`. By default it is chosen from the answers.
        out: A file to write the rows to, with their verdicts added.
        progress: Whether to print notes on stderr.
        **settings: Any other flag of `etude grade`, with underscores: `reply_column="output"`.

    Raises:
        InputError: The file, the checker or a setting cannot be used.
        EtudeError: The checker failed on every reply.
    """
    options, shown = validate(GradeSettings, settings), as_progress(progress)
    target = None if out is None else as_path(out)
    if target is not None:
        writer_for(target)
        check_output(target, "grade", source_names(file))
    specs = parse_specs(checker)
    loaded = load_tasks(file, options.reading(specs), shown)
    if target is not None:
        given = [task.fields for task in loaded.tasks]
        added = len(verdict_columns([Verdict.failure("")])[0])
        require_faithful(target, given, lambda row: loaded.tasks[row].origin, added)
    specs = settle_checker(specs, loaded.tasks, shown)
    verdicts = run(_judge(loaded, build_checker(specs, options.conditions())), shown)
    require_working_checker(verdicts)
    scored, verdicts = score_rows(loaded.tasks, verdicts)
    if failures := [(t, v) for t, v in zip(loaded.tasks, verdicts, strict=True) if v.failed]:
        task, verdict = failures[0]
        shown.warn(
            f"The checker failed on {count(len(failures), 'row')}, which earn nothing. "
            f"{task.origin}: {verdict.reason}."
        )
    if target is not None:
        taken = {name for task in loaded.tasks for name in task.fields}
        columns = verdict_columns(verdicts)
        names = free_names(columns[0], taken)
        rows = [
            {**task.fields, **dict(zip(names, cells.values(), strict=True))}
            for task, cells in zip(loaded.tasks, columns, strict=True)
        ]
        with replacing(target, "grade") as path:
            writer_for(target)(path, rows)
    return GradeResult(**vars(scored), checker=list(map(str, specs)), verdicts=verdicts)


async def _judge(loaded: Loaded, checker: Checker) -> list[Verdict]:
    verdicts: dict[int, Verdict] = {}

    async def judge(row: int) -> None:
        verdicts[row] = await checker(loaded.tasks[row], Attempt(loaded.replies[row]))
        if row % 1000 == 0:
            await asyncio.sleep(0)  # Built-in checkers never wait, and Ctrl-C must get through.

    async with checker:
        await each(range(len(loaded.tasks)), judge, ASYNC_CALLS)
    return [verdicts[row] for row in range(len(verdicts))]
