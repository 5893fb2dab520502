"""How cached keys and values lie in memory: one flat record a token, with all its layers."""

import math

import torch
from torch import Tensor

from etude.engine.forward.attention import AttentionVariant

ALIGNMENT = 16


class KVLayout:
    """Where each layer's key and value lie in a token's record of the KV cache.

    It learns the layers' shapes by serving as the `AttentionLayout` of one pass.
    """

    def __init__(self) -> None:
        self.windows: list[int | None] = []
        self.starts: list[tuple[int, int]] = []
        """Where each layer's key and value begin in a record."""
        self._shapes: list[tuple[torch.Size, torch.Size]] = []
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
        self.windows.append(variant.window)
        self._shapes.append((key.shape[1:], value.shape[1:]))
        self._like = key.new_empty(0)
        return query.new_zeros(*query.shape[:2], value.shape[2])

    def empty(self, *shape: int) -> Tensor:
        return self._like.new_empty(*shape, self.width)

    def layer(self, records: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        """Views of one layer's keys and values, each `[..., heads, size]`."""
        key, value = (
            records.as_strided(
                (*records.shape[:-1], *shape),
                (*records.stride()[:-1], shape[1], 1),
                records.storage_offset() + start,
            )
            for shape, start in zip(self._shapes[layer], self.starts[layer], strict=True)
        )
        return key, value
