"""The list of runs, and their comparison."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from etude.core.errors import InputError
from etude.jobs import compare, list_runs
from etude.jobs.results import ListedRun
from etude.jobs.summaries import tables
from etude.runs.finding import searches_under
from etude.runs.run import Status
from etude.store.run import DATABASE, RECORD, RESULT, RunFolder
from etude.webapp.context import AppContext, Context
from etude.webapp.live import ACTIVE, with_job

router = APIRouter()
MOST_COMPARED, SHOWN_TASKS = 20, 100


def _row(context: AppContext, folder: RunFolder) -> ListedRun:
    """A finished run is read again only when it has changed."""
    try:
        statuses = [(folder.path / name).lstat() for name in ("", RECORD, RESULT, DATABASE)]
    except OSError:
        statuses = []
    version = tuple((status.st_mtime_ns, status.st_size) for status in statuses)
    known_version, row = context.finished.get(folder.path, (None, None))
    if row is None or known_version != version:
        row = list_runs.listed(folder, context.workspace.require_own)
        if version and row.status == Status.FINISHED.value:
            context.finished[folder.path] = version, row
    return row


def _listed(context: AppContext) -> dict[str, Any]:
    workspace = context.workspace
    folders = list_runs.plan(workspace.root)
    by_path: dict[Path, ListedRun | None] = {f.path: _row(context, f) for f in folders}
    last_jobs = {workspace.root / str(job.run): job for job in context.queue.jobs("run")}
    for path, job in last_jobs.items():
        by_path[path] = with_job(by_path.get(path), path, job)
    runs = sorted(filter(None, by_path.values()), key=lambda run: run.updated, reverse=True)
    runs.sort(key=lambda run: run.status not in ACTIVE)
    return {"runs": [(workspace.name(run.path), run) for run in runs], "tables": tables}


@router.get("/")
def runs_page(context: Context) -> HTMLResponse:
    workspace = context.workspace
    searches = [workspace.name(each.path) for each in searches_under(workspace.root)]
    return context.page("runs.html", searches=searches, **_listed(context))


@router.get("/run-rows")
def run_rows(context: Context) -> HTMLResponse:
    return context.page("run_rows.html", **_listed(context))


@router.get("/compare")
def compare_page(
    context: Context, run: Annotated[list[str] | None, Query()] = None
) -> HTMLResponse:
    names = run or []
    if not 2 <= len(names) <= MOST_COMPARED:
        raise InputError(f"Choose from 2 to {MOST_COMPARED} runs to compare.")
    paths = [context.workspace.run(name).folder.path for name in names]
    if len(paths) == 2:
        rows = [compare.execute(compare.plan(*paths))]
        warnings = rows[0].warnings
    else:
        table = compare.table(paths)
        rows, warnings = table.comparisons, table.warnings
    return context.page(
        "compare.html",
        names=names,
        rows=rows,
        warnings=warnings,
        figures=tables.compared_figures,
        most=SHOWN_TASKS,
        words=["compare", *map(context.workspace.word, paths)],
    )
