"""Teaches a point network the features of the patches that its points fall on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh
from PIL import Image as Pillow
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional

from etude.core.errors import InputError
from etude.core.text import describe
from etude.lab.pictures import Array, child, read_picture
from etude.lab.scenes import Camera, frames_of
from etude.lab.training import Budget, fit

CLOUDS = ("points.ply", "points.bin", "points.npy")
NEIGHBOURS, MOST_POINTS, TAUGHT_POINTS, MOST_FRAMES = 16, 5_000_000, 4000, 64
HIDDEN_BEHIND = 0.2
"""Metres, behind the nearest point around a pixel."""


def read_points(scan: Path) -> Array:
    """A .bin file is KITTI's: x, y, z and reflectance in float32."""
    path = child(scan, *CLOUDS)
    assert path is not None
    try:
        if path.suffix.lower() == ".bin":
            points = np.fromfile(path, np.float32).reshape(-1, 4)
        elif path.suffix.lower() == ".npy":
            points = np.load(path)
        else:
            cloud: Any = trimesh.load(path, "ply", process=False)
            points = cloud.vertices
        points = np.asarray(points, float)[:, :3]
    except Exception as error:  # Each reader has its own.
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    if not (NEIGHBOURS < len(points) <= MOST_POINTS and points.shape[1:] == (3,)):
        raise InputError(f"{path} needs {NEIGHBOURS + 1} to {MOST_POINTS:,} points of x, y and z.")
    if not np.isfinite(points).all():
        raise InputError(f"{path} has a point that is not finite.")
    return points


def visible(points: Array, camera: Camera, size: tuple[int, int]) -> tuple[Array, Array]:
    """The points that no nearer one hides, and their pixels. The depth map is as coarse as the
    cloud is sparse, so that nothing shows through a surface."""
    pixels, depths, is_inside = camera.project(points, size)
    inside = np.flatnonzero(is_inside)
    cell = max(1, round((size[0] * size[1] / max(1, len(inside))) ** 0.5))
    cells = tuple((pixels[inside] // cell).T)
    nearest = np.full((size[0] // cell + 1, size[1] // cell + 1), np.inf)
    np.minimum.at(nearest, cells, depths[inside])
    slack = HIDDEN_BEHIND + 2 * cell * depths[inside] / camera.intrinsics[0, 0]
    shown = inside[depths[inside] <= minimum_filter(nearest, 3)[cells] + slack]
    return shown, pixels[shown]


def projected(
    scan: Path, points: Array, chosen: Array, encode: Callable[[Pillow.Image], Array]
) -> tuple[Array, Array]:
    """Those of the `chosen` points that a camera sees, and the mean feature of their patches."""
    place = np.full(len(points), -1)
    place[chosen] = np.arange(len(chosen))
    sums: Any = None
    frames = frames_of(scan, with_depth=False)
    for frame in frames[:: math.ceil(len(frames) / MOST_FRAMES)]:
        picture = read_picture(frame.picture)
        patches = encode(picture)
        shown, pixels = visible(points, frame.camera, picture.size)
        kept = place[shown] >= 0
        columns, rows = (pixels[kept] * patches.shape[1::-1] // picture.size).T
        if sums is None:
            sums = np.zeros((len(chosen), patches.shape[2]), np.float32)
        sums[place[shown[kept]]] += patches[rows, columns]
    if not (seen := sums.any(1)).any():
        raise InputError(f"No camera of {scan} sees its points. Poses go from camera to world.")
    return chosen[seen], normalize(sums[seen])


def surroundings(points: Array, chosen: Array, tree: KDTree) -> Tensor:
    """`[chosen, neighbours, 7]`: offsets on the neighbourhood's own scale, that scale, the
    height, and two of the neighbourhood's shape. Up is z."""
    distances, nearest = tree.query(points[chosen], NEIGHBOURS + 1)
    radius = np.maximum(distances[:, -1:], 1e-4)
    offsets = (points[nearest[:, 1:]] - points[chosen, None]) / radius[..., None]
    centred = offsets - offsets.mean(1, keepdims=True)
    spreads, axes = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred / NEIGHBOURS)
    roughness, tilt = 10 * np.sqrt(spreads[:, 0].clip(0)), np.abs(axes[:, 2, 0])
    own = np.column_stack([np.log(radius) + 2, points[chosen, 2], roughness, tilt])
    return torch.tensor(np.concatenate([offsets, own[:, None].repeat(NEIGHBOURS, 1)], 2)).float()


class PointNetwork(nn.Module):
    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, width = settings, settings["width"]
        self.each = nn.Sequential(nn.Linear(7, width), nn.ReLU(), nn.Linear(width, width))
        self.pooled = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, settings["features"])
        )

    def forward(self, around: Tensor) -> Tensor:
        pooled = self.each(around.to(next(self.parameters()).device)).amax(1)
        return functional.normalize(self.pooled(pooled), dim=1)


@dataclass(frozen=True)
class Taught:
    around: Tensor
    features: Tensor
    heights: Array


def taught_by(scan: Path, encode: Callable[[Pillow.Image], Array], seed: int) -> Taught:
    points = read_points(scan)
    drawn = np.random.default_rng(seed).permutation(len(points))[:TAUGHT_POINTS]
    seen, features = projected(scan, points, drawn, encode)
    around = surroundings(points, seen, KDTree(points))
    return Taught(around, torch.tensor(features).half(), points[seen, 2])


def train(network: PointNetwork, scans: list[Taught], budget: Budget) -> list[float]:
    around, features = torch.cat([s.around for s in scans]), torch.cat([s.features for s in scans])

    def loss() -> Tensor:
        drawn = torch.randint(len(around), (512,))
        found = network(around[drawn])
        return torch.as_tensor(1 - (found * features[drawn].to(found)).sum(1).mean())

    return fit(network, loss, budget, "Training the point network")
