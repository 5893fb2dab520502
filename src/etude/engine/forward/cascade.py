"""Decoding attention from torch's own operations, for CPUs and any device without Triton.

Rows attend to the cached prompts that they share in one pass for all of them. What is a row's own
lies in one padded buffer. The parts are merged by their log-sum-exps.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.forward.attention import (
    AttentionLayout,
    AttentionVariant,
    additive_mask,
    attend_by_hand,
    with_sinks,
)
from etude.engine.forward.tree import Ids

MAX_PRIVATE_PROMPT = 256
"""Rows are padded to the longest, so no more than this much of a prompt goes into a row."""
BAND = 512
"""Short segments are joined up to this many tokens, since each pass costs a call in every layer."""

Forward = Callable[[Tensor, Tensor, AttentionLayout, Tensor | None], Tensor]
"""From tokens, their positions and a layout, to the logits after each or at the places given."""


@dataclass
class _Row:
    segments: list[KVSegment]
    """The part of its prompt that it reads from the prefix cache."""
    shared: int
    private: int
    """The rest of its prompt, which opens its own buffer."""
    length: int
    """Of its own buffer."""
    capacity: int


@dataclass
class _Band:
    """Some segments, and the rows that attend to any of them."""

    layers: list[tuple[Tensor, Tensor]]
    positions: Tensor
    rows: Tensor
    visible: Tensor

    def by_token(self, runs: "_Runs") -> "_Band":
        """With each row's tokens in the place of the row."""
        return replace(
            self,
            rows=torch.isin(runs.rows, self.rows).nonzero().flatten(),
            visible=self.visible.repeat_interleave(runs.sizes[self.rows], 0),
        )


class _Runs:
    """The tokens of a pass in which rows bring several, row after row."""

    def __init__(self, sizes: Tensor) -> None:
        self.sizes = sizes
        self.lasts = sizes.cumsum(0) - 1
        firsts = self.lasts + 1 - sizes
        self.rows = torch.repeat_interleave(sizes)
        self.offsets = torch.arange(len(self.rows), device=sizes.device) - firsts[self.rows]
        steps = torch.arange(int(sizes.max()), device=sizes.device)
        self.padded = torch.minimum(firsts[:, None] + steps, self.lasts[:, None])
        """`[rows, longest run]`: each row's tokens, with the last repeated."""


class CascadeBackend:
    """Cascade attention: one pass for each band of shared prefixes, and one for the rows' own
    tokens."""

    max_run = 32
    """Attention to the rows' own tokens is padded to the longest run."""

    def __init__(self, kv_layout: KVLayout, forward: Forward) -> None:
        self._kv_layout, self._forward = kv_layout, forward
        self.clear()

    def clear(self) -> None:
        self._rows: list[_Row] = []
        self._own = self._kv_layout.empty(0, 0)
        self._joined: dict[tuple[KVSegment, ...], list[tuple[Tensor, Tensor]]] = {}
        self._bands: list[_Band] | None = None

    def join(self, prompts: Sequence[list[KVSegment]], lengths: Sequence[int]) -> None:
        for row, segments in zip(self._rows, prompts, strict=False):
            row.segments = [segment for segment in segments if segment.start < row.shared]
        users = Counter(segment for segments in prompts for segment in segments)
        old = len(self._rows)
        for segments, length in zip(prompts[old:], lengths, strict=True):
            total = sum(map(len, segments))
            shared = [p for p in segments if users[p] > 1 or p.start < total - MAX_PRIVATE_PROMPT]
            private = total - sum(map(len, shared))
            self._rows.append(
                _Row(
                    segments=shared,
                    shared=total - private,
                    private=private,
                    length=private,
                    capacity=private + length,
                )
            )
        self._make_room(old)
        for index, row in enumerate(self._rows[old:], old):
            for segment in prompts[index][len(row.segments) :]:
                self._own[index, segment.start - row.shared :][: len(segment)] = segment.records
        self._bands = None

    def sampled(self, row: int, start: int) -> Tensor:
        return self._own[row, self._rows[row].private + start : self._rows[row].length].clone()

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        for new, old in enumerate(rows):
            if new != old:
                length = self._rows[new].length
                self._own[new, :length] = self._own[old, :length]
        self._bands = None

    def order(self) -> Sequence[int]:
        return range(len(self._rows))

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        if self._bands is None:
            self._bands = self._make_bands()
        lengths = self._tensor([row.length for row in self._rows])
        positions = self._tensor([row.shared + row.length for row in self._rows])
        for row, run in zip(self._rows, runs, strict=True):
            row.length += len(run)
        own = self._own[: len(self._rows), : max(row.length for row in self._rows)]
        tokens = self._tensor(list(chain.from_iterable(runs)))
        if len(tokens) == len(runs):
            step = _DecodeLayout(self._kv_layout, own, self._bands, lengths, positions)
            return self._forward(tokens, positions, step, None)
        several = _Runs(self._tensor(list(map(len, runs))))
        slots, positions = (each[several.rows] + several.offsets for each in (lengths, positions))
        bands = [band.by_token(several) for band in self._bands]
        step = _DecodeLayout(self._kv_layout, own, bands, slots, positions, several)
        return self._forward(tokens, positions, step, several.lasts)

    def _make_room(self, filled: int) -> None:
        """For the whole of every reply, so that nothing is copied while decoding."""
        rows, capacity = len(self._rows), max(row.capacity for row in self._rows)
        if rows > self._own.shape[0] or not capacity <= self._own.shape[1] <= 2 * capacity:
            old = self._own
            if old.is_cpu:  # NumPy's zeros take no memory until they are written to.
                shape = (1 << (rows - 1).bit_length(), capacity, self._kv_layout.width)
                self._own = torch.from_numpy(np.zeros(shape, np.float32))
            else:
                self._own = self._kv_layout.empty(rows, capacity).zero_()
            for index, row in enumerate(self._rows[:filled]):
                self._own[index, : row.length] = old[index, : row.length]

    def _make_bands(self) -> list[_Band]:
        users: dict[KVSegment, list[int]] = {}
        for index, row in enumerate(self._rows):
            for segment in row.segments:
                users.setdefault(segment, []).append(index)
        groups: list[tuple[KVSegment, ...]] = []
        for segment in users:
            if groups and sum(map(len, groups[-1])) + len(segment) <= BAND:
                groups[-1] += (segment,)
            else:
                groups.append((segment,))
        self._joined = {group: self._joined.get(group) or self._layers(group) for group in groups}

        bands = []
        for group in groups:
            visible = torch.zeros(len(self._rows), sum(map(len, group)), dtype=torch.bool)
            for segment, stop in zip(group, accumulate(map(len, group)), strict=True):
                visible[users[segment], stop - len(segment) : stop] = True
            rows = visible.any(1).nonzero().flatten()
            positions = torch.cat([torch.arange(len(segment)) + segment.start for segment in group])
            device = self._own.device
            band = _Band(
                layers=self._joined[group],
                positions=positions.to(device),
                rows=rows.to(device),
                visible=visible[rows].to(device),
            )
            bands.append(band)
        return bands

    def _layers(self, group: tuple[KVSegment, ...]) -> list[tuple[Tensor, Tensor]]:
        records = (
            torch.cat([segment.records for segment in group])
            if len(group) > 1
            else group[0].records
        )
        layers = (
            self._kv_layout.layer(records[None], i) for i in range(len(self._kv_layout.starts))
        )
        return [(key.transpose(1, 2), value.transpose(1, 2)) for key, value in layers]

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, device=self._own.device)


