"""From a file to a run."""

import threading
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from etude.core.errors import InputError
from etude.jobs.preview import Sheet, read_sheet
from etude.webapp.context import AppContext, Context, link
from etude.webapp.form import CHECKERS, RunForm, SheetForm, audit_words, plan_run, version_of_file
from etude.webapp.workspace import MAX_UPLOAD, require_small

router = APIRouter()
SHOWN_TASKS = 5
SMOL = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
_naming = threading.Lock()


@router.put("/upload")
async def upload(context: Context, request: Request, name: str) -> dict[str, str]:
    require_small(int(request.headers.get("content-length", 0)))
    try:
        path = await context.workspace.upload(name, request.stream())
    except ClientDisconnect:
        raise InputError("The file did not arrive whole.") from None
    return {"file": context.workspace.name(path)}


@router.get("/new")
def new_run_page(context: Context, file: str = "") -> HTMLResponse:
    files, models = context.workspace.contents()
    sheet = problem = None
    if file:
        try:
            sheet = read_sheet(context.workspace.data_file(file), {})
        except InputError as error:
            problem = str(error)
    return context.page(
        "new_run.html",
        file=file,
        files=files,
        models=SMOL + models,
        sheet=sheet,
        problem=problem,
        checkers=CHECKERS,
        max_upload=MAX_UPLOAD,
    )


def _out(context: AppContext, sheet: Sheet) -> tuple[str, list[str]]:
    """The next run's name, and the words that give it."""
    taken = {str(job.run) for job in context.queue.jobs("run")}
    path = context.workspace.new_run(sheet.path, taken)
    return context.workspace.name(path), ["--out", context.workspace.word(path)]


@router.post("/preview")
def preview(context: Context, form: RunForm) -> dict[str, Any]:
    """The parts of the page that follow from the form, by their ids."""
    values: dict[str, Any] = {"sheet": None, "planned": None, "problem": None, "corrections": 0}
    try:
        sheet = values["sheet"] = form.sheet(context.workspace)
        values["corrections"] = context.workspace.decisions(sheet).changes()
        planned = values["planned"] = plan_run(context.workspace, form, sheet)
        values["words"] = [*planned.words, *_out(context, sheet)[1]]
    except InputError as error:
        values["problem"] = str(error)
    parts = {
        part: context.render(
            "preview.html", part=part, most=SHOWN_TASKS, checkers=CHECKERS, **values
        )
        for part in ("read", "checking", "plan")
    }
    return {
        "parts": parts,
        "ready": values["problem"] is None,
        "corrections": values["corrections"],
    }


def start_audit(context: AppContext, sheet: Sheet, checker: str | None) -> str:
    """Gives the job's id."""
    words, version = audit_words(context.workspace, sheet, checker), version_of_file(sheet.path)
    return context.queue.add("look", words, version=version).id


@router.post("/audit")
def audit(context: Context, form: SheetForm) -> dict[str, str]:
    return {"job": start_audit(context, form.sheet(context.workspace), form.checker)}


@router.post("/estimate")
def estimate(context: Context, form: RunForm) -> dict[str, str]:
    sheet = form.sheet(context.workspace)
    words = [*plan_run(context.workspace, form, sheet).words, "--estimate"]
    return {"job": context.queue.add("look", words).id}


@router.post("/start")
def start(context: Context, form: RunForm) -> dict[str, str]:
    sheet = form.sheet(context.workspace)
    planned = plan_run(context.workspace, form, sheet)
    for job in context.queue.jobs("look"):
        if "--estimate" in job.words:  # It would take the run's time and memory.
            context.queue.stop(job.id)
    with _naming:
        name, out = _out(context, sheet)
        context.queue.add("run", [*planned.words, *out], run=name)
    return {"page": link("run", run=name)}
