"""Sends metrics to TensorBoard or Weights & Biases."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.extras import require
from etude.core.progress import Tracker
from etude.core.text import describe


def require_tracker(name: str | None) -> None:
    """Fails before any work is done, if the tracker's package is missing."""
    if name is not None:
        require(name, name)


def open_tracker(name: str | None, run: Path, settings: Mapping[str, Any]) -> Tracker:
    if name is None:
        return Tracker()
    return _TensorBoard(run) if name == "tensorboard" else _WeightsAndBiases(run, settings)


class _TensorBoard(Tracker):
    def __init__(self, run: Path) -> None:
        self._writer = require("torch.utils.tensorboard", "tensorboard").SummaryWriter(
            str(run / "tensorboard"), flush_secs=10
        )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        self._writer.close()


class _WeightsAndBiases(Tracker):
    """Its own environment variables, such as WANDB_PROJECT and WANDB_MODE, apply."""

    def __init__(self, run: Path, settings: Mapping[str, Any]) -> None:
        wandb = require("wandb", "wandb")
        # It stays the same when a run is resumed, so that its curves continue.
        origin = f"{run.resolve()} {(run / 'store.sqlite').stat().st_ino}"
        identity = hashlib.blake2b(origin.encode(errors="replace"), digest_size=6).hexdigest()
        try:
            self._run = wandb.init(
                dir=str(run), name=run.name, id=identity, resume="allow", config=dict(settings)
            )
        except wandb.Error as error:
            raise InputError(f"Cannot start Weights & Biases. {describe(error)}") from error
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({"step": step, **metrics})

    def close(self) -> None:
        self._run.finish()
