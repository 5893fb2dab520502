"""Fits a tokeniser to demonstrations, and scores it."""

import math
from functools import partial
from typing import Annotated, Literal

import numpy as np
import torch
from matplotlib.axes import Axes
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.lab import arguments, training
from etude.lab.action_tokens import baselines, space
from etude.lab.action_tokens.demonstrations import Demonstrations, read_steps
from etude.lab.action_tokens.space import Distance, as_features
from etude.lab.action_tokens.tasks import decode, write_tasks
from etude.lab.action_tokens.tokeniser import Tokeniser, train
from etude.lab.arguments import Count, PathName, validated
from etude.lab.pictures import Array
from etude.lab.result import Report, Result
from etude.lab.scores import by_unit, compare
from etude.lab.tables import find_column
from etude.lab.training import Budget, held_out, seeded
from etude.reporting.plots import BLUE, GREY

OWN, MOST_SCORED, MOST_FITTED, CODE_WIDTH = "the tokeniser", 1500, 20_000, 8
Size = Annotated[int, Field(ge=1, le=256)]


@validated
def actions(
    file: PathName,
    *,
    model: PathName | None = None,
    rotation: Literal["auto", "rotvec", "euler", "quaternion", "plain"] = "auto",
    chunk: Size = 8,
    slots: Size = 16,
    codes: Annotated[int, Field(ge=2, le=2**16)] = 512,
    width: arguments.Width = 64,
    layers: arguments.Layers = 2,
    batch: Annotated[int, Field(ge=4, le=4096)] = 128,
    order_weight: NonNegativeFloat = 6.25e-4,
    ablation: bool = True,
    holdout: arguments.Holdout = 0.2,
    minutes: arguments.Minutes = 5,
    steps: Count | None = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Fit an action tokeniser, and write tasks for distill.

    Args:
        file: A row for each step, as LeRobot has them: episode_index, action, and perhaps
            frame_index, task and observation.state. Or a LeRobot data set's folder.
        model: An earlier run. It writes tasks for these steps, or decodes a column prediction,
            reply or answer into actions.
        rotation: How an action turns, between its three positions and its gripper. auto takes
            seven numbers for a rotation vector, eight for a quaternion with w last, and any
            others as plain, which joints are.
        chunk: Steps in a chunk.
        slots: Tokens for a chunk.
        codes: Values of a token.
        width: Of the encoder and the decoder.
        layers: Of each.
        batch: Chunks in a step.
        order_weight: Of the two losses that keep near and far in order.
        ablation: Also train without those losses, for as many steps.
        holdout: The share of the episodes that only test.
    """
    table, report = read_steps(file), Report("actions", out, progress)
    budget, place = Budget(minutes, steps, report.progress), training.device_named(device)
    if model is not None:
        tokeniser = training.load(model, "actions", Tokeniser).to(place)
        if said := find_column(table, "prediction", "reply", "answer"):
            decode(table, said, tokeniser, report)
            return report.finish()
        shown = Demonstrations.of(table, tokeniser.settings["layout"], tokeniser.settings["chunk"])
        if shown.features.shape[1] != tokeniser.settings["features"]:
            raise InputError(f"The actions of {file} are not as wide as those of {model}.")
        write_tasks(shown, tokeniser, {"tasks.jsonl": set(shown.episodes)}, report)
        return report.finish()

    shown = Demonstrations.of(table, rotation, chunk)
    tested = held_out(shown.episodes.tolist(), holdout, seed, f"episodes of {chunk} steps")
    is_tested, variants = np.isin(shown.episodes, list(tested)), dict[str, Tokeniser]()
    learned, weights = shown.chunks[torch.tensor(~is_tested)], {OWN: order_weight}
    if ablation and order_weight:
        weights["without the order losses"], budget = 0, budget.share(0.6)
    sizes = {"chunk": chunk, "slots": slots, "codes": codes, "width": width, "layers": layers}
    sizes |= {"features": shown.features.shape[1], "code_width": CODE_WIDTH}
    seen, places = learned.unique(return_inverse=True)
    for name, weight in weights.items():
        with seeded(seed):
            distance = Distance.fit(shown.features[seen], shown.layout)
            variants[name] = Tokeniser(layout=shown.layout, **sizes).to(place)
            taught = variants[name], shown.features[seen], places, distance
            losses = train(*taught, order_weight=weight, batch=batch, budget=budget)
        budget = budget.like(losses)
        if name == OWN:
            training.keep(variants[OWN], losses, report)
    report.note(f"Actions were read as {shown.layout}. --rotation sets another way.")
    _score(shown, is_tested, variants, distance, report)
    files = {"tasks.jsonl": set(shown.episodes) - tested, "test.jsonl": tested}
    write_tasks(shown, variants[OWN], files, report)
    return report.finish()


def _score(
    shown: Demonstrations,
    is_tested: Array,
    variants: dict[str, Tokeniser],
    distance: Distance,
    report: Report,
) -> None:
    chance, sizes = np.random.default_rng(0), variants[OWN].settings
    tested = np.sort(chance.permutation(np.flatnonzero(is_tested))[:MOST_SCORED])
    learned = shown.chunks[chance.permutation(np.flatnonzero(~is_tested))[:MOST_FITTED]]
    chunks = shown.features[shown.chunks[tested]]
    bits = int(sizes["slots"] * math.log2(sizes["codes"]))
    decoded = {name: each.decode(each.encode(chunks)) for name, each in variants.items()}
    scale = variants[OWN].scale.cpu()
    decoded[f"principal components in {bits} bits"] = baselines.principal(
        chunks, shown.features[learned], scale, bits
    )
    raw = torch.tensor(shown.actions)
    rounded = baselines.binned(raw[shown.chunks[tested]], raw[learned.unique()]).flatten(0, 1)
    # It takes far more tokens, so it is shown, and is not the one to beat.
    binned = f"256 bins, in {sizes['chunk'] * raw.shape[1]} tokens"
    features = as_features(rounded.numpy(), shown.layout)
    decoded[binned] = torch.tensor(features).view_as(chunks).float()
    nearest = space.nearest_of(chunks, distance)
    errors = {name: distance(chunks, each).sqrt() for name, each in decoded.items()}
    orders = {name: space.prc(chunks, each, nearest, distance) for name, each in decoded.items()}
    for title, values in (("Error", errors), ("PRC", orders)):
        means = {name: by_unit(each, shown.episodes[tested]) for name, each in values.items()}
        own = {name: means.pop(name) for name in (OWN, binned)}
        lowest = -1 if values is orders else 0
        report.add(compare(title, "episodes", own, means, is_error=not lowest, lowest=lowest))
    report.plot("The first number of a few chunks", partial(_draw, chunks, decoded[OWN]))


def _draw(chunks: Tensor, decoded: Tensor, axes: Axes) -> None:
    every = max(1, len(chunks) // 6)
    axes.plot(chunks[::every, :, 0].flatten(), color=GREY, label="given")
    axes.plot(decoded[::every, :, 0].flatten(), color=BLUE, linestyle="--", label="decoded")
    axes.legend(labelcolor=GREY)
