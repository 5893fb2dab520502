"""Asking a finished run: one prompt, or a whole sheet."""

import json
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel, Field

from etude.config.words import as_flags
from etude.jobs.preview import read_sheet
from etude.runs.run import Run, open_answering_run
from etude.store.fitted import facts_of
from etude.store.run import CALIBRATION
from etude.tasks.image_copies import asked_about
from etude.webapp.context import AppContext, Context
from etude.webapp.form import Text
from etude.webapp.pages.run import Named
from etude.webapp.workspace import MAX_UPLOAD

router = APIRouter()
EXAMPLES, EXAMPLES_WITH_IMAGES, IMAGE_SIDE = 20, 6, 1024
CHEAP_SIGNALS = "logprob,neighbours"
"""They ask the model nothing more."""


class Question(Named):
    side: Literal["start", "trained"]
    prompt: str = Field(pattern=r"\S")
    images: tuple[str, ...] = ()
    """As data URLs. The model's server checks them."""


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
        tasks = database.tasks("test", EXAMPLES)
    has_images = any(task.images for task in tasks) or bool(found.record.reading.images)
    examples = [
        {"prompt": t.prompt, "images": [i.scaled_url(IMAGE_SIDE, 90) for i in asked_about(t)]}
        for t in tasks[: EXAMPLES_WITH_IMAGES if has_images else EXAMPLES]
    ]
    is_fixed = has_images and len({task.prompt for task in tasks}) == 1
    jobs = context.queue.jobs("use", run)
    last_of_file = {job.words[2]: job.id for job in jobs if job.words[0] == "predict"}
    return context.page(
        "try_it.html",
        name=run,
        is_trained=found.is_trained,
        examples=examples,
        has_images=has_images,
        question=tasks[0].prompt if is_fixed else "",
        is_calibrated=facts_of(found.folder, CALIBRATION) is not None,
        predictions=[job.id for job in reversed(jobs) if job.id in last_of_file.values()][:5],
        calibrating=next((j.id for j in jobs if j.words[0] == "calibrate" and j.is_active), ""),
        max_upload=MAX_UPLOAD,
    )


@router.post("/ask")
def ask(context: Context, question: Question) -> StreamingResponse:
    path = answering_run(context, question.run).folder.path
    content: Any = question.prompt.strip()
    if question.images:
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in question.images]
        content = [*parts, {"type": "text", "text": content}]

    async def lines() -> AsyncIterator[str]:
        async for event in context.servers.ask(path, question.side, content):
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
