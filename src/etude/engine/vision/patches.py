"""The patch features of a self-supervised vision transformer, such as DINOv2."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional
from transformers import AutoModel

from etude.core.errors import InputError
from etude.core.extras import quietly
from etude.core.text import describe

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
KINDS = ("dinov2", "dinov2_with_registers", "dinov3_vit")


def loaded(load: Callable[..., Any], name: str, device: torch.device) -> Any:
    try:
        with quietly():
            return load(name, dtype=torch.float32).to(device).eval()
    except Exception as error:
        raise InputError(f"Cannot load {name}. {describe(error)}") from None


def normalised(picture: Image.Image, size: tuple[int, int]) -> torch.Tensor:
    """`[1, 3, height, width]`, on ImageNet's scale."""
    pixels = np.array(picture.resize(size, Image.Resampling.BICUBIC)) / 255
    scaled = (pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)[None]


class PatchEncoder:
    """A picture is scaled to the area of a square of `size`, and keeps its proportions."""

    def __init__(self, name: str, size: int, device: torch.device) -> None:
        self._model, self._size = loaded(AutoModel.from_pretrained, name, device), size
        if (kind := self._model.config.model_type) not in KINDS:
            raise InputError(f"{name} is a {kind}, and not one of {', '.join(KINDS)}.")

    def __call__(self, picture: Image.Image) -> NDArray[np.float32]:
        """`[rows, columns, width]`, each of length 1."""
        states, rows, columns = self._states(picture)
        return states[-rows * columns :].reshape(rows, columns, -1)  # No class or register.

    def class_token(self, picture: Image.Image) -> NDArray[np.float32]:
        """It describes the whole picture better than the mean of the patches does."""
        return np.array(self._states(picture)[0][0])

    @torch.no_grad()
    def _states(self, picture: Image.Image) -> tuple[NDArray[np.float32], int, int]:
        patch = self._model.config.patch_size
        across, shape = self._size / patch, np.clip(picture.width / picture.height, 1 / 16, 16)
        columns, rows = (max(1, round(across * shape**power)) for power in (0.5, -0.5))
        pixels = normalised(picture, (columns * patch, rows * patch)).to(self._model.device)
        states = self._model(pixel_values=pixels).last_hidden_state[0]
        return functional.normalize(states, dim=1).cpu().numpy(), rows, columns
