"""Learns from a folder of pairs, or draws the results of new instructions."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from PIL import Image as Pillow
from pydantic import Field
from torch import Tensor

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.lab import arguments, training
from etude.lab.arguments import Count, PathName, validated
from etude.lab.flow_matching.network import FROM_CANVAS, FROM_NOISE, REGRESSION, Flow
from etude.lab.pictures import Array, by_stem, child, folder_at, read_square, side_by_side
from etude.lab.result import Report, Result
from etude.lab.scores import compare
from etude.lab.training import Budget, fit, held_out, seeded

MOST_BYTES, MOST_HELD_OUT = 2**33, 500


@validated
def flow(
    folder: PathName,
    *,
    model: PathName | None = None,
    test: PathName | None = None,
    size: Annotated[int, Field(ge=16, le=512, multiple_of=8)] = 32,
    width: arguments.Width = 32,
    batch: arguments.Batch = 32,
    euler_steps: Annotated[int, Field(ge=1, le=1000)] = 16,
    baselines: bool = True,
    holdout: arguments.Holdout = 0.1,
    minutes: arguments.Minutes = 10,
    steps: Count | None = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """A demonstration: learn picture-to-picture edits from pairs.

    Args:
        folder: Holds input/, with any instruction drawn on it, and target/, by the same names. An
            edit also has its unmarked picture in source/.
        model: An earlier run, which draws the results of FOLDER's inputs.
        test: Another such folder, to score on. By default pairs are held out.
        size: Pictures are scaled to a square of this side.
        width: Of the first level. The last has four times as many channels.
        batch: Pairs in a step.
        euler_steps: From an instruction to its result.
        baselines: Also train plain regression and a flow from noise, for as many steps.
        holdout: The share that only tests, up to 500 pairs.
    """
    folder, report = folder_at(folder), Report("flow", out, progress)
    budget, place = Budget(minutes, steps, report.progress), training.device_named(device)
    networks = {}
    if model is not None:
        networks[FROM_CANVAS] = training.load(model, "flow", Flow).to(place)
        tested = Pairs.read(folder, networks[FROM_CANVAS].settings["size"], need_targets=False)
    else:
        learned = Pairs.read(folder, size, need_targets=True)
        if test is not None:
            tested = Pairs.read(folder_at(test), size, need_targets=True)
        else:
            every = range(len(learned.names))
            chosen = held_out(every, min(holdout, MOST_HELD_OUT / len(every)), seed, "pairs")
            learned, tested = learned.only(sorted({*every} - chosen)), learned.only(sorted(chosen))
        kinds = (FROM_CANVAS, REGRESSION, FROM_NOISE) if baselines else (FROM_CANVAS,)
        budget = budget.share(1 / len(kinds))
        for kind in kinds:
            with seeded(seed):
                networks[kind] = network = Flow(kind=kind, size=size, width=width).to(place)
                loss = partial(_loss, network, learned, batch)
                losses = fit(network, loss, budget, f"Training {kind}")
            budget = budget.like(losses)
            if kind == FROM_CANVAS:
                training.keep(network, losses, report)
    drawn = {}
    for kind, network in networks.items():
        parts = torch.arange(len(tested.names)).split(batch)
        pictures = []
        with seeded(seed):
            for some in report.track(f"Drawing by {kind}", parts):
                pixels = network.sample(*tested.batch(some, place)[:3], euler_steps)
                pictures.append(((pixels + 1) * 127.5).round().byte().cpu())
        drawn[kind] = torch.cat(pictures)
    _describe(tested, drawn, report)
    return report.finish()


@dataclass(frozen=True)
class Pairs:
    """`pixels` has the input, source and target of each, as `[pairs, 3, 3, size, size]` bytes."""

    names: list[str]
    pixels: Tensor
    are_edits: Tensor
    has_targets: bool

    @classmethod
    def read(cls, folder: Path, size: int, *, need_targets: bool) -> Self:
        found = [child(folder, name, f"{name}s") for name in ("input", "source", "target")]
        if (need_targets or any(found)) and not (found[0] and (found[2] or not need_targets)):
            raise InputError(f"{folder} needs the folders input and target.")
        inputs = by_stem(found[0] or folder)
        sources, targets = (by_stem(each) if each else {} for each in found[1:])
        if lone := sorted((sources.keys() - inputs) | (inputs.keys() ^ (targets or inputs))):
            raise InputError(f"In {folder}, {lone[0]} does not have both an input and a target.")
        if len(inputs) * 9 * size**2 > MOST_BYTES:
            raise InputError(f"At --size {size}, these pairs take over {MOST_BYTES // 2**30} GiB.")
        pixels = np.zeros((len(inputs), 3, 3, size, size), np.uint8)
        for row, name in enumerate(inputs):
            for part, files in enumerate((inputs, sources, targets)):
                if name in files:
                    pixels[row, part] = read_square(files[name], size)
        are_edits = torch.tensor([name in sources for name in inputs])
        return cls(list(inputs), torch.from_numpy(pixels), are_edits, bool(targets))

    def only(self, rows: list[int]) -> "Pairs":
        names = [self.names[row] for row in rows]
        return Pairs(names, self.pixels[rows], self.are_edits[rows], self.has_targets)

    def batch(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        canvases, sources, targets = (self.pixels[rows].to(device) / 127.5 - 1).unbind(1)
        return canvases, sources, self.are_edits[rows].to(device), targets


def _loss(network: Flow, pairs: Pairs, batch: int) -> Tensor:
    drawn = torch.randint(len(pairs.names), (batch,))
    return network.loss(*pairs.batch(drawn, network.places.device))


def _shown(pixels: Tensor) -> Array:
    return pixels.permute(1, 2, 0).numpy()


def _describe(pairs: Pairs, drawn: dict[str, Tensor], report: Report) -> None:
    for kind, pictures in drawn.items():
        folder = "output" if kind == FROM_CANVAS else f"baselines/{kind.replace(' ', '-')}"
        for name, pixels in zip(pairs.names, pictures, strict=True):
            with report.file(f"{folder}/{name}.png") as path:
                Pillow.fromarray(_shown(pixels)).save(path)
    report.note(f"{len(pairs.names):,} results are in {report.result.out / 'output'}.")
    columns = {"input": pairs.pixels[:, 0]} | drawn
    if pairs.has_targets:
        columns["target"] = targets = pairs.pixels[:, 2]
        guesses = drawn | {"copying the input": columns["input"]}
        errors = {n: (g / 255 - targets / 255).abs().mean((1, 2, 3)) for n, g in guesses.items()}
        own = {FROM_CANVAS: errors.pop(FROM_CANVAS)}
        report.add(compare("Mean error of a pixel", "pairs", own, errors, is_error=True))
        report.note("Where many results are right, this error pays for a blur. Look at them too.")
    for row in np.random.default_rng(0).permutation(len(pairs.names))[:12]:
        panels = [_shown(each[row]) for each in columns.values()]
        report.picture(f"{pairs.names[row]}: {', '.join(columns)}", side_by_side(panels))
