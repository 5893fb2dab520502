"""Trains a world model and its baselines, and scores their free rollouts."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from etude.core.errors import InputError
from etude.core.progress import Progress, as_progress
from etude.lab import arguments, training
from etude.lab.arguments import Count, PathName, validated
from etude.lab.pictures import folder_at, side_by_side
from etude.lab.result import Report, Result
from etude.lab.scenes import scenes_in
from etude.lab.scores import compare
from etude.lab.training import Budget, fit, held_out, seeded
from etude.lab.world_model import stages
from etude.lab.world_model.network import NOISE_LEVELS, World
from etude.lab.world_model.play import serve
from etude.lab.world_model.recordings import CONTROLS, Controls, Episode

STUDENT, STILL = "the student", "repeating the last frame"
HORIZONS, TOLERANCE, MOST_HELD_OUT = (1, 8, 32), 0.3, 200
Rollout = Callable[[Tensor, Tensor], Tensor]


@validated
def world(
    folder: PathName | None = None,
    *,
    model: PathName | None = None,
    play: bool = False,
    port: Annotated[int, Field(ge=0, le=65535)] = 0,
    test: PathName | None = None,
    size: Annotated[int, Field(ge=8, le=512)] = 32,
    patch: Annotated[int, Field(ge=1, le=32)] = 8,
    width: arguments.Width = 128,
    layers: arguments.Layers = 4,
    window: Annotated[int, Field(ge=1, le=64)] = 3,
    batch: arguments.Batch = 16,
    holdout: arguments.Holdout = 0.1,
    minutes: arguments.Minutes = 15,
    steps: Count | None = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """A demonstration: learn a playable model from recordings.

    Args:
        folder: A folder for each episode, with its frames and controls.csv. That has a row for
            each frame, with a column for each key that led to it, and the event in force.
        model: An earlier run, to score on FOLDER or to play.
        play: Show the model in a page on loopback, until Ctrl-C.
        port: By default any free one.
        test: Other episodes, to score on. By default some are held out.
        size: Frames are scaled to a square of this side.
        patch: The side of a token's pixels.
        width: Of the transformer.
        layers: Of the transformer.
        window: The latest frames that the student sees.
        batch: Segments in a step.
        holdout: The share that only tests, up to 200 episodes.
    """
    place = training.device_named(device)
    student = None if model is None else training.load(model, "world", World).to(place)
    if play:
        if student is None or folder is not None:
            raise InputError("--play takes a --model, and no folder.")
        serve(student, port, as_progress(progress))
        raise KeyboardInterrupt  # Nothing else ends it.
    if folder is None:
        raise InputError("Name a folder of episodes, or give --model and --play.")
    folders, report = scenes_in(folder_at(folder), *CONTROLS), Report("world", out, progress)
    report.progress.begin("Reading the episodes")
    if student is not None:
        controls = Controls(student.settings["keys"], student.settings["events"])
        tested = controls.read(folders, student.settings["size"])
        own = {STUDENT: partial(stages.rolled_out, student, passes=len(NOISE_LEVELS))}
        with seeded(seed):
            _score(tested, dict(own), {}, place, report)
        return report.finish()

    if size % patch or (size // patch) ** 2 * (window + 2) > 2**14:
        raise InputError("--patch must divide --size, and a segment have at most 16,384 patches.")
    if test is None:
        apart = held_out(folders, min(holdout, MOST_HELD_OUT / len(folders)), seed, "episodes")
    else:
        apart = set(scenes_in(folder_at(test), *CONTROLS))
    controls = Controls.of(folders)
    learned = controls.read([each for each in folders if each not in apart], size)
    tested, length = controls.read(sorted(apart), size), window + 2
    starts = [(each, n) for each in learned for n in range(len(each.frames) - length + 1)]
    if not starts or max(len(each.frames) for each in tested) < 2:
        raise InputError(f"Training needs an episode of {length} frames, and testing one of 2.")

    def draw() -> tuple[Tensor, Tensor]:
        drawn = [starts[index] for index in torch.randint(len(starts), (batch,)).tolist()]
        frames = torch.stack([each.frames[n : n + length] for each, n in drawn])
        given = torch.stack([each.controls[n : n + length] for each, n in drawn])
        return frames.to(place) / 127.5 - 1, given.to(place)

    sizes = {"size": size, "patch": patch, "width": width, "layers": layers, "window": window}
    with seeded(seed):
        teacher = World(**vars(controls), **sizes).to(place)
        teacher.first_frame.copy_(learned[0].frames[0] / 127.5 - 1)
        methods = _train(teacher, draw, Budget(minutes, steps, report.progress), report)
        _score(tested, *methods, place, report)
    return report.finish()


def _train(
    teacher: World, draw: stages.Draw, budget: Budget, report: Report
) -> tuple[dict[str, Rollout], dict[str, Rollout]]:
    """Returns its own ways to roll out, and the baselines'."""
    passes = len(NOISE_LEVELS)
    loss = partial(stages.segment_loss, teacher)
    losses = fit(teacher, lambda: loss(*draw()), budget.share(0.35), "Training the teacher")
    causal, regression = copy.deepcopy(teacher), copy.deepcopy(teacher)
    stages.train_causal(causal, draw, passes, budget.share(0.25), "Making the student causal")
    student = copy.deepcopy(causal)
    stages.match_distribution(student, teacher, draw, budget.share(0.1))
    training.keep(student, losses, report, "The teacher's loss")
    stages.train_causal(regression, draw, 1, budget.share(0.3), "Training one-step regression")
    own: dict[str, Rollout] = {
        STUDENT: partial(stages.rolled_out, student, passes=passes),
        "before distribution matching": partial(stages.rolled_out, causal, passes=passes),
    }
    return own, {
        "one-step regression": partial(stages.rolled_out, regression, passes=1),
        "the teacher in 4 steps": partial(stages.by_segments, teacher),
    }


