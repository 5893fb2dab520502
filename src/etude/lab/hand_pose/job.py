"""Trains the detector and the pose networks, and scores them by recording."""

from collections import defaultdict
from functools import partial
from typing import Annotated

import numpy as np
import torch
from matplotlib.axes import Axes
from pydantic import Field
from torch import Tensor

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.lab import arguments, training
from etude.lab.arguments import Count, PathName, validated
from etude.lab.hand_pose import network as net
from etude.lab.hand_pose.network import Hands, Poser, joint_error
from etude.lab.hand_pose.recordings import EVENTS, Recording, read_recording
from etude.lab.pictures import folder_at, overlaid, side_by_side
from etude.lab.result import Report, Result
from etude.lab.scenes import scenes_in
from etude.lab.scores import compare
from etude.lab.training import Budget, fit, held_out, seeded
from etude.lab.unet import mask_loss
from etude.reporting.plots import BLUE, GREY

MEAN_POSE, DETECTOR_SHARE = "the mean pose", 0.25


@validated
def hands(
    folder: PathName,
    *,
    model: PathName | None = None,
    window_ms: Annotated[float, Field(ge=0.1, le=10_000)] = 33,
    size: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 64,
    width: arguments.Width = 64,
    batch: arguments.Batch = 32,
    ablations: bool = True,
    holdout: arguments.Holdout = 0.2,
    minutes: arguments.Minutes = 8,
    steps: Count | None = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """A demonstration: learn two hands' joints from an event camera.

    Args:
        folder: A folder for each recording, with events.h5 or events.txt, and labels.npz.
        model: An earlier run, which finds the joints in FOLDER and is scored if that has labels.
        window_ms: The time whose events make a frame.
        size: Frames are scaled to a square of this side.
        width: Of the pose network. The detector starts with an eighth of it.
        batch: Frames in a step.
        ablations: Also train with one mask for both hands, and with attention between them always
            and never, for as many steps.
        holdout: The share of the recordings that only test.
    """
    folders, report = scenes_in(folder_at(folder), *EVENTS), Report("hands", out, progress)
    budget, place = Budget(minutes, steps, report.progress), training.device_named(device)
    network, sensor = None if model is None else training.load(model, "hands", Hands), None
    if network is not None:
        window_ms, size = network.settings["window_ms"], network.settings["size"]
        sensor = np.array(network.settings["sensor"])
    recordings = [
        read_recording(each, window_ms / 1000, size, sensor)
        for each in report.track("Reading the recordings", folders)
    ]
    counts = {each.joints.shape[2] for each in recordings if each.joints is not None}
    if len(counts | ({network.settings["joints"]} if network else set())) > 1:
        raise InputError("Every recording, and the model, must have the same number of joints.")
    if network is not None:
        _score(network.to(place), [network.poser], recordings, report)
        return report.finish()

    apart = held_out([each.name for each in recordings], holdout, seed, "recordings")
    settings = {"window_ms": window_ms, "size": size, "sensor": recordings[0].sensor.tolist()}
    with seeded(seed):
        network = Hands(joints=(joints := counts.pop()), width=width, **settings).to(place)
        kinds = (net.ONE_MASK, net.ALWAYS, net.NEVER) if ablations else ()
        posers = [network.poser, *(Poser(kind, joints, width).to(place) for kind in kinds)]
        for poser in posers[1:]:
            poser.load_state_dict(network.poser.state_dict())
        learned = [each for each in recordings if each.name not in apart]
        _train(network, posers, learned, batch=batch, budget=budget, report=report)
    _score(network, posers, [r for r in recordings if r.name in apart], report)
    return report.finish()


def _train(
    network: Hands,
    posers: list[Poser],
    recordings: list[Recording],
    *,
    batch: int,
    budget: Budget,
    report: Report,
) -> None:
    """The pose networks learn from the detector's masks, which are what they will be given."""
    frames = torch.cat([each.frames for each in recordings])
    masks = torch.cat([each.masks for each in recordings if each.masks is not None])
    joints = torch.cat([each.joints for each in recordings if each.joints is not None])
    is_present = joints.isfinite().flatten(2).all(2)
    if not is_present.any():
        raise InputError("No hand in the training recordings has all of its joints.")
    network.mean_pose.copy_(joints.nanmean(0).nan_to_num())
    network.scale.copy_((joints - joints.nanmean(0))[is_present].std().clamp(min=1e-9))

    def detector_loss() -> Tensor:
        drawn = torch.randint(len(frames), (batch // 2,))
        logits = network.detector(frames[drawn].to(network.scale))
        return mask_loss(logits, masks[drawn].to(logits))

    fit(
        network.detector, detector_loss, budget.share(DETECTOR_SHARE), "Training the detector", 5e-3
    )
    found, budget = network.masks(frames), budget.share((1 - DETECTOR_SHARE) / len(posers))

    def pose_loss(poser: Poser) -> Tensor:
        drawn = torch.randint(len(frames), (batch,))
        guessed = network.joints(poser, frames[drawn], found[drawn])
        errors = joint_error(guessed, joints[drawn].nan_to_num().to(guessed)) / network.scale
        return (errors * is_present[drawn].to(errors)).mean()

    seed = int(torch.randint(2**31, ()))
    for poser in posers:
        with seeded(seed):
            losses = fit(poser, partial(pose_loss, poser), budget, f"Training with {poser.kind}")
        budget = budget.like(losses)
        if poser is network.poser:
            training.keep(network, losses, report)


@torch.no_grad()
def _score(
    network: Hands, posers: list[Poser], recordings: list[Recording], report: Report
) -> None:
    """A hand that was missed counts, with the mean pose."""
    errors, present, missed, invented = defaultdict(list), 0, 0, 0
    mean_pose = network.mean_pose.cpu()
    for each in report.track("Finding hands", recordings):
        masks = network.masks(each.frames)
        are_found, found = net.detected(masks)[..., None, None], {}
        for poser in posers:
            parts = zip(each.frames.split(64), masks.split(64), strict=True)
            joints = torch.cat([network.joints(poser, *part).cpu() for part in parts])
            found[poser.kind] = torch.where(are_found, joints, mean_pose)
        with report.file(f"joints/{each.name}.npz") as path:
            np.savez(
                path, t=each.times, joints=torch.where(are_found, found[net.ADAPTIVE], torch.nan)
            )
        middle = len(masks) // 2
        events = (255 * each.frames[middle].amax(0)[..., None].expand(-1, -1, 3)).byte().numpy()
        sides = (masks[middle, 1] * 2 + masks[middle, 0] - 1).numpy()
        report.picture(
            f"{each.name}: events, found hands", side_by_side([events, overlaid(events, sides)])
        )
        if each.joints is not None:
            is_present = each.joints.isfinite().flatten(2).all(2)
            present += int(is_present.sum())
            missed += int((is_present & ~are_found[..., 0, 0]).sum())
            invented += int((~is_present & are_found[..., 0, 0]).sum())
            if is_present.any():
                for name, joints in (found | {MEAN_POSE: mean_pose}).items():
                    errors[name].append(float(joint_error(joints, each.joints)[is_present].mean()))
            if is_present[middle].any():
                hand = middle, int(is_present[middle].int().argmax())
                draw = partial(_draw, each.joints[hand], found[net.ADAPTIVE][hand])
                report.plot("One hand's joints, from its wrist", draw)
    report.note(f"The joints, measured from each wrist, are in {report.result.out / 'joints'}.")
    if errors:
        own = {net.ADAPTIVE: errors.pop(net.ADAPTIVE)}
        report.add(compare("Joint error, from the wrist", "recordings", own, errors, is_error=True))
        report.note(
            f"Of {present:,} hands, {missed / present:.1%} were missed, and count with the mean "
            f"pose. {invented:,} were found where there was none."
        )


def _draw(truth: Tensor, found: Tensor, axes: Axes) -> None:
    axes.scatter(truth[:, 0], truth[:, 1], s=14, color=GREY, label="true")
    axes.scatter(found[:, 0], found[:, 1], s=14, color=BLUE, marker="x", label="found")
    axes.set_aspect("equal", "datalim")
    axes.legend(labelcolor=GREY)
