"""Trains the folds on patches of resampled cases, which wait on the disk."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from etude.lab.pictures import Array
from etude.lab.result import Report
from etude.lab.segmentation.network import Ensemble, in_regions, prepared, resized
from etude.lab.segmentation.volumes import Case
from etude.lab.training import Budget, descend
from etude.lab.unet import mask_loss

FOREGROUND_SHARE, FOREGROUND_VOXELS = 1 / 3, 1000
Stored = tuple[Path, Path, Array]  # Its voxels, its mask, and some places in the foreground.


def store(cases: list[Case], network: Ensemble, folder: Path, report: Report) -> dict[str, Stored]:
    """Each is padded, so that a patch fits and can slide. The network gets their mean mask."""
    stored, patch, chance = {}, np.array(network.patch), np.random.default_rng(0)
    for number, case in enumerate(report.track("Resampling", cases)):
        volume, truth = case.read()
        voxels = prepared(volume, network.settings["spacing"]).half().numpy()
        mask = resized(truth[None], voxels.shape[1:], "nearest-exact")[0].short().numpy()
        regions = resized(in_regions(mask, network.regions), network.patch)
        network.mean_mask += regions.to(network.mean_mask) / len(cases)
        margins = [(side, side) for side in (patch - mask.shape).clip(0) + patch // 16]
        files = folder / f"{number}.npy", folder / f"{number}-mask.npy"
        np.save(files[0], np.pad(voxels, [(0, 0), *margins]))
        np.save(files[1], mask := np.pad(mask, margins))
        foreground = chance.permutation(np.argwhere(mask))[:FOREGROUND_VOXELS].copy()
        stored[case.name] = *files, foreground
    return stored


def draw(case: Stored, network: Ensemble, chance: np.random.Generator) -> tuple[Tensor, Tensor]:
    voxels, mask = (np.load(file, mmap_mode="r") for file in case[:2])
    patch, foreground = np.array(network.patch), case[2]
    start = chance.integers(mask.shape - patch + 1)
    if len(foreground) and chance.random() < FOREGROUND_SHARE:
        start = (chance.choice(foreground) - patch // 2).clip(0, mask.shape - patch)
    window = tuple(map(slice, start, start + patch))
    inputs = torch.tensor(voxels[:, *window]).float() * chance.uniform(0.75, 1.25)
    targets = torch.tensor(in_regions(mask[window], network.regions)).float()
    flip = network.mirrorings[chance.integers(len(network.mirrorings))]
    return (inputs + chance.normal(0, 0.1)).flip(flip), targets.flip(flip)


def train(
    network: Ensemble, fold: int, cases: list[Stored], *, batch: int, seed: int, budget: Budget
) -> list[float]:
    unet, losses, chance = network.folds[fold], list[float](), np.random.default_rng(seed + fold)
    optimiser = torch.optim.SGD(unet.parameters(), momentum=0.99, weight_decay=3e-5, nesterov=True)
    for spent in budget.spend(f"Training fold {fold + 1} of {len(network.folds)}", losses):
        drawn = [draw(cases[chance.integers(len(cases))], network, chance) for _ in range(batch)]
        inputs, targets = (torch.stack(t).to(network.mean_mask) for t in zip(*drawn, strict=True))
        loss = mask_loss(unet(inputs.contiguous(memory_format=torch.channels_last_3d)), targets)
        losses.append(descend(optimiser, loss, 0.01 * (1 - spent) ** 0.9, clip=12))
    return losses