def changes_right(first: Tensor, truth: Tensor, found: Tensor) -> float:
    """Of the pixels that changed from `first` in either frame, the share on which the two agree.
    So a still picture scores 0, unless the world stood still too."""

    def differ(one: Tensor, other: Tensor) -> Tensor:
        return (one - other).abs().amax(0) > TOLERANCE

    changed = differ(first, truth) | differ(first, found)
    return float((~differ(truth, found))[changed].float().mean()) if changed.any() else 1.0


def _score(
    episodes: list[Episode],
    own: dict[str, Rollout],
    baselines: dict[str, Rollout],
    place: torch.device,
    report: Report,
) -> None:
    """Only the first frame is given."""
    scores: dict[int, dict[str, list[float]]] = {horizon: {} for horizon in HORIZONS}
    for episode in report.track("Rolling out", [each for each in episodes if len(each.frames) > 1]):
        truth = episode.frames[: HORIZONS[-1] + 1].to(place) / 127.5 - 1
        given = truth[:1], episode.controls[None, : len(truth)].to(place)
        made = {name: way(*given)[0] for name, way in (own | baselines).items()}
        reached = [horizon for horizon in HORIZONS if horizon < len(truth)]
        for name, frames in (made | {STILL: truth[:1].expand_as(truth[1:])}).items():
            for horizon in reached:
                right = changes_right(truth[0], truth[horizon], frames[horizon - 1])
                scores[horizon].setdefault(name, []).append(right)
        with report.file(f"rollouts/{episode.name}.npz") as path:
            arrays: dict[str, Any] = {name: _as_bytes(frames) for name, frames in made.items()}
            np.savez_compressed(path, **arrays)
        shown, guessed = [0, *reached], torch.cat([truth[:1], made[STUDENT]])
        caption = f"{episode.name}: truth above the student, at {', '.join(map(str, shown))}"
        report.picture(caption, side_by_side(_as_bytes(truth[shown]), _as_bytes(guessed[shown])))
    for horizon, found in scores.items():
        if found:
            ours = {name: found.pop(name) for name in own}
            title = f"Changed pixels that are right at step {horizon}"
            report.add(compare(title, "episodes", ours, found))
    report.note(f"Each method's frames are in {report.result.out / 'rollouts'}.")


def _as_bytes(frames: Tensor) -> Any:
    return ((frames + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
