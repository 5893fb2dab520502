"""From what the form of a new run says to the commands that do it.

The form has no field that can name code, a command, a host or a file outside the folder.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from etude.checkers.specs import Spec, parse_specs
from etude.config.words import as_flags
from etude.core.errors import InputError
from etude.jobs.dataset import resolve_checkers
from etude.jobs.preview import (
    Notes,
    Sheet,
    TrainPreview,
    preview_training,
    read_sheet,
    with_columns,
)
from etude.webapp.workspace import Workspace

Checker = Literal["exact", "number", "math", "choice", "set", "json", "f1"]
CHECKERS: dict[Checker, str] = {
    "exact": "The same text, apart from case and spacing",
    "number": "The same number",
    "math": "An equal formula",
    "choice": "The same lettered option",
    "set": "The same labels, in any order",
    "json": "The same JSON",
    "f1": "The words in common",
}
COLUMN_SETTINGS = (
    "prompt_column",
    "answer_column",
    "prompt_template",
    "answer_separator",
    "image_column",
)
_blank_is_none = BeforeValidator(lambda value: value or None)
Text = Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*$")]


class SheetForm(BaseModel):
    """With no columns, etude chooses them."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    file: Text
    prompt: list[Text] = Field([], max_length=100)
    answer: list[Text] = Field([], max_length=100)
    checker: Annotated[Checker | None, _blank_is_none] = None

    def sheet(self, workspace: Workspace) -> Sheet:
        path = workspace.data_file(self.file)
        if not (self.prompt or self.answer):
            return read_sheet(path, {}, self.checker)
        if not (self.prompt and self.answer):
            lacking = "answers" if self.prompt else "prompts"
            raise InputError(f"Tick the column that holds the {lacking}.")
        if both := set(self.prompt) & set(self.answer):
            raise InputError(f"The model would read its answers in the column {min(both)!r}.")
        return with_columns(path, self.prompt, self.answer, self.checker)


class RunForm(SheetForm):
    minutes: float = Field(10, gt=0, le=100_000)
    model: Text = ""
    system: Text = ""
    test: Text = ""
    without_corrections: bool = False


def column_settings(sheet: Sheet) -> dict[str, Any]:
    return sheet.settings.model_dump(include=set(COLUMN_SETTINGS), exclude_defaults=True)


def require_plain_checker(sheet: Sheet, checker: str | None) -> None:
    """A file's own rows can choose a checker that runs their tests, and so their code."""
    if sheet.problem:
        raise InputError(sheet.problem)
    _require_no_code(parse_specs(checker) or resolve_checkers([], sheet.tasks, Notes()))


def _require_no_code(specs: list[Spec]) -> None:
    if others := [spec.name for spec in specs if spec.name not in get_args(Checker)]:
        raise InputError(
            f"These tasks need the checker {others[0]}. The app starts only checkers that compare "
            "answers and run no code, so train on them from the command line."
        )


def audit_words(workspace: Workspace, sheet: Sheet, checker: str | None) -> list[str]:
    require_plain_checker(sheet, checker)
    flags = as_flags(column_settings(sheet) | {"checker": checker})
    return ["audit", workspace.word(sheet.path), *flags]


def version_of_file(path: Path) -> str:
    status = path.stat()
    return f"{status.st_mtime_ns}-{status.st_size}"


@dataclass(frozen=True)
class PlannedRun:
    """`words` lack only the folder."""

    sheet: Sheet
    preview: TrainPreview
    words: list[str]


def plan_run(workspace: Workspace, form: RunForm, sheet: Sheet) -> PlannedRun:
    require_plain_checker(sheet, form.checker)
    settings = column_settings(sheet) | {"checker": form.checker}
    settings["system"] = form.system.strip().replace("\r\n", "\n") or None
    files = {}
    if form.test:
        files["test"] = workspace.data_file(form.test)
    if not form.without_corrections and (corrections := workspace.frozen_corrections(sheet)):
        files["corrections"] = corrections
    model = workspace.model(form.model.strip()) if form.model.strip() else None

    in_full = {"tasks": sheet.path, "out": workspace.new_run(sheet.path, ()), **files}
    if model is not None and (workspace.root / model).is_dir():
        in_full["model"] = workspace.root / model
    versions = tuple(version_of_file(path) for path in (sheet.path, *files.values()))
    given = {name: value for name, value in (settings | in_full).items() if value is not None}
    hashable = tuple((n, tuple(v) if isinstance(v, list) else v) for n, v in given.items())
    preview = _preview(hashable, versions)
    _require_no_code(parse_specs(preview.checker))  # A run to start from may hand its own down.

    named = {name: workspace.word(path) for name, path in files.items()}
    flags = as_flags(settings | named | {"model": model, "minutes": form.minutes})
    return PlannedRun(sheet, preview, ["train", workspace.word(sheet.path), *flags])


@lru_cache(maxsize=16)
def _preview(arguments: tuple[tuple[str, Any], ...], _versions: tuple[str, ...]) -> TrainPreview:
    return preview_training(dict(arguments))
