"""One run: live while it goes, and its report after that."""

import signal
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from etude.core.commands import for_shell
from etude.core.errors import InputError
from etude.jobs import list_runs
from etude.jobs.report import commands_of
from etude.jobs.results import ListedRun
from etude.reporting import page
from etude.reporting.facts import read_facts
from etude.reporting.next_steps import Commands
from etude.runs.run import Run
from etude.store.activity import Activity
from etude.store.run import DATABASE, RunFolder
from etude.webapp.context import AppContext, Context
from etude.webapp.live import ACTIVE, with_job
from etude.webapp.queue import Job
from etude.webapp.trying import version_of

router = APIRouter()


class Named(BaseModel):
    run: str


def state_of(context: AppContext, name: str) -> tuple[ListedRun | None, Job | None]:
    workspace = context.workspace
    folder = RunFolder(workspace.path(name))
    job = next(reversed(context.queue.jobs("run", workspace.name(folder.path))), None)
    listed = list_runs.listed(folder, workspace.require_own) if folder.exists else None
    listed = with_job(listed, folder.path, job)
    if listed is not None and listed.status == "running":
        activity = Activity.of(folder)
        if activity is not None and activity.process in context.stopping:
            listed = replace(listed, status="stopping")
    return listed, job


def _commands(context: AppContext, run: Run) -> Commands:
    """To be typed in the app's folder."""
    word = context.workspace.word(run.folder.path)
    resume = for_shell(["etude", *run.resume_words, word])
    return replace(commands_of(run), run=word, resume=resume)


@lru_cache(maxsize=4)
def _sections(path: Path, commands: Commands, _version: tuple[int, ...]) -> dict[str, Any]:
    return page.sections(read_facts(RunFolder(path)), commands)


@router.get("/run")
def run_page(context: Context, run: str) -> HTMLResponse:
    listed, job = state_of(context, run)
    if listed is None:
        raise InputError(f"There is no run {run}.")
    values: dict[str, Any] = {
        "name": run,
        "listed": listed,
        "job": job,
        "active": ACTIVE,
        "facts": None,
    }
    values["log"] = context.queue.log(job) if job else ""
    values["has_folder"] = RunFolder(listed.path).exists
    if listed.status in (*ACTIVE, list_runs.DAMAGED) or not values["has_folder"]:
        return context.page("run.html", **values)
    context.curves.forget(listed.path)
    try:
        version = (*version_of(listed.path), (listed.path / DATABASE).stat().st_mtime_ns)
        sections = _sections(listed.path, _commands(context, context.workspace.run(run)), version)
        return context.page("run.html", **values | sections)
    except list_runs.DAMAGE as error:
        problem = list_runs.cause_of(error, RunFolder(listed.path))
        values["listed"] = replace(listed, status=list_runs.DAMAGED, problem=problem)
        return context.page("run.html", **values)


@router.get("/live")
def live(context: Context, run: str, drawn: str = "") -> dict[str, Any]:
    """`drawn` is the version of the curves that the page has."""
    listed, job = state_of(context, run)
    if listed is None or listed.status not in ACTIVE:
        return {"status": listed and listed.status}
    folder = RunFolder(listed.path)
    is_running = listed.status in ("running", "stopping") and folder.exists
    waiting = [each for each in context.queue.jobs("run") if each.state == "waiting"]
    found = {
        "status": listed.status,
        "log": context.workspace.shown(context.queue.log(job)) if job and job.is_active else "",
    }
    found["progress"] = context.render(
        "progress.html",
        status=listed.status,
        activity=Activity.of(folder) if is_running else None,
        now=time.time(),
        ahead=waiting.index(job) if job in waiting else 0,
        log=found["log"],
    )
    if not is_running or str((latest := context.curves.of(Run.at(folder))).version) == drawn:
        return found
    curves = context.render("curves.html", curves=latest.curves)
    return found | {"drawn": str(latest.version), "curves": curves, "latest": latest.latest}


@router.post("/stop")
def stop(context: Context, named: Named) -> None:
    listed, job = state_of(context, named.run)
    if job is not None and job.is_active:
        context.queue.stop(job.id)
    elif listed is not None and listed.status == "running":
        folder = RunFolder(listed.path)
        activity = Activity.of(folder)
        process = activity.process if activity else None
        # The file only says which process it is, and could name any.
        if activity is None or process is None or not process.has_open(folder.path):
            raise InputError("Its process cannot be reached from here. Stop it where it began.")
        context.stopping.add(process)
        process.send(signal.SIGTERM if activity.handles_term else signal.SIGINT)


@router.post("/resume")
def resume(context: Context, named: Named) -> None:
    listed, _ = state_of(context, named.run)
    run, workspace = context.workspace.run(named.run), context.workspace
    if listed is None or listed.status not in ("stopped", "failed"):
        raise InputError("Only a run that has stopped or failed can be resumed.")
    words = [*run.resume_words, workspace.word(run.folder.path)]
    context.queue.add("run", words, run=workspace.name(run.folder.path))


@router.post("/dismiss")
def dismiss(context: Context, named: Named) -> None:
    """Forgets the jobs of a run that never began. It deletes nothing in the app's folder."""
    for job in context.queue.jobs("run", named.run):
        context.queue.forget(job.id)


@router.get("/report")
def report(context: Context, run: str) -> Response:
    found = context.workspace.run(run)
    text = page.render(found.folder, _commands(context, found)).encode(errors="replace")
    name = quote(f"{found.folder.path.name}.html", errors="replace")
    headers = {"Content-Disposition": f"attachment; filename*=utf-8''{name}"}
    return Response(text, headers=headers, media_type="text/html")
