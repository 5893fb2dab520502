"""Plans 3D U-Nets by nnU-Net's rules, and predicts with them by windows."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from etude.core.errors import InputError
from etude.lab.pictures import Array
from etude.lab.segmentation.volumes import MOST_VOXELS, Volume
from etude.lab.unet import UNet

AXES = {-3: "left to right", -2: "front to back", -1: "top to bottom"}
MOST_RESAMPLING = 10_000  # Times as many voxels. Past it, a file has other units.
Regions = Sequence[Sequence[int]]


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
    dense = torch.tensor(np.ascontiguousarray(voxels, np.float32))
    return torch.as_tensor(functional.interpolate(dense[None], tuple(shape), mode=mode)[0])


def prepared(volume: Volume, spacing: Sequence[float]) -> Tensor:
    """At that spacing, with each channel z-scored."""
    factors = volume.spacing / spacing
    shape = factors * volume.voxels.shape[1:]
    if not 1 / MOST_RESAMPLING < factors.prod() < MOST_RESAMPLING or shape.prod() > MOST_VOXELS:
        path = volume.file.get_filename()
        raise InputError(f"{path} has a spacing of {volume.spacing}, too far from {spacing}.")
    voxels = resized(volume.voxels, shape.round().clip(1).astype(int).tolist())
    deviation, mean = torch.std_mean(voxels.double(), (1, 2, 3), keepdim=True, correction=0)
    return ((voxels - mean) / deviation.clamp(min=1e-8)).float()


def in_regions(mask: Array, regions: Regions) -> Array:
    return np.stack([np.isin(mask, region) for region in regions])


def as_labels(chances: Array | Tensor, regions: Regions, shape: Sequence[int]) -> Array:
    """At that shape, each voxel takes the label whose regions explain its chances best."""
    labels = np.array([0, *sorted({label for region in regions for label in region})])
    members = in_regions(labels, regions).T.astype(np.float32)
    log_odds = resized(chances, shape).logit(1e-6).numpy()
    return np.asarray(labels[np.tensordot(members, log_odds, 1).argmax(0)])


class Ensemble(nn.Module):
    """A U-Net for each fold, with one sigmoid for each region, and the mean training mask."""

    mean_mask: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, self.patch, self.regions = settings, settings["patch"], settings["regions"]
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
        own = functional.normalize(self.mean_mask.flatten(1))
        mirrored = functional.normalize(self.mean_mask.flip(axis).flatten(1))
        after, before = mirrored @ own.T, own @ own.T
        return bool((after > torch.maximum(before, after.diagonal()[:, None]) + 0.1).any())

    @torch.no_grad()
    def chances(self, voxels: Tensor, fold: int, flip: tuple[int, ...] = ()) -> Tensor:
        """From windows that overlap by half, each weighted towards its middle."""
        shape, device = voxels.shape[1:], self.mean_mask.device
        lacking = [max(0, p - side) for p, side in zip(self.patch, shape, strict=True)]
        padded = functional.pad(voxels, [n for k in lacking[::-1] for n in (k // 2, k - k // 2)])
        x, y, z = (torch.exp(-2 * torch.linspace(-1, 1, side) ** 2) for side in self.patch)
        weight, weights = x[:, None, None] * y[:, None] * z, torch.zeros(padded.shape[1:])
        sums = torch.zeros(len(self.regions), *weights.shape)
        spans = [
            [slice(n, n + p) for n in np.linspace(0, s - p, math.ceil(2 * s / p) - 1, dtype=int)]
            for p, s in zip(self.patch, weights.shape, strict=True)
        ]
        for window in itertools.product(*spans):
            weights[window] += weight
            if padded[:, *window].flatten(1).diff().any():  # It has more than background.
                logits = self.folds[fold](padded[:, *window][None].to(device).flip(flip))
                sums[:, *window] += weight * logits.flip(flip)[0].sigmoid().cpu()
        inner = [slice(n // 2, n // 2 + side) for n, side in zip(lacking, shape, strict=True)]
        return (sums / weights)[:, *inner]
