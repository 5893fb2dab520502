"""An image's proposed masks, each described by the vision tower. They depend on no phrase, so they
are cached as its features are."""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import interpolate, layer_norm

from etude.core.images import Image
from etude.core.regions import Region
from etude.engine.memory.hardware import choose_dtype
from etude.engine.model import LocalModel
from etude.engine.selection.segmenter import Segmenter

SHAPE_FEATURES = 8
"""What follows the tower's features in a description."""
RECIPE = 1
"""Raise it when proposals change, so that cached ones are not read."""


@dataclass(frozen=True)
class Proposals:
    """
    Attributes:
        size: The image's width and height.
        masks: `[proposals, rows, columns]`, over the whole image.
        descriptions: `[proposals, width]`.
    """

    size: tuple[int, int]
    masks: Tensor
    descriptions: Tensor

    @cached_property
    def boxes(self) -> Tensor:
        """In the image's pixels."""
        return (boxes_of(self.masks) * torch.tensor(self.size * 2)).round()

    def overlaps(self, reference: Region) -> Tensor:
        """Each one's IoU with it. That of their boxes, if it is only a box."""
        if reference.is_box:
            box = torch.tensor(reference.box)
            starts, ends = self.boxes[:, :2].maximum(box[:2]), self.boxes[:, 2:].minimum(box[2:])
            shared = (ends - starts).clamp(min=0).prod(1)
            areas = (self.boxes[:, 2:] - self.boxes[:, :2]).prod(1)
            return shared / (areas + reference.area - shared)
        _, rows, columns = self.masks.shape
        drawn = reference.drawn((columns, rows), columns / self.size[0])
        own = torch.from_numpy(np.array(drawn))
        return (self.masks & own).sum((1, 2)) / (self.masks | own).sum((1, 2))

    def region(self, index: int, label: str) -> Region:
        small = PIL.Image.fromarray(self.masks[index].numpy()).convert("L")
        whole = small.resize(self.size, PIL.Image.Resampling.BILINEAR)
        whole.convert("1", dither=PIL.Image.Dither.NONE).save(file := io.BytesIO(), "PNG")
        left, top, right, bottom = self.boxes[index].int().tolist()
        return Region((label,), (left, top, right, bottom), mask=file.getvalue())


def boxes_of(masks: Tensor) -> Tensor:
    """In fractions of the image. No mask may be empty."""
    sides = masks.any(1), masks.any(2)
    starts = [side.int().argmax(1) / side.shape[1] for side in sides]
    ends = [1 - side.flip(1).int().argmax(1) / side.shape[1] for side in sides]
    return torch.stack([*starts, *ends], 1)


def describe(masks: Tensor, qualities: Tensor, patches: Tensor) -> Tensor:
    """The mean of the `[rows, columns, width]` patches inside each mask; then its box, the
    logarithms of that box's sides, the share of it that the mask fills, and its quality."""
    if not len(masks):
        return torch.zeros(0, patches.shape[-1] + SHAPE_FEATURES)
    shares = interpolate(masks[None].float(), patches.shape[:2], mode="area")[0].flatten(1)
    means = shares @ patches.flatten(0, 1).float() / shares.sum(1, keepdim=True)
    boxes = boxes_of(masks)
    sides = boxes[:, 2:] - boxes[:, :2]
    filled = masks.float().mean((1, 2)) / sides.prod(1)
    normalised = layer_norm(means, means.shape[1:])
    return torch.cat([normalised, boxes, sides.log(), filled[:, None], qualities[:, None]], 1)


class Proposer:
    def __init__(self, model: LocalModel, segmenter: str) -> None:
        self.name, self._images, plan = segmenter, model.images, model.plan
        # It learns nothing, so it is as quick in training as afterwards, and proposes the same.
        dtype = getattr(torch, choose_dtype("auto", plan.device))
        self._segmenter = Segmenter(segmenter, model.images.size, plan.device, dtype)

    def of(self, image: Image, *, keeps: bool = False) -> Proposals:
        """Only if it `keeps` them are they written to disk."""
        cache, made_by = self._images.cache, f"{self._segmenter.fingerprint} {RECIPE}"
        parts = ("masks", "columns", "descriptions")
        names = [self._images.cache_key(image, made_by, part) for part in parts]
        tensors = [found for name in names if (found := cache.get(name)) is not None]
        if len(tensors) < len(names):
            patches = self._images.patches(image, keeps=keeps)
            masks, qualities = self._segmenter.masks_of(image.pixels())
            bits = torch.from_numpy(np.packbits(masks.numpy(), axis=2))
            tensors = [bits, torch.tensor(masks.shape[2]), describe(masks, qualities, patches)]
            for name, tensor in zip(names, tensors, strict=True):
                cache.put(name, tensor, keeps=keeps)
        bits, columns, descriptions = tensors
        unpacked = np.unpackbits(bits.numpy(), axis=2, count=int(columns))
        return Proposals(image.size, torch.from_numpy(unpacked.view(bool)), descriptions)
