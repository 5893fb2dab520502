"""Answers the rows, and writes them out with their new columns."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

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


async def execute(job: PredictJob, progress: Progress) -> PredictResult:
    output = Output(job.target, job.table, job.columns, progress) if job.target else None
    prompts: dict[bytes, Task] = {}
    for key, task in zip(job.keys, job.rows, strict=True):
        if key and task:
            prompts.setdefault(key, task)

    fallback_folder = job.target.path.parent if job.target else Path.cwd()
    with kept_answers(job.digest, [fallback_folder]) as kept:
        predictor = Predictor(job.run, job.settings, job.uses_calibration, kept, progress)
        try:
            await _answer(predictor, prompts)
            tally = _tally(job.keys, predictor)
            added = _cells(job, predictor.answers)
            written = output.write(added, tally) if output else None
        except EtudeError as error:
            raise type(error)(f"{error} {_how_to_resume(predictor)}".strip()) from error
        kept.is_finished = not tally.to_retry

    n = sum(task is not None for task in job.rows)
    unanswered = n - sum(prediction is not None for prediction, *_ in added)
    _warn_of_gaps(tally, unanswered, job.calibration, progress)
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


def _cells(job: PredictJob, answers: Mapping[bytes, Answer]) -> list[Cells]:
    """For each row, the values of `job.columns`."""
    extract = extractor(job.run)
    calibration = job.calibration

    def cells(task: Task | None, key: bytes | None) -> tuple[str | None, str | None, float | None]:
        if task is None or key is None:
            return None, None, None
        if (answer := answers.get(key)) is None:
            return None, "", None
        is_withheld = calibration is not None and calibration.abstains(answer.confidence or 0)
        prediction = None if answer.is_truncated or is_withheld else extract(answer.reply, task)
        confidence = None if answer.confidence is None else round(answer.confidence, 4)
        return prediction, answer.reply, confidence

    width = len(job.columns)
    return [cells(task, key)[:width] for task, key in zip(job.rows, job.keys, strict=True)]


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
