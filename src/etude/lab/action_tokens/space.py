"""Actions as features, the distance between chunks of them, and how well an order survives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional

from etude.lab.pictures import Array

LAYOUTS = {"rotvec": 7, "euler": 7, "quaternion": 8}
"""A position, a rotation and a gripper. Any other action is `plain` numbers."""
NEIGHBOURS = 32


def as_features(actions: Array, layout: str) -> Array:
    """A rotation becomes two columns of its matrix, so q and -q are one."""
    if layout not in LAYOUTS:
        return actions
    turns = actions[:, 3:-1]
    if layout == "euler":
        rotations = Rotation.from_euler("xyz", turns)
    else:
        rotations = Rotation.from_rotvec(turns) if layout == "rotvec" else Rotation.from_quat(turns)
    matrices = rotations.as_matrix()
    return np.hstack([actions[:, :3], matrices[:, :, 0], matrices[:, :, 1], actions[:, -1:]])


def _matrices(features: Tensor) -> Tensor:
    """Made valid by Gram-Schmidt."""
    first, second = functional.normalize(features[..., 3:6], dim=-1), features[..., 6:9]
    second = functional.normalize(second - (first * second).sum(-1, keepdim=True) * first, dim=-1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], -1)


def as_actions(features: Tensor, layout: str) -> Array:
    values = features.double().cpu()
    if layout not in LAYOUTS:
        return values.numpy()
    rotations = Rotation.from_matrix(_matrices(values).numpy())
    if layout == "euler":
        turns = rotations.as_euler("xyz")
    else:
        turns = rotations.as_rotvec() if layout == "rotvec" else rotations.as_quat(canonical=True)
    return np.hstack([values[:, :3], turns, values[:, -1:]])


@dataclass(frozen=True)
class Distance:
    """The scales are the root mean square distances between random steps."""

    layout: str
    position_scale: float = 1
    rotation_scale: float = 1

    @classmethod
    def fit(cls, steps: Tensor, layout: str) -> Self:
        pairs = steps[torch.randint(len(steps), (2, 4096))]
        position, angle, _ = cls(layout)._squares(*pairs)
        return cls(layout, *(max(1e-3, float(each.mean().sqrt())) for each in (position, angle)))

    def scales(self, features: int) -> Tensor:
        """Of each feature, such that the squared error weighs them about as the distance does."""
        own = [self.position_scale] * features
        if self.layout in LAYOUTS:
            own[3:] = [*[self.rotation_scale] * 6, 1]
        return torch.tensor(own).div(features**0.5)

    def _squares(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        squares = (first - second).square()
        if self.layout not in LAYOUTS:
            return squares.sum(-1), 0 * squares[..., 0], 0 * squares[..., 0]
        chord = (_matrices(first) - _matrices(second)).flatten(-2).norm(dim=-1)
        angle = 2 * (chord / 8**0.5).clamp(max=1).asin()
        return squares[..., :3].sum(-1), angle.square(), squares[..., -1]

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        """Between `[..., steps, features]`."""
        position, angle, gripper = self._squares(first, second)
        by_step = position / self.position_scale**2 + angle / self.rotation_scale**2 + gripper
        return by_step.mean(-1)


def nearest_of(chunks: Tensor, distance: Distance, count: int = NEIGHBOURS) -> Tensor:
    """`[chunks, count]`, without each itself."""
    apart = torch.cat([distance(some[:, None], chunks) for some in chunks.split(32)])
    return apart.fill_diagonal_(torch.inf).argsort(stable=True)[:, : min(count, len(chunks) - 1)]


def prc(chunks: Tensor, decoded: Tensor, nearest: Tensor, distance: Distance) -> Array:
    """For each chunk, Spearman's correlation of its distances to its nearest, before and after.
    Constant distances score 0."""
    if not nearest.numel():
        return np.zeros(len(chunks))
    ranks = (rankdata(distance(each[:, None], each[nearest]), axis=1) for each in (chunks, decoded))
    before, after = (each - each.mean(1, keepdims=True) for each in ranks)
    spread = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
    return np.asarray((before * after).sum(1) / np.maximum(spread, 1e-12))
