"""A training loop with a budget, and stored weights, for the lab's small networks."""

import itertools
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from matplotlib.axes import Axes
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from etude.core.errors import EtudeError, InputError, NotFinite
from etude.core.files import atomically, writing
from etude.core.paths import as_path, cache_home
from etude.core.progress import Progress
from etude.core.text import describe
from etude.lab.arguments import PathName
from etude.lab.result import Report
from etude.reporting.plots import BLUE, GREY

FORMAT = 1
WEIGHTS = "model.safetensors"
TICKS = 20


def device_named(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The caller's random state is put back."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
            raise EtudeError("The memory is full. Choose smaller sizes.") from error


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For training data. The system's temporary folder is often small, or in memory."""
    with writing(cache_home()):
        cache_home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="lab-", dir=cache_home()) as folder:
            yield Path(folder)


def held_out(units: Sequence[Any], share: float, seed: int, noun: str) -> set[Any]:
    """A random share of the distinct units. Each side has at least one."""
    distinct = sorted(set(units))
    if len(distinct) < 2:
        raise InputError(f"At least two {noun} are needed, so that one can be held out.")
    count = min(max(1, round(share * len(distinct))), len(distinct) - 1)
    return {distinct[i] for i in np.random.default_rng(seed).permutation(len(distinct))[:count]}


@dataclass(frozen=True)
class Budget:
    """So many minutes, unless `steps` are given."""

    minutes: float
    steps: int | None
    progress: Progress

    def share(self, of_the_time: float) -> Self:
        return replace(self, minutes=self.minutes * of_the_time)

    def like(self, losses: Sequence[float]) -> Self:
        """As many steps as another network took."""
        return replace(self, steps=len(losses))

    def spend(self, label: str, losses: list[float]) -> Iterator[float]:
        """Before each step, the share that is spent. The caller adds to `losses`."""
        self.progress.begin(label, TICKS)
        started, spent, ticks = time.monotonic(), 0.0, 0
        for step in itertools.count(1):
            yield spent
            elapsed = (time.monotonic() - started) / 60
            spent = min(1.0, step / self.steps if self.steps else elapsed / self.minutes)
            while ticks < int(spent * TICKS):
                ticks += 1
                self.progress.advance(f"step {step:,}, loss {fmean(losses[-20:]):.4g}")
            if spent == 1:
                return


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, lr: float, clip: float = 1.0) -> float:
    if not math.isfinite(value := loss.item()):
        raise NotFinite("Training diverged: the loss is not finite.")
    optimiser.zero_grad()
    loss.backward()
    for group in optimiser.param_groups:
        group["lr"] = lr
        nn.utils.clip_grad_norm_(group["params"], clip)
    optimiser.step()
    return value


def fit(
    network: nn.Module, loss: Callable[[], Tensor], budget: Budget, label: str, lr: float = 2e-3
) -> list[float]:
    """By AdamW, whose rate warms up and then falls linearly. Returns each step's loss."""
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), fused=True)
    losses: list[float] = []
    network.train()
    for spent in budget.spend(label, losses):
        losses.append(descend(optimiser, loss(), lr * min((len(losses) + 1) / 30, 1) * (1 - spent)))
    network.eval()
    return losses


def loss_curve(losses: Sequence[float]) -> Callable[[Axes], None]:
    def draw(axes: Axes) -> None:
        parts = np.array_split(np.array(losses), min(100, len(losses)))
        axes.plot(np.cumsum([len(p) for p in parts]), [p.mean() for p in parts], color=BLUE)
        axes.set_xlabel("step", color=GREY)

    return draw


def save(path: Path, tool: str, network: nn.Module, settings: dict[str, Any]) -> None:
    """With the `settings` that it is built from."""
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    about = {"format": str(FORMAT), "tool": tool, "settings": json.dumps(settings)}
    with atomically(path, shared_folder=True) as partial:
        save_file(weights, partial, about)


def keep(network: Any, losses: Sequence[float], report: Report, title: str = "Loss") -> None:
    """Leaves a trained network in the tool's folder, and its losses in the report."""
    with report.file(WEIGHTS) as path:
        save(path, report.result.tool, network, network.settings)
    report.plot(title, loss_curve(losses))


def load(folder: PathName, tool: str, build: Callable[..., nn.Module]) -> Any:
    path = as_path(folder) / WEIGHTS
    if not path.is_file():
        raise InputError(f"{folder} has no {WEIGHTS}. Name a folder from etude lab {tool}.")
    try:
        with safe_open(path, "pt") as file:
            about = file.metadata() or {}
        if about.get("tool") != tool:
            raise InputError(f"{path} is not from etude lab {tool}.")
        if int(about["format"]) > FORMAT:
            raise InputError(f"{path} is from a later etude. Upgrade to open it.")
        network = build(**json.loads(about["settings"]))
        network.load_state_dict(load_file(path))
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged. {describe(error)}") from None
    return network.eval()
