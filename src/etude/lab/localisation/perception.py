"""What finds objects in one picture: by colour in drawn scenes, and by models in photographs."""

from collections.abc import Collection
from typing import Protocol

import numpy as np
import torch
from matplotlib.colors import rgb_to_hsv
from PIL import Image as Pillow
from scipy import ndimage

from etude.lab.pictures import Array

HUES = {"red": 0, "orange": 30, "yellow": 60, "green": 120, "cyan": 180, "blue": 230, "purple": 285}
HUE_TOLERANCE, LEAST_SATURATION, FEWEST_PIXELS = 14, 0.4, 12


class Perception(Protocol):
    @property
    def classes(self) -> Collection[str]:
        """The names that it can detect, in lower case."""

    def detect(self, picture: Pillow.Image, name: str, is_relaxed: bool) -> list[Array]:
        """A mask for each instance. `is_relaxed` once the whole scene has shown none."""

    def segment(self, picture: Pillow.Image, column: int, row: int) -> Array:
        """The mask of the object at that pixel."""


class ByColour:
    """An object's class is its colour."""

    classes = tuple(HUES)

    def detect(self, picture: Pillow.Image, name: str, is_relaxed: bool) -> list[Array]:
        numbered = _patches_of(rgb_to_hsv(np.array(picture) / 255), HUES[name])
        large = np.flatnonzero(
            np.bincount(numbered.ravel()) >= (1 if is_relaxed else FEWEST_PIXELS)
        )
        return [numbered == number for number in large if number]

    def segment(self, picture: Pillow.Image, column: int, row: int) -> Array:
        hsv = rgb_to_hsv(np.array(picture) / 255)
        numbered = _patches_of(hsv, 360 * hsv[row, column, 0])
        return np.asarray((numbered == numbered[row, column]) & (numbered > 0))


def _patches_of(hsv: Array, hue: float) -> Array:
    apart = np.abs((360 * hsv[..., 0] - hue + 180) % 360 - 180)
    return np.asarray(ndimage.label((apart < HUE_TOLERANCE) & (hsv[..., 1] > LEAST_SATURATION))[0])


class InPhotographs:
    def __init__(self, detector: str, segmenter: str, device: torch.device) -> None:
        from etude.engine.vision.objects import PhotoMasks  # transformers is slow to import.

        self._models = PhotoMasks(detector, segmenter, device)
        self.classes = tuple(self._models.classes)

    def detect(self, picture: Pillow.Image, name: str, is_relaxed: bool) -> list[Array]:
        boxes = self._models.boxes(picture, name, 0.3 if is_relaxed else 0.7)
        return self._models.masks(picture, boxes) if boxes else []

    def segment(self, picture: Pillow.Image, column: int, row: int) -> Array:
        return self._models.masks(picture, [[float(column), float(row)]])[0]
