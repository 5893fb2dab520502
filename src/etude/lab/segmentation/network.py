"""Plans a 3D U-Net by nnU-Net's rules, trains it on patches, and predicts by windows."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from etude.lab.pictures import Array
from etude.lab.segmentation.volumes import Volume
from etude.lab.training import Budget, descend
from etude.lab.unet import UNet, mask_loss

FOREGROUND_SHARE = 1 / 3
AXES = {-3: "left to right", -2: "front to back", -1: "top to bottom"}


def plan(shape: Sequence[float], levels: int, most_voxels: int) -> tuple[list[int], list[Any]]:
    """The patch for a median `shape`, and strides that halve each axis while it is 8 or more."""
    sides = [float(side) for side in shape]
    while True:
        halvings = [min(levels - 1, max(0, math.floor(math.log2(max(1, s))) - 2)) for s in sides]
        patch = [math.ceil(side / 2**n) * 2**n for side, n in zip(sides, halvings, strict=True)]
        if math.prod(patch) <= most_voxels:
            return patch, [[1 + (n > level) for n in halvings] for level in range(max(halvings))]
        sides[sides.index(max(sides))] -= 1


def resized(voxels: Array | Tensor, shape: Sequence[int], mode: str = "trilinear") -> Tensor:
    """Of `[channels, x, y, z]`."""
    dense = voxels if isinstance(voxels, Tensor) else torch.tensor(np.ascontiguousarray(voxels))
    return torch.as_tensor(functional.interpolate(dense[None].float(), tuple(shape), mode=mode)[0])


def prepared(volume: Volume, spacing: Sequence[float]) -> Tensor:
    """At that spacing, with each channel z-scored."""
    shape = np.array(volume.voxels.shape[1:]) * volume.spacing / spacing
    voxels = resized(volume.voxels, shape.round().clip(1).astype(int).tolist())
    deviation, mean = torch.std_mean(voxels.double(), (1, 2, 3), keepdim=True, correction=0)
    return ((voxels - mean) / deviation.clamp(min=1e-8)).float()


class Ensemble(nn.Module):
    """A U-Net for each fold, with one sigmoid for each region, and the mean training mask."""

    mean_mask: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.patch, self.regions = settings["patch"], settings["regions"]
        sizes = settings["inputs"], len(self.regions), settings["channels"], settings["strides"]
        self.folds = nn.ModuleList(UNet(*sizes, axes=3) for _ in range(settings["folds"]))
        self.register_buffer("mean_mask", torch.zeros(len(self.regions), *self.patch))

    @property
    def mirrorings(self) -> list[tuple[int, ...]]:
        """The first flips nothing."""
        axes = self.settings["mirrored_axes"]
        return [some for n in range(4) for some in itertools.combinations(axes, n)]

    def names_a_side(self, axis: int) -> bool:
        """Whether a region's mirror image falls on another region, and not on itself."""
        own, mirrored = (
            functional.normalize(each.flatten(1))
            for each in (self.mean_mask, self.mean_mask.flip(axis))
        )
        after, before = mirrored @ own.T, own @ own.T
        return bool((after > torch.maximum(before, after.diagonal()[:, None]) + 0.1).any())

    @torch.no_grad()
    def chances(self, voxels: Tensor, fold: int, flip: tuple[int, ...] = ()) -> Tensor:
        """From windows that overlap by half, each weighted towards its middle."""
        shape, device = voxels.shape[1:], self.mean_mask.device
        lacking = [max(0, p - side) for p, side in zip(self.patch, shape, strict=True)]
        pads = [n for each in lacking[::-1] for n in (each // 2, each - each // 2)]
        padded = functional.pad(voxels, pads)
        x, y, z = (torch.exp(-2 * torch.linspace(-1, 1, side) ** 2) for side in self.patch)
        weight = x[:, None, None] * y[:, None] * z
        sums = torch.zeros(len(self.regions), *padded.shape[1:])
        weights = torch.zeros(padded.shape[1:])
        spans = [
            [slice(n, n + p) for n in np.linspace(0, s - p, math.ceil(2 * s / p) - 1, dtype=int)]
            for p, s in zip(self.patch, padded.shape[1:], strict=True)
        ]
        for window in itertools.product(*spans):
            weights[window] += weight
            if not padded[:, *window].flatten(1).diff().any():  # Only background.
                continue
            logits = self.folds[fold](padded[:, *window][None].to(device).flip(flip)).flip(flip)
            sums[:, *window] += weight * logits[0].sigmoid().cpu()
        inner = [slice(n // 2, n // 2 + side) for n, side in zip(lacking, shape, strict=True)]
        return (sums / weights)[:, *inner]


def in_regions(mask: Array, regions: Sequence[Sequence[int]]) -> Array:
    return np.stack([np.isin(mask, region) for region in regions])


def as_labels(chances: Array, regions: Sequence[Sequence[int]]) -> Array:
    """A voxel takes the label whose regions explain its chances best."""
    labels = np.array([0, *sorted({label for region in regions for label in region})])
    members = in_regions(labels, regions).T.astype(np.float32)
    clipped = chances.clip(1e-6, 1 - 1e-6)
    return np.asarray(labels[np.tensordot(members, np.log(clipped / (1 - clipped)), 1).argmax(0)])


class Patches:
    """Draws from cases that wait on the disk: their voxels, mask, and some foreground voxels."""

    def __init__(self, cases: Sequence[tuple[Any, Any, Array]], network: Ensemble, seed: int):
        self._cases, self._network, self._chance = cases, network, np.random.default_rng(seed)

    def draw(self) -> tuple[Tensor, Tensor]:
        chance, patch = self._chance, np.array(self._network.patch)
        voxels_file, mask_file, foreground = self._cases[int(chance.integers(len(self._cases)))]
        voxels, mask = np.load(voxels_file, mmap_mode="r"), np.load(mask_file, mmap_mode="r")
        room = np.array(mask.shape) - patch
        lowest, highest = np.minimum(room, 0) - patch // 16, np.maximum(room, 0) + patch // 16
        start = chance.integers(lowest, highest + 1)
        if len(foreground) and chance.random() < FOREGROUND_SHARE:
            start = (chance.choice(foreground) - patch // 2).clip(lowest, highest)
        first, end = start.clip(0, mask.shape), (start + patch).clip(0, mask.shape)
        inside = tuple(map(slice, first, end))
        before = (first - start).clip(0, patch)
        pads = [(0, 0), *zip(before, patch - before - (end - first), strict=True)]
        inputs = np.pad(voxels[:, *inside].astype(np.float32), pads)
        inputs = inputs * chance.uniform(0.75, 1.25) + chance.normal(0, 0.1)
        targets = np.pad(in_regions(mask[inside], self._network.regions), pads)
        flip = self._network.mirrorings[chance.integers(len(self._network.mirrorings))]
        return torch.tensor(inputs).flip(flip), torch.tensor(targets).float().flip(flip)


def train(
    network: Ensemble, fold: int, patches: Patches, batch: int, budget: Budget
) -> list[float]:
    unet, losses = network.folds[fold], list[float]()
    optimiser = torch.optim.SGD(unet.parameters(), momentum=0.99, weight_decay=3e-5, nesterov=True)
    for spent in budget.spend(f"Training fold {fold + 1} of {len(network.folds)}", losses):
        drawn = zip(*(patches.draw() for _ in range(batch)), strict=True)
        inputs, targets = (torch.stack(each).to(network.mean_mask.device) for each in drawn)
        loss = mask_loss(unet(inputs.contiguous(memory_format=torch.channels_last_3d)), targets)
        losses.append(descend(optimiser, loss, 0.01 * (1 - spent) ** 0.9, clip=12))
    return losses
