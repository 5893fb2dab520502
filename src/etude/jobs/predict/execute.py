"""Answers the rows, and writes them out with their new columns."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from etude.checkers.reading import answer_part
from etude.core.blocking import Stopped
from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.experience.findings import Calibration
from etude.jobs.predict.answers import Predictor, digest_of
from etude.jobs.predict.output import Output, Tally
from etude.jobs.predict.plan import PredictJob
from etude.jobs.results import PredictResult
from etude.policy.extract import extractor
from etude.store.predictions import Answer, kept_answers
from etude.tasks.annotating import Cells, annotated_rows


@dataclass(frozen=True)
class _Row:
    """`has_more` says that its answer has a field for which there is no column."""

    cells: Cells
    is_answered: bool = False
    has_more: bool = False


async def execute(job: PredictJob, progress: Progress) -> PredictResult:
    output = Output(job.target, job.table, job.columns, progress) if job.target else None
    prompts: dict[bytes, Task] = {}
    for key, task in zip(job.keys, job.rows, strict=True):
        if key and task:
            prompts.setdefault(key, task)

    fallback_folder = job.target.path.parent if job.target else Path.cwd()
    with kept_answers(job.digest, [fallback_folder]) as kept:
        predictor = Predictor(
            run=job.run,
            settings=job.settings,
            answering=job.answering,
            uses_calibration=job.uses_calibration,
            kept=kept,
            progress=progress,
        )
        try:
            await _answer(predictor, prompts)
            tally = _tally(job.keys, predictor)
            rows = _rows(job, predictor.answers)
            added = [row.cells for row in rows]
            written = output.write(added, tally) if output else None
        except EtudeError as error:
            raise type(error)(f"{error} {_how_to_resume(predictor)}".strip()) from error
        kept.is_finished = not tally.to_retry

    n = sum(task is not None for task in job.rows)
    unanswered = n - sum(row.is_answered for row in rows)
    _warn_of_gaps(tally, unanswered, job.calibration, progress)
    if more := sum(row.has_more for row in rows):
        progress.warn(f"{count(more, 'row')} got a field that has no column. See the reply.")
    return PredictResult(
        n=n,
        unanswered=unanswered,
        out=written,
        rows=annotated_rows(job.table, job.columns, added),
        failed=tally.failed,
    )


async def _answer(predictor: Predictor, prompts: Mapping[bytes, Task]) -> None:
    try:
        await predictor.answer(prompts)
    except asyncio.CancelledError:
        raise Stopped(f"Stopped. {_how_to_resume(predictor)}".strip()) from None
    if predictor.failures and not predictor.answers:
        reason = next(iter(predictor.failures.values())).reason
        raise EtudeError(f"No row got a reply: {reason}.")


def _how_to_resume(predictor: Predictor) -> str:
    if not (kept := sum(bool(answer.reply.strip()) for answer in predictor.answers.values())):
        return ""
    folder = predictor.kept.folder
    return f"The same command goes on, with the {count(kept, 'answer')} kept in {folder}."


def _tally(keys: Sequence[bytes | None], predictor: Predictor) -> Tally:
    failures = [predictor.failures[key] for key in keys if key in predictor.failures]
    answers = [predictor.answers[key] for key in keys if key in predictor.answers]
    return Tally(
        prompts=digest_of(keys).hex(),
        failed=len(failures),
        to_retry=sum(not failure.is_too_long for failure in failures),
        without_reply=len(failures) + sum(not answer.reply.strip() for answer in answers),
        whole=sum(bool(answer.reply.strip()) and not answer.is_truncated for answer in answers),
    )


def _rows(job: PredictJob, answers: Mapping[bytes, Answer]) -> list[_Row]:
    """For each row, the values of `job.columns`."""
    extract = extractor(job.run, job.answering.answer_format)
    calibration, fields = job.calibration, job.fields
    blank = [None] * (len(fields.paths) if fields else 1)

    def last_cells(reply: str | None, confidence: float | None = None) -> Cells:
        if calibration is None:
            return [reply]
        return [reply, None if confidence is None else round(confidence, 4)]

    def row(task: Task | None, key: bytes | None) -> _Row:
        if task is None or key is None:
            return _Row([*blank, *last_cells(None)])
        if (answer := answers.get(key)) is None:
            return _Row([*blank, *last_cells("")])
        last = last_cells(answer.reply, answer.confidence)
        if not job.is_usable(answer):
            return _Row([*blank, *last])
        prediction = extract(answer.reply, task)
        if fields is None:
            return _Row([prediction, *last], is_answered=prediction is not None)
        if (objects := fields.objects(answer_part(answer.reply, task.prompt), prediction)) is None:
            return _Row([*blank, *last])
        cells = [*fields.cells(objects), *last]
        return _Row(cells, is_answered=True, has_more=fields.has_more(objects))

    return [row(task, key) for task, key in zip(job.rows, job.keys, strict=True)]


def _warn_of_gaps(
    tally: Tally, unanswered: int, calibration: Calibration | None, progress: Progress
) -> None:
    if tally.failed:
        retry = " The same command asks for those again, and no others." if tally.to_retry else ""
        progress.warn(f"{count(tally.failed, 'row')} got no reply.{retry}")
    if empty := tally.without_reply - tally.failed:
        progress.warn(f"The model's reply to {count(empty, 'row')} was empty.")
    if (unusable := unanswered - tally.without_reply) > 0:
        sure = " that is sure enough" if calibration and calibration.max_error else ""
        progress.warn(
            f"No usable answer{sure} for {count(unusable, 'row')}. See their reply column."
        )
