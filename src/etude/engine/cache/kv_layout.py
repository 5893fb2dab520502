"""How cached keys and values lie in memory: one flat record a token, with all its layers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from etude.engine.forward.attention import AttentionVariant

ALIGNMENT = 16


class LayerShape(NamedTuple):
    """What one layer gives attention. `key` and `value` are a token's heads and their size."""

    heads: int
    key: torch.Size
    value: torch.Size
    variant: AttentionVariant


class KVLayout:
    """Where each layer's key and value lie in a token's record of the KV cache.

    It learns the layers' shapes by serving as the `AttentionLayout` of one pass.
    """

    def __init__(self) -> None:
        self.layers: list[LayerShape] = []
        self.starts: list[tuple[int, int]] = []
        """Where each layer's key and value begin in a record."""
        self._like = torch.empty(0)
        # The padding avoids widths of a power of two, at which records collide in a CPU's cache.
        self.width = ALIGNMENT

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        start = self.width - ALIGNMENT
        sizes = [math.ceil(each[0].numel() / ALIGNMENT) * ALIGNMENT for each in (key, value)]
        self.starts.append((start, start + sizes[0]))
        self.width += sum(sizes)
        self.layers.append(LayerShape(query.shape[1], key.shape[1:], value.shape[1:], variant))
        self._like = key.new_empty(0)
        return query.new_zeros(*query.shape[:2], value.shape[2])

    def empty(self, *shape: int) -> Tensor:
        return self._like.new_empty(*shape, self.width)

    def layer(self, records: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        """Views of one layer's keys and values, each `[..., heads, size]`."""
        shapes = self.layers[layer].key, self.layers[layer].value
        key, value = (
            records.as_strided(
                (*records.shape[:-1], *shape),
                (*records.stride()[:-1], shape[1], 1),
                records.storage_offset() + start,
            )
            for shape, start in zip(shapes, self.starts[layer], strict=True)
        )
        return key, value
