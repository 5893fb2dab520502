"""`etude predict`."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from etude.api import running
from etude.api.answerer import open_answerer
from etude.api.extracting import extractor
from etude.api.gauges import calibration_of, open_gauge
from etude.api.origin import Origin, asked_as
from etude.api.results import PredictResult
from etude.api.running import as_progress
from etude.api.settings import AskSettings, PredictSettings, validate
from etude.core.attempt import Attempt
from etude.core.errors import InputError, RequestFailed, TooLong
from etude.core.messages import Message
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Problem, Task, split_kind
from etude.core.text import count
from etude.core.times import time_of
from etude.core.waiting import each
from etude.store.outputs import check_output, replacing
from etude.tasks.annotating import annotate, annotated_rows
from etude.tasks.columns import Wanted, find_columns
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.prompting import with_system
from etude.tasks.sources import Source, kinds_of, source_names
from etude.tasks.table import Table
from etude.tasks.writers import writer_for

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

    Args:
        run: A finished run.
        file: A file, a list of rows or a `datasets.Dataset`.
        out: Where to write the rows, with `prediction`, `reply` and, once the run is calibrated,
            `confidence` added. For a file, by default beside it, as `NAME-predicted`.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude predict`, with underscores.
    """
    options, shown = validate(PredictSettings, settings), as_progress(progress)
    asking, trained = asked_as(run, {n: v for n, v in settings.items() if v is not None})
    if asking.environment:
        raise InputError("A run in an environment has no answers to predict. Use etude eval.")
    table, rows = _read(file, trained, options, shown)
    target = _target(out, source_names(file))

    tasks = with_system([task for task in rows if task], trained.record["system"])
    if asking.time_column and (n := sum(not time_of(t, asking.time_column) for t in tasks)):
        shown.warn(f"{count(n, 'row')} with no {asking.time_column}: those see all up to today.")
    kind_of_file = "".join(kinds_of(file))
    tasks = [replace(task, kind=task.kind or kind_of_file) for task in tasks]
    kinds = {split_kind(name)[0] for name in trained.record["checker"]}
    if kinds and "" not in kinds and any(task.kind not in kinds for task in tasks):
        shown.warn(
            f"The run reads answers by kind ({', '.join(sorted(kinds))}). A row with none of those "
            "in a kind column, or as its file's name, gets its whole reply as the prediction."
        )
    answers = running.run(_answer(tasks, trained, asking, shown), shown) if tasks else {}
    calibration, extract = calibration_of(trained, asking), extractor(trained)
    columns, answered = COLUMNS + ("confidence",) * bool(calibration), iter(tasks)

    def cells(task: Task) -> tuple[Any, ...]:
        attempt, chance = answers[task.messages]
        is_withheld = calibration is not None and calibration.abstains(chance or 0)
        is_usable = not (attempt.truncated or attempt.trouble or is_withheld)
        found = extract(attempt.reply, task) if is_usable else None
        return found, attempt.reply, None if chance is None else round(chance, 4)

    added = [(cells(next(answered)) if row else (None,) * 3)[: len(columns)] for row in rows]
    unanswered = sum(reply is not None and answer is None for answer, reply, *_ in added)
    if unanswered:
        sure = " that is sure enough" if calibration and calibration.max_error else ""
        shown.warn(
            f"No usable answer{sure} for {count(unanswered, 'row')}. See their reply column."
        )
    if target is not None:
        with replacing(target, "predict") as path:
            annotate(table, columns, added, target, path)
    return PredictResult(len(tasks), unanswered, target, annotated_rows(table, columns, added))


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
    return load_prompts(file, Reading(wanted, usual_split="test"), progress)


def _target(out: str | PathLike[str] | None, sources: Sequence[str]) -> Path | None:
    if out is not None:
        target = as_path(out)
    elif sources and (source := as_path(sources[0])).is_file():
        source = source.with_suffix("") if source.suffix.lower() == ".gz" else source
        suffix = {".txt": ".csv", ".ndjson": ".jsonl"}.get(source.suffix.lower(), source.suffix)
        names = (
            f"{source.stem}-predicted{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1)
        )
        target = next(path for path in map(source.with_name, names) if not path.exists())
    else:
        return None
    writer_for(target)
    check_output(target, "predict", sources)
    return target


async def _answer(
    tasks: Sequence[Task], origin: Origin, settings: AskSettings, progress: Progress
) -> dict[tuple[Message, ...], tuple[Attempt, float | None]]:
    """Each distinct prompt once, with its confidence if the run is calibrated."""
    prompts = {task.messages: task for task in tasks}
    answers: dict[tuple[Message, ...], tuple[Attempt, float | None]] = {}
    async with open_answerer(
        settings, origin.built_in, origin.record["labels"], progress
    ) as answerer:
        gauge = await open_gauge(origin, answerer, progress)
        sampler = gauge.watching(answerer.sampler) if gauge else answerer.sampler

        async def answer(task: Task) -> None:
            problem, chance = Problem(task.messages, 0, task), None
            try:
                attempt = await answerer.strategy(problem, sampler)
                chance = await gauge.read(problem, attempt) if gauge else None
            except (TooLong, RequestFailed) as error:
                attempt, trouble = Attempt(""), str(error).rstrip(".")
            else:
                trouble = attempt.trouble
            if trouble:
                progress.warn(f"{task.origin} gets no answer: {trouble}.")
            answers[task.messages] = attempt, chance
            progress.advance()

        progress.begin("Answering", len(prompts))
        await each(prompts.values(), answer, answerer.at_once)
    return answers
