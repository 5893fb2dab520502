"""How a file would be read and trained on, without a model and without writing anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from etude.checkers.specs import parse_specs
from etude.config.base import validate
from etude.config.common import TaskSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task, column_key
from etude.jobs.train import plan as training
from etude.tasks.columns import as_field
from etude.tasks.images import QUESTION, holds_image, is_file_name
from etude.tasks.loading import load_tasks
from etude.tasks.sources import read_tables

AN_IMAGE = "(an image)"
SHOWN_ROWS = 3


class Notes(Progress):
    """Keeps what a job says."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)


@dataclass(frozen=True)
class Sheet:
    """A file, read with some settings.

    Attributes:
        columns: The first cells of each.
        problem: Why no tasks could be made of its rows.
    """

    path: Path
    settings: TaskSettings
    columns: dict[str, list[str]]
    tasks: list[Task] = field(default_factory=list)
    problem: str | None = None

    @property
    def prompt_columns(self) -> list[str]:
        if not self.tasks or (layout := self.tasks[0].layout) is None:
            return []
        fields = map(column_key, self.settings.wanted().template_fields())
        names = {column_key(spelled): n for n in self.columns for spelled in (as_field(n), n)}
        asked = [layout.prompt] if layout.prompt else [names.get(name, name) for name in fields]
        return [*layout.images, *layout.context, *asked, *layout.options]

    @property
    def answer_columns(self) -> list[str]:
        if not self.tasks or (layout := self.tasks[0].layout) is None:
            return []
        return [layout.answer] if layout.answer else list(layout.answer_fields)


def read_sheet(path: Path, given: Mapping[str, Any], checker: str | None = None) -> Sheet:
    """Raises only if the file has no rows at all."""
    settings = validate(TaskSettings, given)
    status = path.stat()
    sheet = _read(path, (status.st_mtime_ns, status.st_size), settings.model_dump_json(), checker)
    if "image" in (sheet.problem or ""):  # That file may be mended while this one stays.
        _read.cache_clear()
    return sheet


@lru_cache(maxsize=4)
def _read(path: Path, _version: tuple[int, int], settings_json: str, checker: str | None) -> Sheet:
    settings = TaskSettings.model_validate_json(settings_json)
    (table,) = read_tables(path, settings.wanted())
    first = list(zip(table.numbers, table.rows[:SHOWN_ROWS], strict=False))
    shown = [table.as_shown(number, row, row) for number, row in first]
    columns = {
        name: [_in_short(row[name]) for row in shown if row.get(name) is not None]
        for name in table.names()
    }
    try:
        tasks = load_tasks(path, settings.reading(parse_specs(checker)), Progress()).tasks
    except InputError as error:
        return Sheet(path, settings, columns, problem=str(error))
    return Sheet(path, settings, columns, tasks)


def _is_image(shown: str) -> bool:
    return shown == AN_IMAGE or is_file_name(shown)


def _in_short(cell: Any) -> str:
    return AN_IMAGE if holds_image(cell) else str(cell)


def with_columns(
    path: Path, prompts: Sequence[str], answers: Sequence[str], checker: str | None
) -> Sheet:
    """Under the fewest settings that make prompts and answers of just these columns."""
    answered: dict[str, Any] = {"answer_column": list(answers)}
    firsts = read_sheet(path, {}, checker).columns
    images = [name for name in prompts if any(map(_is_image, firsts.get(name, ())))]
    texts = [name for name in prompts if name not in images]
    fields = list(map(as_field, texts))
    named: list[dict[str, Any]] = [{"prompt_template": QUESTION}]
    if len(texts) == 1:
        named = [{"prompt_column": texts[0]}, {"prompt_template": f"{{{fields[0]}}}"}]
    elif texts:
        named = [{"prompt_template": "\n".join(f"{name}: {{{name}}}" for name in fields)}]
    named = [each | {"image_column": images} for each in named]
    choices = [{}, answered, *(answered | each for each in named)]
    for given in choices:
        sheet = read_sheet(path, given, checker)
        if set(sheet.prompt_columns) == set(prompts) and set(sheet.answer_columns) == set(answers):
            break
    return sheet


@dataclass(frozen=True)
class TrainPreview:
    checker: list[str]
    train: int
    validation: int
    test: int
    system: str | None
    notes: list[str]
    warnings: list[str]


def preview_training(arguments: Mapping[str, Any]) -> TrainPreview:
    """Raises what `etude train` would before it loads a model."""
    said = Notes()
    job = training.plan("train", arguments, said)
    return TrainPreview(
        checker=job.record.checker,
        train=len(job.splits.train),
        validation=len(job.splits.validation),
        test=len(job.splits.test),
        system=job.splits.system,
        notes=said.notes,
        warnings=said.warnings,
    )
