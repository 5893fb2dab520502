"""Asking a finished run: one prompt, or a whole sheet."""

import json
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel, Field

from etude.config.words import as_flags
from etude.jobs.preview import read_sheet
from etude.runs.run import Run, open_answering_run
from etude.store.fitted import facts_of
from etude.store.run import CALIBRATION
from etude.webapp.context import AppContext, Context
from etude.webapp.form import Text
from etude.webapp.pages.run import Named
from etude.webapp.workspace import MAX_UPLOAD

router = APIRouter()
EXAMPLES = 20
CHEAP_SIGNALS = "logprob,neighbours"
"""They ask the model nothing more."""


class Question(Named):
    side: Literal["start", "trained"]
    prompt: str = Field(pattern=r"\S")


class SheetToAnswer(Named):
    file: Text
    prompt_column: Text = ""


class FileName(BaseModel):
    file: Text


def answering_run(context: AppContext, name: str) -> Run:
    return open_answering_run(context.workspace.run(name).folder.path)


@router.get("/try")
def try_page(context: Context, run: str) -> HTMLResponse:
    found = answering_run(context, run)
    with found.folder.database() as database:
        examples = [task.prompt for task in database.tasks("test", EXAMPLES)]
    jobs = context.queue.jobs("use", run)
    last_of_file = {job.words[2]: job.id for job in jobs if job.words[0] == "predict"}
    return context.page(
        "try_it.html",
        name=run,
        is_trained=found.is_trained,
        examples=examples,
        is_calibrated=facts_of(found.folder, CALIBRATION) is not None,
        predictions=[job.id for job in reversed(jobs) if job.id in last_of_file.values()][:5],
        calibrating=next((j.id for j in jobs if j.words[0] == "calibrate" and j.is_active), ""),
        max_upload=MAX_UPLOAD,
    )


@router.post("/ask")
def ask(context: Context, question: Question) -> StreamingResponse:
    path = answering_run(context, question.run).folder.path

    async def lines() -> AsyncIterator[str]:
        async for event in context.servers.ask(path, question.side, question.prompt.strip()):
            if "error" in event:
                event["error"] = context.workspace.shown(event["error"])
            yield json.dumps(event) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@router.post("/columns")
def columns(context: Context, name: FileName) -> list[str]:
    return list(read_sheet(context.workspace.data_file(name.file), {}).columns)


@router.post("/predict")
def predict(context: Context, sheet: SheetToAnswer) -> dict[str, str]:
    workspace = context.workspace
    paths = answering_run(context, sheet.run).folder.path, workspace.data_file(sheet.file)
    flags = as_flags({"prompt_column": sheet.prompt_column or None})
    words = ["predict", *map(workspace.word, paths), *flags]
    return {"job": context.queue.add("use", words, run=sheet.run).id}


@router.post("/calibrate")
def calibrate(context: Context, named: Named) -> dict[str, str]:
    run = context.workspace.word(answering_run(context, named.run).folder.path)
    words = ["calibrate", run, "--signals", CHEAP_SIGNALS]
    return {"job": context.queue.add("use", words, run=named.run).id}
