"""Frames with camera poses, laid out as ScanNet exports them, and their geometry.

A camera looks along z, with x to the right and y down. Lengths are in metres.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from etude.core.errors import InputError
from etude.lab.pictures import Array, by_stem, child, subfolders
from etude.tasks.readers.files import readable
from etude.tasks.readers.raw import read_text


@dataclass(frozen=True)
class Camera:
    """`pose` takes the camera's coordinates to the world's."""

    intrinsics: Array
    pose: Array

    def lift(self, pixels: Array, depths: Array) -> Array:
        """From columns and rows, with depths along the camera's axis."""
        rays = np.column_stack([pixels, np.ones(len(pixels))]) @ np.linalg.inv(self.intrinsics).T
        return np.asarray(rays * depths[:, None] @ self.pose[:3, :3].T + self.pose[:3, 3])

    def project(self, points: Array, size: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """Each point's column and row, its depth, and whether it is ahead and in the picture."""
        own = (points - self.pose[:3, 3]) @ self.pose[:3, :3] @ self.intrinsics.T
        depths = own[:, 2]
        pixels = (own[:, :2] / np.maximum(depths, 1e-6)[:, None]).round().astype(int)
        return pixels, depths, (depths > 0) & ((pixels >= 0) & (pixels < size)).all(1)


@dataclass(frozen=True)
class Frame:
    name: str
    picture: Path
    depth: Path | None
    camera: Camera


def scenes_in(folder: Path, *marks: str) -> list[Path]:
    """The folder itself if it holds one of `marks`, and else those of its subfolders that do."""
    found = [Path(os.path.abspath(folder))] if child(folder, *marks) else subfolders(folder)  # noqa: PTH100
    if not (found := [each for each in found if child(each, *marks)]):
        raise InputError(f"Neither {folder} nor a folder in it holds {' or '.join(marks)}.")
    return found


def frames_of(scene: Path, *, with_depth: bool) -> list[Frame]:
    """Without those whose pose is not finite, which is how ScanNet marks lost tracking. The
    intrinsics are those of the depth maps `with_depth`, and else of the pictures."""
    pictures, poses = _part(scene, "color", "colour", "rgb"), _part(scene, "pose", "poses")
    own = f"intrinsic_{'depth' if with_depth else 'color'}.txt"
    names = (own, "intrinsic.txt", "intrinsics.txt")
    intrinsics = _matrix(_part(child(scene, "intrinsic") or scene, *names), 9, 16)[:3, :3]
    if not np.isfinite(intrinsics).all() or np.linalg.det(intrinsics) <= 0:
        raise InputError(f"The intrinsics of {scene} need two focal lengths above 0.")
    depths, frames = by_stem(_part(scene, "depth")) if with_depth else {}, []
    for name, picture in by_stem(pictures).items():
        if with_depth and name not in depths:
            raise InputError(f"{picture} has no depth map of its name.")
        pose = _matrix(poses / f"{name}.txt", 12, 16)
        if np.isfinite(pose).all():
            if not np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=0.02):
                raise InputError(f"{poses / name}.txt does not begin with a rotation.")
            frames.append(Frame(name, picture, depths.get(name), Camera(intrinsics, pose)))
    if not frames:
        raise InputError(f"No frame of {scene} has a finite pose.")
    return frames


def _part(scene: Path, *names: str) -> Path:
    if (found := child(scene, *names)) is None:
        raise InputError(f"{scene} has no {names[0]}.")
    return found


def _matrix(path: Path, *sizes: int) -> Array:
    with readable(path):
        words = read_text(path).replace(",", " ").split()
    try:
        if len(words) in sizes:
            return np.array(words, float).reshape(-1, 3 if len(words) == 9 else 4)
    except ValueError:
        pass
    raise InputError(f"{path} must hold {sizes[0]} or {sizes[1]} numbers, and nothing else.")
