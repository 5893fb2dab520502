"""Reads the run and the rows, and finds which prompts to ask."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task
from etude.jobs.predict.answers import asking_key, digest_of, prompt_key
from etude.jobs.predict.asking import Asking
from etude.jobs.predict.fields import FieldColumns, field_columns
from etude.jobs.predict.output import Target, target_for
from etude.store.outputs import real_path
from etude.tasks.sources import Source, source_names
from etude.tasks.table import Table
from etude.tasks.writers import free_names


@dataclass(frozen=True)
class PredictJob(Asking):
    """
    Attributes:
        rows: A task for each row of `table`, or None for a row with no prompt.
        keys: For each of those, its `prompt_key`. Rows with the same key are asked once.
        target: None if the answers are only returned.
        digest: Names the kept answers, so that the same call finds them again.
        fields: Where the answers are JSON objects, their columns, in place of `prediction`.
    """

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
    asking = Asking.of(path, given, progress)
    run, settings, answering = asking.run, asking.settings, asking.answering
    sources = source_names(file)
    target = target_for(out, sources)
    table, rows = asking.read(file, progress)
    keys = [prompt_key(task, settings) if task else None for task in rows]
    # A file is known by its place, so that mending one of its rows does not lose the others.
    rows_key = [real_path(as_path(name)) for name in sources] or keys
    key = asking_key(run, settings, answering, is_calibrated=asking.uses_calibration)
    digest = digest_of(key, rows_key)
    return PredictJob(
        **vars(asking),
        table=table,
        rows=rows,
        keys=keys,
        target=target,
        digest=digest.hex(),
        fields=field_columns(
            run, answering.answer_format, [task for task in rows if task], progress
        ),
    )
