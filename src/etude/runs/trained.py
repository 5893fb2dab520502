"""A finished training run, as the commands that use its model see it."""

import json
import os
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from etude.config.common import validate
from etude.config.train import SETTINGS, LearnSettings
from etude.core.errors import InputError
from etude.store.run import STRATEGIES, RunFolder

PICKLED = ("pytorch_model*.bin", "adapter_model*.bin")


@dataclass(frozen=True)
class Trained:
    folder: RunFolder
    record: dict[str, Any]
    settings: LearnSettings

    @classmethod
    def open(cls, path: str | PathLike[str], *, needs_weights: bool = False) -> "Trained":
        """`needs_weights` refuses a run whose result is not one model."""
        folder = run_at(path) or RunFolder(path)
        record = folder.read()
        if record.get("kind") != "train":
            raise InputError(f"{folder.path} holds no trained model, and this needs one.")
        command = record.get("command", "train")
        if not (folder.model.is_dir() and folder.result()):
            raise InputError(
                f"{folder.path} has not finished, so it has no model yet. "
                f"Finish it with: etude {command} --resume --out {folder.path}"
            )
        trained = cls(folder, record, validate(SETTINGS[command], record["settings"]))
        if needs_weights and trained.is_team:
            raise InputError(
                f"{folder.path} holds several agents and a router, not one model. eval and predict "
                f"answer with them, and each agent's adapter is in {folder.model}."
            )
        return trained

    @property
    def is_team(self) -> bool:
        return (self.folder.model / "agent-1").is_dir()


def weights_of(model: str) -> str:
    """What to load for a `--model`, which may be a run."""
    return without_pickles(str(run.model) if (run := run_at(model)) else model)


def without_pickles(model: str) -> str:
    """Refuses a model inside a run folder whose weights a loader would unpickle."""
    folder = Path(model).absolute()
    if not (os.path.isdir(folder) and any(RunFolder(above).exists for above in folder.parents)):  # noqa: PTH112
        return model
    pickled = [file for pattern in PICKLED for file in folder.rglob(pattern)]
    for index in folder.rglob("*.safetensors.index.json"):
        try:
            shards = json.loads(index.read_bytes())["weight_map"].values()
            pickled += [folder / name for name in shards if not name.endswith(".safetensors")]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{index} is damaged.") from None
    if pickled:
        raise InputError(
            f"{pickled[0]} is a pickle, which can run code, and etude loads none from a run "
            "folder. Convert the weights to safetensors."
        )
    return model


def run_at(path: str | PathLike[str]) -> RunFolder | None:
    """The run that `path` is, or whose model it is. Of several strategies, the chosen one."""
    folder = RunFolder(path)
    if (folder.path / STRATEGIES).is_file():
        chosen = folder.read_file(STRATEGIES).get("chosen")
        if chosen not in [entry.name for entry in folder.path.iterdir()]:
            raise InputError(f"{folder.path / STRATEGIES} has chosen none of the runs beside it.")
        folder = RunFolder(folder.path / chosen)
    if not folder.exists and folder.path.name == "model":
        folder = RunFolder(Path(folder.path).parent)
    return folder if folder.exists else None
