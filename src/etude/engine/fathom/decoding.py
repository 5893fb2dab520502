"""Decoding that attends only to the keys with the best approximate scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.fathom.segments import DiskSegment
from etude.engine.forward.attention import AttentionVariant, attend_by_hand, with_sinks
from etude.engine.forward.cascade import Forward
from etude.engine.forward.tree import Ids

FIRST_KEYS, LAST_KEYS = 4, 32
"""These are always among the chosen."""


def best_keys(scores: Tensor, count: int) -> Tensor:
    """Their positions, along the last dimension."""
    ranked = scores.clone()
    ranked[..., :FIRST_KEYS] = ranked[..., -LAST_KEYS:] = torch.inf
    return ranked.topk(min(count, scores.shape[-1]), sorted=False).indices


@dataclass
class _Row:
    prompt: list[KVSegment]
    own: Tensor
    length: int = 0

    @property
    def start(self) -> int:
        return sum(map(len, self.prompt))

    @property
    def segments(self) -> list[KVSegment]:
        return [*self.prompt, KVSegment(self.start, (0,) * self.length, self.own[: self.length])]


class FathomBackend:
    """A reply's own keys stay in memory."""

    max_run = 1

    def __init__(self, kv_layout: KVLayout, forward: Forward, keys: int) -> None:
        self._kv_layout, self._forward, self._keys = kv_layout, forward, keys
        self._rows: list[_Row] = []
        self._layer = 0

    def join(self, prompts: Sequence[list[KVSegment]], lengths: Sequence[int]) -> None:
        self._rows += [_Row([], self._kv_layout.empty(length)) for length in lengths]
        for row, segments in zip(self._rows, prompts, strict=True):
            row.prompt = segments
            for segment in segments:
                if isinstance(segment, DiskSegment):
                    segment.let_go()

    def sampled(self, row: int, start: int) -> Tensor:
        return self._rows[row].own[start : self._rows[row].length].clone()

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def clear(self) -> None:
        self._rows = []

    def order(self) -> Sequence[int]:
        return range(len(self._rows))

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        positions = torch.tensor([row.start + row.length for row in self._rows])
        for row in self._rows:
            row.length += 1
        self._layer = 0
        return self._forward(torch.tensor([token for (token,) in runs]), positions, self, None)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        outputs = []
        for place, row in enumerate(self._rows):
            keys, values = self._kv_layout.layer(row.own[row.length - 1], self._layer)
            keys[:], values[:] = key[place], value[place]
            outputs.append(self._attend(query[place].unflatten(0, (len(keys), -1)), row, variant))
        self._layer += 1
        return torch.cat(outputs)

    def _attend(self, query: Tensor, row: _Row, variant: AttentionVariant) -> Tensor:
        """`query` is `[key heads, group, size]`."""
        segments, total = row.segments, row.start + row.length
        if variant.window is None:
            scores = torch.cat([self._scores(query, each) for each in segments], 2)
            chosen = best_keys(scores, self._keys)
        else:
            chosen = torch.arange(max(0, total - variant.window), total).repeat(*query.shape[:2], 1)
        heads = torch.arange(len(query))[:, None, None].expand_as(chosen)
        shape = self._kv_layout.layers[self._layer]
        read = [query.new_empty(*chosen.shape, each[1]) for each in (shape.key, shape.value)]
        for segment in segments:
            offsets = chosen - segment.start
            own = ((offsets >= 0) & (offsets < len(segment))).nonzero(as_tuple=True)
            stored = self._kv_layout.layer(segment.records, self._layer)
            for target, source in zip(read, stored, strict=True):
                target[own] = source[offsets[own], heads[own]]
        keys, values = (each.flatten(0, 1)[None] for each in read)
        asking = query.flatten(0, 1)[None, :, None]
        output, sums = attend_by_hand(asking, keys, values, query.new_zeros(()), variant)
        return with_sinks(output[:, :, 0], sums[:, :, 0], variant)

    def _scores(self, query: Tensor, segment: KVSegment) -> Tensor:
        if not isinstance(segment, DiskSegment):
            return query @ self._kv_layout.layer(segment.records, self._layer)[0].permute(1, 2, 0)
        first = segment.start - segment.indexed_from
        return segment.indices[self._layer].scores(query)[..., first : first + len(segment)]
