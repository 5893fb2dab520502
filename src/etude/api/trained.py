"""A finished training run, as the commands that use its model see it."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from etude.api.settings import TrainSettings, validate
from etude.core.errors import InputError
from etude.store.run import RunFolder


@dataclass(frozen=True)
class Trained:
    folder: RunFolder
    record: dict[str, Any]
    settings: TrainSettings

    @classmethod
    def open(cls, path: str | PathLike[str], *, needs_model: bool = True) -> "Trained":
        folder = run_at(path) or RunFolder(path)
        record = folder.read()
        if record.get("kind") != "train":
            raise InputError(f"{folder.path} is an evaluation, and this needs a training run.")
        if needs_model and not (folder.model.is_dir() and folder.result()):
            raise InputError(
                f"{folder.path} has not finished, so it has no model yet. "
                f"Finish it with: etude train --resume --out {folder.path}"
            )
        return cls(folder, record, validate(TrainSettings, record["settings"]))


def run_at(path: str | PathLike[str]) -> RunFolder | None:
    """The run that `path` is, or whose model it is."""
    folder = RunFolder(path)
    if not folder.exists and folder.path.name == "model":
        folder = RunFolder(Path(folder.path).parent)
    return folder if folder.exists else None
