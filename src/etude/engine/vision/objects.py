"""Masks of objects in a photograph: DETR finds their boxes, and SAM outlines a box or a point."""

from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional
from transformers import AutoConfig, AutoModelForObjectDetection, SamModel

from etude.engine.vision.patches import loaded, normalised

DETECTED_SIDE = 800


def _load_detector(name: str, **settings: Any) -> Any:
    """DETR's ResNet-50 is timm's, which needs torchvision. transformers has the same network."""
    config = AutoConfig.from_pretrained(name)
    if getattr(getattr(config, "backbone_config", None), "backbone", None) == "resnet50":
        config.backbone_config = AutoConfig.for_model("resnet", out_indices=[1, 2, 3, 4])
        names = {r"model\.conv1\.": "model.embedder.embedder.convolution."}
        names[r"model\.bn1\."] = "model.embedder.embedder.normalization."
        parts = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
        for n in range(3):
            parts |= {
                f"conv{n + 1}": f"layer.{n}.convolution",
                f"bn{n + 1}": f"layer.{n}.normalization",
            }
        for stage, (old, new) in product(range(4), parts.items()):
            names[rf"layer{stage + 1}\.(\d+)\.{old}\."] = (
                rf"encoder.stages.{stage}.layers.\1.{new}."
            )
        settings["key_mapping"] = names
    model, found = AutoModelForObjectDetection.from_pretrained(
        name, config=config, output_loading_info=True, **settings
    )
    if found["missing_keys"]:
        raise ValueError(f"it lacks the weight {min(found['missing_keys'])}")
    return model


class PhotoMasks:
    def __init__(self, detector: str, segmenter: str, device: torch.device) -> None:
        self._detector = loaded(_load_detector, detector, device)
        self._segmenter, self._device = loaded(SamModel.from_pretrained, segmenter, device), device
        labels = self._detector.config.id2label
        self.classes = {name.casefold(): int(i) for i, name in labels.items() if name != "N/A"}

    @torch.no_grad()
    def boxes(self, picture: Image.Image, name: str, threshold: float) -> list[list[float]]:
        """Each as left, top, right and bottom, in pixels."""
        pixels = normalised(picture, _fitted(picture, DETECTED_SIDE)).to(self._device)
        found = self._detector(pixel_values=pixels)
        chances = found.logits[0].softmax(-1)[:, self.classes[name]].cpu()
        middles, sides = found.pred_boxes[0].cpu()[chances > threshold].split(2, 1)
        corners = torch.cat([middles - sides / 2, middles + sides / 2], 1)
        return list((corners * torch.tensor(picture.size * 2)).tolist())

    @torch.no_grad()
    def masks(self, picture: Image.Image, prompts: list[list[float]]) -> list[NDArray[np.bool_]]:
        """`prompts` are all boxes, or all points."""
        side = self._segmenter.config.vision_config.image_size
        width, height = _fitted(picture, side)
        pixels = normalised(picture, (width, height)).to(self._device)
        scaled = torch.tensor([prompts], device=self._device) * width / picture.width
        is_box = len(prompts[0]) == 4
        asked: dict[str, Any] = (
            {"input_boxes": scaled} if is_box else {"input_points": scaled[:, :, None]}
        )
        padded = functional.pad(pixels, (0, side - width, 0, side - height))
        logits = self._segmenter(pixel_values=padded, multimask_output=False, **asked).pred_masks[0]
        logits = functional.interpolate(logits, (side, side), mode="bilinear")
        logits = functional.interpolate(logits[..., :height, :width], picture.size[::-1])
        return list((logits[:, 0] > 0).cpu().numpy())


def _fitted(picture: Image.Image, side: int) -> tuple[int, int]:
    width, height = (max(1, round(each * side / max(picture.size))) for each in picture.size)
    return width, height
