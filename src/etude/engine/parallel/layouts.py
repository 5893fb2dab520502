"""Attention among segments: for a whole pass, and for one more token of each row."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.forward.attention import (
    AttentionVariant,
    additive_mask,
    attend_by_hand,
    with_sinks,
)
from etude.engine.forward.layouts import attend_block
from etude.engine.parallel.embeddings import PathEmbeddings
from etude.engine.parallel.segments import Segment

BLOCK = 512
"""Queries that attend at once."""


class Packed:
    """Segments in one flat row, with all that they attend to. Each is there once."""

    def __init__(self, segments: Iterable[Segment], device: torch.device) -> None:
        self.places: dict[Segment, Tensor] = {}
        size = 0
        for segment in dict.fromkeys(seen for last in segments for seen in last.visible):
            self.places[segment] = torch.arange(size, size + len(segment.ids), device=device)
            size += len(segment.ids)
        ordered = list(self.places)
        self.tokens = torch.tensor([token for s in ordered for token in s.ids], device=device)
        self.positions = torch.tensor([at for s in ordered for at in s.positions], device=device)
        self.paths = torch.tensor([s.path for s in ordered for _ in s.ids], device=device)

    def visible_from(self, segment: Segment) -> Tensor:
        return torch.cat([self.places[seen] for seen in segment.visible])


class SegmentLayout:
    """With `records`, it also writes the keys and values there."""

    def __init__(
        self,
        packed: Packed,
        embeddings: PathEmbeddings,
        kv_layout: KVLayout,
        records: Tensor | None = None,
    ) -> None:
        self._packed, self._embeddings = packed, embeddings
        self._kv_layout, self._records = kv_layout, records
        self._blocks: list[tuple[Tensor, Tensor]] = []
        """The places of some queries, and of the keys that the last of them sees."""
        for segment, places in packed.places.items():
            visible = packed.visible_from(segment)
            for queries in places.split(BLOCK):
                self._blocks.append((queries, visible[visible <= queries[-1]]))
        self._keys = torch.cat([keys for _, keys in self._blocks])
        self._masks: dict[int | None, list[Tensor]] = {}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        key, value = self._embeddings.added(variant.layer, self._packed.paths, key, value)
        if self._records is not None:
            stored_key, stored_value = self._kv_layout.layer(self._records, variant.layer)
            stored_key.copy_(key)
            stored_value.copy_(value)
        if variant.window not in self._masks:
            at = self._packed.positions
            self._masks[variant.window] = [
                additive_mask(k <= q[:, None], at[q, None], at[k], variant.window, query.dtype)
                for q, k in self._blocks
            ]
        sizes = [len(keys) for _, keys in self._blocks]
        blocks = zip(
            query.split([len(queries) for queries, _ in self._blocks]),
            key.index_select(0, self._keys).split(sizes),
            value.index_select(0, self._keys).split(sizes),
            self._masks[variant.window],
            strict=True,
        )
        return torch.cat([attend_block(q, k, v, mask, variant) for q, k, v, mask in blocks])


@dataclass
class StepLayout:
    """A decoding pass, in which each row has its own copy of all that it attends to.

    Attributes:
        records: `[rows, capacity, width]`. A row's new token goes to its place in `ends`.
        positions: Of those records, the new ones too.
    """

    embeddings: PathEmbeddings
    kv_layout: KVLayout
    records: Tensor
    positions: Tensor
    ends: Tensor
    paths: Tensor

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        rows = torch.arange(len(query), device=query.device)
        keys, values = self.kv_layout.layer(self.records, variant.layer)
        new = self.embeddings.added(variant.layer, self.paths, key, value)
        keys[rows, self.ends], values[rows, self.ends] = new
        mask = additive_mask(
            visible=torch.arange(keys.shape[1], device=query.device) <= self.ends[:, None],
            asking=self.positions[rows, self.ends, None],
            keys=self.positions,
            window=variant.window,
            dtype=torch.float32,
        )
        output, total = attend_by_hand(
            query=query[:, :, None],
            key=keys.transpose(1, 2),
            value=values.transpose(1, 2),
            mask=mask[:, None, None],
            variant=variant,
        )
        return with_sinks(output[:, :, 0], total[:, :, 0], variant)
