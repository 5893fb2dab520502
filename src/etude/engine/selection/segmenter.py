"""Proposes an image's masks with SAM, from a grid of points."""

from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
import transformers
from torch import Tensor
from torch.nn.functional import interpolate

from etude.core.errors import InputError
from etude.core.extras import quietly
from etude.engine.weights.loading import fingerprint_of, reading_model

USUAL_SEGMENTER = "facebook/sam-vit-base"
POINTS_A_SIDE, POINTS_AT_ONCE = 16, 16
MASK_SIDE, MOST_MASKS, SAME_OVERLAP = 256, 256, 0.8


class Masks(NamedTuple):
    """
    Attributes:
        pixels: `[masks, rows, columns]`, over the whole image.
        qualities: The IoU that the segmenter expects of each.
    """

    pixels: Tensor
    qualities: Tensor


class Segmenter:
    """It sees images at about `side` pixels, or at its own size if that is less."""

    def __init__(self, name: str, side: int, device: str, dtype: torch.dtype) -> None:
        with quietly(), reading_model(name):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type != "sam":
                raise InputError(f"The segmenter {name} is no SAM model, as {USUAL_SEGMENTER} is.")
            model = transformers.SamModel.from_pretrained(name, use_safetensors=True)
            self._processor = transformers.SamImageProcessorPil.from_pretrained(name)
        self._model = model.requires_grad_(False).eval()
        vision = config.vision_config
        patches = max(1, min(side, vision.image_size) // vision.patch_size)
        self._side = patches * vision.patch_size
        self.fingerprint = f"{fingerprint_of(model)} {self._side} {dtype}"
        _shrink(model, patches, self._side)
        for part in (model.vision_encoder, model.mask_decoder):  # Positions need float32.
            part.to(dtype)
        model.to(device)
        self._device, self._dtype = device, dtype

    @torch.no_grad()
    def masks_of(self, image: PIL.Image.Image) -> Masks:
        """The best first, and without near copies."""
        inputs = self._processor(
            [image],
            size={"longest_edge": self._side},
            pad_size={"height": self._side, "width": self._side},
            return_tensors="pt",
        )
        height, width = inputs["reshaped_input_sizes"][0].tolist()
        pixels = inputs["pixel_values"].to(self._device, self._dtype)
        embeddings = self._model.get_image_embeddings(pixels)
        places = (torch.arange(POINTS_A_SIDE) + 0.5) / POINTS_A_SIDE
        points = torch.cartesian_prod(places * width, places * height).to(self._device)
        rows, columns = (max(1, round(MASK_SIDE * n / self._side)) for n in (height, width))
        masks, qualities = [], []
        for some in points.split(POINTS_AT_ONCE):
            logits, expected = self._decode(embeddings, some)
            logits = interpolate(logits, (MASK_SIDE, MASK_SIDE), mode="bilinear")
            masks.append((logits[..., :rows, :columns] > 0).flatten(0, 1).cpu())
            qualities.append(expected.flatten().cpu())
        return without_copies(Masks(torch.cat(masks), torch.cat(qualities)))

    def _decode(self, embeddings: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and qualities of each point's three masks."""
        labels = torch.ones(1, len(points), 1, dtype=torch.int, device=self._device)
        sparse, dense = self._model.get_prompt_embeddings(points[None, :, None], labels)
        positions = self._model.get_image_wide_positional_embeddings()
        logits, qualities = self._model.mask_decoder(
            image_embeddings=embeddings,
            image_positional_embeddings=positions.to(self._dtype),
            sparse_prompt_embeddings=sparse.to(self._dtype),
            dense_prompt_embeddings=dense.to(self._dtype),
            multimask_output=True,
        )
        return logits[0].float(), qualities[0].float()


def without_copies(masks: Masks) -> Masks:
    bits = np.packbits(masks.pixels.flatten(1).numpy(), axis=1)
    words = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)
    areas = np.bitwise_count(words).sum(1)
    kept: list[int] = []
    for index in masks.qualities.argsort(descending=True, stable=True).tolist():
        shared = np.bitwise_count(words[kept] & words[index]).sum(1)
        is_copy = shared >= SAME_OVERLAP * (areas[kept] + areas[index] - shared)
        if areas[index] and not is_copy.any():
            kept.append(index)
        if len(kept) == MOST_MASKS:
            break
    return Masks(masks.pixels[kept], masks.qualities[kept])


def _shrink(model: Any, patches: int, side: int) -> None:
    """To a square of fewer patches, with the position embeddings scaled to it."""
    encoder, prompts = model.vision_encoder, model.prompt_encoder
    positions = encoder.pos_embed.permute(0, 3, 1, 2)
    positions = interpolate(positions, (patches, patches), mode="bicubic")
    encoder.pos_embed.data = positions.permute(0, 2, 3, 1).contiguous()
    encoder.patch_embed.image_size = (side, side)
    prompts.input_image_size, prompts.image_embedding_size = side, (patches, patches)
    model.config.prompt_encoder_config.image_embedding_size = patches