class _DecodeLayout:
    """The layout of one decoding pass. `slots` says where each token goes in its row's buffer."""

    def __init__(
        self,
        kv_layout: KVLayout,
        own: Tensor,
        bands: list[_Band],
        slots: Tensor,
        positions: Tensor,
        runs: _Runs | None = None,
    ) -> None:
        self._kv_layout, self._own, self._bands = kv_layout, own, bands
        rows = torch.arange(len(own), device=own.device) if runs is None else runs.rows
        self._new = (rows, slots)
        self._positions, self._runs = positions, runs
        self._masks: dict[int | None, list[Tensor]] = {}
        self._layer = 0

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        layer, self._layer = self._layer, self._layer + 1
        keys, values = self._kv_layout.layer(self._own, layer)
        keys.index_put_(self._new, key)
        values.index_put_(self._new, value)
        own_mask, *masks = self._masks_for(variant.window)

        grouped = query.unflatten(1, (key.shape[1], -1))
        output, total = self._own_part(
            grouped, keys.transpose(1, 2), values.transpose(1, 2), own_mask, variant
        )
        output, total = output.flatten(1, 2), total.flatten(1, 2)
        for band, mask in zip(self._bands, masks, strict=True):
            rows = None if len(band.rows) == len(query) else band.rows
            asking = (query if rows is None else query[rows]).transpose(0, 1)[None]
            more, its_total = _part(asking, *band.layers[layer], mask, variant)
            more, its_total = more[0].transpose(0, 1), its_total[0].T
            if rows is None:
                output, total = _merge(output, total, more, its_total)
            else:
                output[rows], total[rows] = _merge(output[rows], total[rows], more, its_total)
        return with_sinks(output, total, variant)

    def _own_part(
        self, grouped: Tensor, keys: Tensor, values: Tensor, mask: Tensor, variant: AttentionVariant
    ) -> tuple[Tensor, Tensor]:
        """A row's queries are the heads that share a key head, for each of its tokens."""
        if (runs := self._runs) is None:
            return _part(grouped, keys, values, mask, variant)
        group = grouped.shape[2]
        queries = grouped[runs.padded].transpose(1, 2).flatten(2, 3)
        parts = _part(queries, keys, values, mask.repeat_interleave(group, 2), variant)
        output, total = (p.unflatten(2, (-1, group))[runs.rows, :, runs.offsets] for p in parts)
        return output, total

    def _masks_for(self, window: int | None) -> list[Tensor]:
        if window not in self._masks:
            slots = self._new[1] if self._runs is None else self._new[1][self._runs.padded]
            newest = slots.view(len(self._own), 1, -1, 1)
            own = torch.arange(self._own.shape[1], device=self._own.device)
            parts = [(own <= newest, newest, own)]
            parts += [(b.visible, self._positions[b.rows, None], b.positions) for b in self._bands]
            self._masks[window] = [additive_mask(*part, window, torch.float32) for part in parts]
        return self._masks[window]


def _part(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, variant: AttentionVariant
) -> tuple[Tensor, Tensor]:
    if not query.is_cpu or variant.softcap is not None or key.shape[3] != value.shape[3]:
        return attend_by_hand(query, key, value, mask, variant)
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    output, total = fused(query, key, value, attn_mask=mask, scale=variant.scale)
    return output, total


def _merge(a: Tensor, a_total: Tensor, b: Tensor, b_total: Tensor) -> tuple[Tensor, Tensor]:
    """Attention over two sets of keys, from each one's output and log-sum-exp."""
    share = (b_total - a_total).sigmoid_()[..., None]
    return a.lerp_(b, share.to(a.dtype)), a_total.logaddexp(b_total)
