"""How a run is asked new rows: its settings, and from rows to the tasks that it answers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

from etude.config.base import validate
from etude.config.common import AskSettings
from etude.config.predict import PredictSettings
from etude.core.calls import is_call_task
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task, split_kind
from etude.core.text import count
from etude.core.times import time_of
from etude.experience.findings import Calibration
from etude.jobs import schemas
from etude.policy.confidence import calibration_of
from etude.runs.answering import Answering, for_serving
from etude.runs.inherit import resolve_run
from etude.runs.prompts import shared_prompt
from etude.runs.run import Run
from etude.store.predictions import Answer
from etude.tasks import extras, recorded
from etude.tasks.columns import Wanted, find_columns
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.readers.objects import as_list, is_series
from etude.tasks.shared_prompt import SharedPrompt
from etude.tasks.sources import Source, kinds_of, source_names
from etude.tasks.table import Table


@dataclass(frozen=True)
class Asking:
    """
    Attributes:
        uses_calibration: False if the user has set the run's calibration aside.
    """

    run: Run
    settings: AskSettings
    answering: Answering
    uses_calibration: bool
    calibration: Calibration | None
    reading: Reading
    prompt: SharedPrompt

    @classmethod
    def of(cls, path: str | PathLike[str], given: Mapping[str, Any], progress: Progress) -> Self:
        options = validate(PredictSettings, given)
        settings, run = resolve_run(path, given)
        if settings.environment:
            raise InputError("A run in an environment has no answers to predict. Use etude eval.")
        answering = for_serving(settings, run, progress, wants_rival=options.rival)
        uses_calibration = not options.ignore_calibration
        return cls(
            run=run,
            settings=settings,
            answering=answering,
            uses_calibration=uses_calibration,
            calibration=calibration_of(run, settings, answering) if uses_calibration else None,
            reading=_reading(run, options, runs_tools=settings.is_interactive),
            prompt=shared_prompt(run, run.record.system),
        )

    def read(self, source: Source, progress: Progress) -> tuple[Table, list[Task | None]]:
        """A task for each row, as it is asked, or None for a row with no prompt."""
        table, rows = load_prompts(self._with_column(source), self.reading, progress)
        return table, self._as_asked(rows, "".join(kinds_of(source)), progress)

    def row_of(self, text: str) -> dict[str, str]:
        """A bare text fills the one column that the run's prompts were made from."""
        wanted = self.reading.wanted
        columns = list(dict.fromkeys(wanted.template_fields()))
        if wanted.usual_images:
            columns += [*wanted.usual_images, *filter(None, [self.run.record.reading.prompt])]
        if len(columns) > 1:
            raise InputError(f"The run's prompts need the columns {', '.join(columns)}.")
        return {columns[0] if columns else wanted.prompt_column or "prompt": text}

    def is_usable(self, answer: Answer) -> bool:
        """Whether it is whole, and sure enough."""
        is_withheld = self.calibration and self.calibration.abstains(answer.confidence or 0)
        return not (answer.is_truncated or is_withheld)

    def _with_column(self, source: Source) -> Source:
        if source_names(source) or not (is_series(source) or isinstance(source, list | tuple)):
            return source
        return [self.row_of(item) if isinstance(item, str) else item for item in as_list(source)]

    def _as_asked(
        self, rows: Sequence[Task | None], kind_of_file: str, progress: Progress
    ) -> list[Task | None]:
        """Each with a kind, and with all that the run put before its questions."""
        run, settings, prompt = self.run, self.settings, self.prompt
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
                f"The run reads answers by kind ({', '.join(sorted(kinds))}). A row with none of "
                "those in a kind column, or as its file's name, gets its whole reply as the "
                "prediction."
            )
        return asked


def _reading(run: Run, options: PredictSettings, *, runs_tools: bool) -> Reading:
    """From the columns that the user names, or else those that the run was trained on."""
    image_column = tuple(options.image_column)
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
    wanted = replace(wanted, image_column=image_column)
    return recorded.as_trained(Reading(wanted, usual_split="test"), run.record)
