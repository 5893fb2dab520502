"""Checking suspect labels and served replies by hand."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from etude.core.errors import InputError
from etude.jobs import review
from etude.jobs.preview import Sheet, read_sheet
from etude.runs.run import Run
from etude.server.wire import Grade
from etude.webapp.context import AppContext, Context
from etude.webapp.form import CHECKERS, COLUMN_SETTINGS, SheetForm, Text, version_of_file
from etude.webapp.pages.new_run import start_audit
from etude.webapp.pages.run import Named

router = APIRouter()
AT_ONCE, MOST_LABELS = 100, 500


class Source(BaseModel):
    """The file of a run, or one that is about to be trained on."""

    run: str | None = None
    sheet: SheetForm | None = None


class Audited(Source):
    job: str


class Decision(Source):
    """With no `answer`, the row's own is right."""

    place: int = Field(ge=0)
    version: str
    answer: Text | None = Field(None, pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")


class ReplyDecision(Named):
    grade: Grade


def _sheet_of_run(context: AppContext, run: Run) -> tuple[Sheet, str | None]:
    paths = list(map(Path, run.record.source_paths))
    if len(paths) != 1 or not context.workspace.holds(paths[0]):
        raise InputError("Its tasks are not from one file in the app's folder.")
    given = run.record.read_for
    checker = given[0] if len(given) == 1 and given[0] in CHECKERS else None
    path = context.workspace.data_file(str(paths[0]))
    return read_sheet(path, run.record.settings_among(COLUMN_SETTINGS), checker), checker


def _sheet(context: AppContext, source: Source) -> tuple[Sheet, str | None]:
    if source.sheet is not None:
        return source.sheet.sheet(context.workspace), source.sheet.checker
    return _sheet_of_run(context, context.workspace.run(source.run or ""))


@router.get("/review")
def review_page(context: Context, run: str) -> HTMLResponse:
    found = context.workspace.run(run)
    replies, problem = [], None
    try:
        replies = review.least_sure(found, AT_ONCE)
    except InputError as error:
        problem = str(error)
    return context.page(
        "review.html",
        name=run,
        source={"run": run},
        replies=replies,
        problem=problem,
        probability=review.probability_of,
        labels=found.labels[:MOST_LABELS],
        at_once=AT_ONCE,
    )


@router.get("/review-file")
def review_file_page(context: Context, form: Annotated[SheetForm, Query()]) -> HTMLResponse:
    context.workspace.data_file(form.file)
    return context.page(
        "review.html", name=None, source={"sheet": form.model_dump()}, file=form.file
    )


@router.post("/review-audit")
def review_audit(context: Context, source: Source) -> dict[str, str]:
    return {"job": start_audit(context, *_sheet(context, source))}


@router.post("/suspects")
def suspects(context: Context, audited: Audited) -> HTMLResponse:
    workspace, (sheet, _) = context.workspace, _sheet(context, audited)
    result = context.queue.result(context.queue.find(audited.job)) or {}
    found = review.suspects_in(sheet, result.get("findings", ()))
    decisions = workspace.decisions(sheet)
    pairs = list(zip(found, decisions.on([suspect.task for suspect in found]), strict=True))
    open_ones = [pair for pair in pairs if pair[1] is None]
    done = [pair for pair in pairs if pair[1] is not None]
    uses = Counter(task.answer for task in sheet.tasks if task.answer)
    return context.page(
        "suspects.html",
        suspects=open_ones[:AT_ONCE] + done[:AT_ONCE],
        sheet=sheet,
        undecided=len(open_ones),
        at_once=AT_ONCE,
        labels=sorted(label for label, n in uses.most_common(MOST_LABELS) if n > 1),
        version=version_of_file(sheet.path),
        file=workspace.name(sheet.path),
        corrections=workspace.name(decisions.path),
    )


@router.post("/decide-label")
def decide_label(context: Context, decision: Decision) -> dict[str, str]:
    sheet, checker = _sheet(context, decision)
    if decision.version != version_of_file(sheet.path) or decision.place >= len(sheet.tasks):
        raise InputError("The file has changed. Load this page again.")
    task = sheet.tasks[decision.place]
    answer = task.answer
    if decision.answer:
        answer = review.as_spelled(decision.answer, sheet)
        review.require_checkable(task, answer, sheet, checker)
    prompt = review.prompt_of(task.messages)
    context.workspace.decisions(sheet).put(prompt, answer, replaces=task.answer)
    return {"said": f"Kept: {answer}" if answer == task.answer else f"Corrected to: {answer}"}


@router.post("/decide-reply")
def decide_reply(context: Context, decision: ReplyDecision) -> dict[str, str]:
    run = context.workspace.run(decision.run)
    served = asyncio.run(review.grade_reply(run, decision.grade))
    said = "Marked as right" if served.correct else "Marked as wrong"
    if decision.grade.answer is not None:
        said = f"Corrected to: {served.answer}"
    try:
        sheet, checker = _sheet_of_run(context, run)
    except InputError:  # The feedback still reaches a run that starts from this one.
        return {"said": said}
    decisions, rows = context.workspace.decisions(sheet), review.rows_asking(sheet, served.task)
    if served.answer is not None:
        review.require_checkable(served.task, served.answer, sheet, checker)
    if not rows:
        decisions.put(review.prompt_of(served.messages), served.answer)
    elif decision.grade.answer is not None:
        for row in rows:
            decisions.put(review.prompt_of(row.messages), served.answer, replaces=row.answer)
    elif served.correct and served.answer not in rows[0].answers:
        # The row may be held out, and one key must not bend its label to the model.
        said += f". The file keeps its answer, {rows[0].answer}, unless you type another"
    return {"said": said}
