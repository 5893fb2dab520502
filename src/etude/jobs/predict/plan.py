"""Reads the run and the rows, and finds which prompts to ask."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from etude.config.base import validate
from etude.config.common import AskSettings
from etude.config.predict import PredictSettings
from etude.core.calls import is_call_task
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task, split_kind
from etude.core.text import count
from etude.core.times import time_of
from etude.experience.findings import Calibration
from etude.jobs import schemas
from etude.jobs.predict.answers import asking_key, digest_of, prompt_key
from etude.jobs.predict.fields import FieldColumns, field_columns
from etude.jobs.predict.output import Target, target_for
from etude.policy.confidence import calibration_of
from etude.runs.answering import Answering, for_serving
from etude.runs.inherit import resolve_run
from etude.runs.prompts import shared_prompt
from etude.runs.run import Run
from etude.store.outputs import real_path
from etude.tasks import extras, recorded
from etude.tasks.columns import Wanted, find_columns
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.sources import Source, kinds_of, source_names
from etude.tasks.table import Table
from etude.tasks.writers import free_names


@dataclass(frozen=True)
class PredictJob:
    """
    Attributes:
        uses_calibration: False if the user has set the run's calibration aside.
        rows: A task for each row of `table`, or None for a row with no prompt.
        keys: For each of those, its `prompt_key`. Rows with the same key are asked once.
        target: None if the answers are only returned.
        digest: Names the kept answers, so that the same call finds them again.
        fields: Where the answers are JSON objects, their columns, in place of `prediction`.
    """

    run: Run
    settings: AskSettings
    answering: Answering
    uses_calibration: bool
    calibration: Calibration | None
    table: Table
    rows: list[Task | None]
    keys: list[bytes | None]
    target: Target | None
    digest: str
    fields: FieldColumns | None

    @property
    def columns(self) -> list[str]:
        """Those that are added to the table. A field named like one of the last gives way."""
        last = ["reply"] if self.calibration is None else ["reply", "confidence"]
        first = self.fields.names if self.fields else ["prediction"]
        names = free_names([*last, *first], self.table.names())
        return names[len(last) :] + names[: len(last)]


def plan(
    path: str | PathLike[str],
    file: Source,
    out: str | PathLike[str] | None,
    given: Mapping[str, Any],
    progress: Progress,
) -> PredictJob:
    options = validate(PredictSettings, given)
    settings, run = resolve_run(path, given)
    if settings.environment:
        raise InputError("A run in an environment has no answers to predict. Use etude eval.")
    answering = for_serving(settings, run, progress, wants_rival=options.rival)
    uses_calibration = not options.ignore_calibration
    calibration = calibration_of(run, settings, answering) if uses_calibration else None
    sources = source_names(file)
    target = target_for(out, sources)
    table, rows = _read(file, run, options, progress, runs_tools=settings.is_interactive)
    rows = _as_asked(rows, "".join(kinds_of(file)), run, settings, progress)
    keys = [prompt_key(task, settings) if task else None for task in rows]
    # A file is known by its place, so that mending one of its rows does not lose the others.
    rows_key = [real_path(as_path(name)) for name in sources] or keys
    asking = asking_key(run, settings, answering, is_calibrated=uses_calibration)
    digest = digest_of(asking, rows_key)
    return PredictJob(
        run=run,
        settings=settings,
        answering=answering,
        uses_calibration=uses_calibration,
        calibration=calibration,
        table=table,
        rows=rows,
        keys=keys,
        target=target,
        digest=digest.hex(),
        fields=field_columns(
            run, answering.answer_format, [task for task in rows if task], progress
        ),
    )


def _read(
    file: Source, run: Run, options: PredictSettings, progress: Progress, *, runs_tools: bool
) -> tuple[Table, list[Task | None]]:
    """From the columns that the user names, or else those that the run was trained on."""
    if not (options.prompt_column or options.prompt_template):
        stored = run.record.settings_among(["prompt_column", "prompt_template"])
        options = validate(PredictSettings, stored)
    column, template = options.prompt_column, options.prompt_template
    shows_tools = run.record.reading.has_calls and not runs_tools
    wanted = Wanted(column, prompt_template=template, needs_answer=False, shows_tools=shows_tools)
    if not (column or template):
        with run.folder.database() as database:
            known = database.tasks("train", limit=1) + database.tasks("test", limit=1)
        names = list(known[0].fields) if known else []
        with suppress(InputError):  # A run of plain text or of whole chats had no such column.
            found = find_columns(names, wanted.for_columns(names), "the run")
            wanted = replace(wanted, usual_prompt=found.prompt)
    reading = recorded.as_trained(Reading(wanted, usual_split="test"), run.record)
    return load_prompts(file, reading, progress)


def _as_asked(
    rows: Sequence[Task | None],
    kind_of_file: str,
    run: Run,
    settings: AskSettings,
    progress: Progress,
) -> list[Task | None]:
    """Each with a kind, and with all that the run put before its questions."""
    prompt = shared_prompt(run, run.record.system)
    filled = [replace(row, kind=row.kind or kind_of_file) for row in rows if row]
    shown = iter(schemas.as_in_run(filled, run, run.built_in, settings.database))
    asked = [prompt.apply(next(shown)) if row else None for row in rows]
    tasks = [task for task in asked if task]
    extras.require_tools(tasks, has_tools=settings.is_interactive)
    kinds = {split_kind(name)[0] for name in run.record.checker}
    needs_tools = run.record.reading.has_calls and kinds == {""}
    if needs_tools and tasks and not any(map(is_call_task, tasks)):
        raise InputError(
            "The run's rows had different tools, so each new row needs its own. List them in a "
            "column named tools."
        )
    column = settings.time_column
    if column and (undated := sum(not time_of(task, column) for task in tasks)):
        progress.warn(f"{count(undated, 'row')} with no {column}: those see all up to today.")
    if kinds and "" not in kinds and any(task.kind not in kinds for task in tasks):
        progress.warn(
            f"The run reads answers by kind ({', '.join(sorted(kinds))}). A row with none of those "
            "in a kind column, or as its file's name, gets its whole reply as the prediction."
        )
    return asked
