"""`etude predict`."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from etude.config.common import AskSettings, PredictSettings, validate
from etude.core import blocking
from etude.core.blocking import Stopped, as_progress
from etude.core.errors import EtudeError, InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task, split_kind
from etude.core.text import count
from etude.core.times import time_of
from etude.experience.findings import Calibration
from etude.jobs.predict.answers import Predictor, asking_key, digest_of, prompt_key
from etude.jobs.predict.output import Output, Tally, target_for
from etude.jobs.results import PredictResult
from etude.policy.confidence import calibration_of
from etude.policy.extract import extractor
from etude.runs.origin import Origin, asked_as
from etude.runs.prompts import shared_prompt
from etude.store.outputs import real_path
from etude.store.predictions import kept_answers
from etude.tasks import extras, recorded
from etude.tasks.annotating import Cells, annotated_rows
from etude.tasks.columns import Wanted, find_columns
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.sources import Source, kinds_of, source_names
from etude.tasks.table import Table

COLUMNS = ("prediction", "reply")


def predict(
    run: str | PathLike[str],
    file: Source,
    *,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> PredictResult:
    """Answers unlabelled rows with a run's model, asked as it was in the run.

    After a stop or a failure, the same call goes on, and asks for no answer again.

    Args:
        run: A finished run.
        file: A file, a list of rows or a `datasets.Dataset`.
        out: Where to write the rows, with `prediction`, `reply` and, once the run is calibrated,
            `confidence` added. For a file, by default beside it, as `NAME-predicted`.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude predict`, with underscores.

    Raises:
        InputError: The run, the rows, `out` or a setting cannot be used. Nothing was asked.
        EtudeError: Requests failed, or the file could not be written. The answers are kept.
    """
    options, shown = validate(PredictSettings, settings), as_progress(progress)
    asking, origin = asked_as(run, {n: v for n, v in settings.items() if v is not None})
    if asking.environment:
        raise InputError("A run in an environment has no answers to predict. Use etude eval.")
    is_calibrated = not options.ignore_calibration
    calibration = calibration_of(origin, asking) if is_calibrated else None
    columns = (*COLUMNS, "confidence") if calibration else COLUMNS
    sources = source_names(file)
    target = target_for(out, sources)
    table, rows = _read(file, origin, options, shown)
    rows = _as_asked(rows, "".join(kinds_of(file)), origin, asking, shown)
    output = Output(target, table, columns, shown) if target else None

    keys = [prompt_key(task, asking) if task else None for task in rows]
    prompts: dict[bytes, Task] = {}
    for key, task in zip(keys, rows, strict=True):
        if key and task:
            prompts.setdefault(key, task)
    # A file is known by its place, so that mending one of its rows does not lose the others.
    rows_key = [real_path(as_path(name)) for name in sources] or keys
    job = digest_of(asking_key(origin, asking, is_calibrated=is_calibrated), rows_key).hex()
    with kept_answers(job, [target.path.parent if target else Path.cwd()]) as kept:
        predictor = Predictor(origin, asking, is_calibrated, kept, shown)
        try:
            blocking.run(_answer(predictor, prompts), shown)
            tally = _tally(keys, predictor)
            added = _cells(rows, keys, predictor, calibration)
            written = output.write(added, tally) if output else None
        except EtudeError as error:
            raise type(error)(f"{error} {_way_on(predictor)}".strip()) from error
        kept.is_finished = not tally.to_retry

    n = sum(task is not None for task in rows)
    unanswered = n - sum(prediction is not None for prediction, *_ in added)
    if tally.failed:
        retry = " The same command asks for those again, and no others." if tally.to_retry else ""
        shown.warn(f"{count(tally.failed, 'row')} got no reply.{retry}")
    if empty := tally.without_reply - tally.failed:
        shown.warn(f"The model's reply to {count(empty, 'row')} was empty.")
    if (unusable := unanswered - tally.without_reply) > 0:
        sure = " that is sure enough" if calibration and calibration.max_error else ""
        shown.warn(f"No usable answer{sure} for {count(unusable, 'row')}. See their reply column.")
    return PredictResult(
        n=n,
        unanswered=unanswered,
        out=written,
        rows=annotated_rows(table, columns, added),
        failed=tally.failed,
    )


def _read(
    file: Source, trained: Origin, options: PredictSettings, progress: Progress
) -> tuple[Table, list[Task | None]]:
    """From the columns that the user names, or else those that the run was trained on."""
    asked = (
        vars(options)
        if options.prompt_column or options.prompt_template
        else trained.record["settings"]
    )
    column, template = asked.get("prompt_column"), asked.get("prompt_template")
    wanted = Wanted(column, prompt_template=template, needs_answer=False)
    if not (column or template):
        with trained.folder.database() as database:
            known = database.tasks("train", limit=1) + database.tasks("test", limit=1)
        names = list(known[0].fields) if known else []
        with suppress(InputError):  # A run of plain text or of whole chats had no such column.
            found = find_columns(names, wanted.for_columns(names), "the run")
            wanted = replace(wanted, usual_prompt=found.prompt)
    reading = recorded.as_trained(Reading(wanted, usual_split="test"), trained.record)
    return load_prompts(file, reading, progress)


def _as_asked(
    rows: Sequence[Task | None],
    kind_of_file: str,
    origin: Origin,
    asking: AskSettings,
    progress: Progress,
) -> list[Task | None]:
    """Each with a kind, and with all that the run put before its questions."""
    prompt = shared_prompt(origin, origin.record["system"])
    asked = [row and prompt.apply(replace(row, kind=row.kind or kind_of_file)) for row in rows]
    tasks = [task for task in asked if task]
    extras.require_tools(tasks, has_tools=asking.is_interactive)
    if asking.time_column and (n := sum(not time_of(t, asking.time_column) for t in tasks)):
        progress.warn(f"{count(n, 'row')} with no {asking.time_column}: those see all up to today.")
    kinds = {split_kind(name)[0] for name in origin.record["checker"]}
    if kinds and "" not in kinds and any(task.kind not in kinds for task in tasks):
        progress.warn(
            f"The run reads answers by kind ({', '.join(sorted(kinds))}). A row with none of those "
            "in a kind column, or as its file's name, gets its whole reply as the prediction."
        )
    return asked


async def _answer(predictor: Predictor, prompts: Mapping[bytes, Task]) -> None:
    try:
        await predictor.run(prompts)
    except asyncio.CancelledError:
        raise Stopped(f"Stopped. {_way_on(predictor)}".strip()) from None
    if predictor.failures and not predictor.answers:
        reason = next(iter(predictor.failures.values())).reason
        raise EtudeError(f"No row got a reply: {reason}.")


def _way_on(predictor: Predictor) -> str:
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


def _cells(
    rows: Sequence[Task | None],
    keys: Sequence[bytes | None],
    predictor: Predictor,
    calibration: Calibration | None,
) -> list[Cells]:
    extract = extractor(predictor.origin)

    def cells(task: Task | None, key: bytes | None) -> tuple[str | None, str | None, float | None]:
        if task is None or key is None:
            return None, None, None
        if (answer := predictor.answers.get(key)) is None:
            return None, "", None
        is_withheld = calibration is not None and calibration.abstains(answer.confidence or 0)
        prediction = None if answer.is_truncated or is_withheld else extract(answer.reply, task)
        confidence = None if answer.confidence is None else round(answer.confidence, 4)
        return prediction, answer.reply, confidence

    width = 3 if calibration else 2
    return [cells(task, key)[:width] for task, key in zip(rows, keys, strict=True)]
