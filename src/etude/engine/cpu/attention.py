"""The layouts of the attention kernel, which reads keys where they lie, in runs."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cpu.activation_cache import Integers
from etude.engine.cpu.buffers import Buffers
from etude.engine.cpu.library import call, matrix
from etude.engine.forward.attention import AttentionVariant
from etude.engine.forward.tape import remembered
from etude.engine.forward.tree import PrefixTree

MAX_HEAD_SIZE, MAX_GROUP = 256, 64
NO_WINDOW = 2**30 - 1
MOST_PARTS = 8
"""Into which the backward pass cuts a key head's work. Each has sums of its own."""

_NUMBERS = struct.Struct("5qd")


def fits_kernel(kv_layout: KVLayout) -> bool:
    return bool(kv_layout.layers) and all(
        layer.variant.is_plain
        and layer.key == layer.value == kv_layout.layers[0].key
        and layer.key[1] <= MAX_HEAD_SIZE
        and layer.heads <= MAX_GROUP * layer.key[0]
        for layer in kv_layout.layers
    )


def runs_of(
    tree: PrefixTree,
    queries: Integers,
    offsets: Integers,
    stride: int,
    spreads: Integers | None = None,
) -> Integers:
    """A row for each unbranched stretch of nodes whose keys lie `stride` bytes apart, or in one
    rounded block: its offset, length, position and spread, and the range of `queries` that descend
    from it."""
    ends = np.array(tree.ends)
    if spreads is None:
        spreads = np.ones_like(ends)
    breaks = (ends[1:] != ends[:-1]) | (np.diff(offsets) != stride * spreads[1:])
    breaks |= spreads[1:] != spreads[:-1]
    starts = np.flatnonzero(np.concatenate([[True], breaks]))
    columns = [
        offsets[starts],
        np.diff(starts, append=len(ends)),
        np.array(tree.positions)[starts],
        spreads[starts],
        np.searchsorted(queries, starts),
        np.searchsorted(queries, ends[starts]),
    ]
    return np.stack(columns, 1)


def window_of(variant: AttentionVariant) -> int:
    return min(variant.window or NO_WINDOW, NO_WINDOW)


def _arguments(
    states: Sequence[Tensor], places: Sequence[int], key_heads: int, variant: AttentionVariant
) -> bytes:
    """`struct Attention`: its matrices, and then the keys' and values' addresses and stride."""
    numbers = _NUMBERS.pack(*places, key_heads, window_of(variant), variant.scale)
    return b"".join([*map(matrix, states), numbers])


class CachedLayout:
    """For prefill and decoding. The runs' offsets are addresses of records, which the caller keeps
    alive, and each token's key and value are first written to its place: an address and a spread.
    `nodes` are the tokens' own in the activation cache."""

    def __init__(
        self,
        kv_layout: KVLayout,
        runs: Integers,
        positions: Tensor,
        places: Integers,
        nodes: Integers,
    ) -> None:
        self._kv_layout, self._positions, self._runs = kv_layout, positions, torch.from_numpy(runs)
        self.places, self.nodes = torch.from_numpy(places), nodes
        self._layer = 0

    @classmethod
    def for_prefill(
        cls,
        kv_layout: KVLayout,
        tree: PrefixTree,
        queries: Sequence[int],
        places: Sequence[int],
        sources: Sequence[KVSegment],
        nodes: Integers,
    ) -> "CachedLayout":
        """`places` says where each node lies among the records of `sources`."""
        stride = 4 * kv_layout.width
        records = [s.records.data_ptr() + s.spread * stride * np.arange(len(s)) for s in sources]
        spreads = np.repeat([s.spread for s in sources], list(map(len, sources)))[list(places)]
        addresses, own = np.concatenate(records)[list(places)], np.array(queries)
        return cls(
            kv_layout,
            runs=runs_of(tree, own, addresses, stride, spreads),
            positions=torch.from_numpy(np.array(tree.positions)[own]),
            places=np.column_stack([addresses[own], np.ones_like(own)]),
            nodes=nodes[own],
        )

    def forward(
        self, states: Sequence[Tensor], variant: AttentionVariant, out: Tensor, totals: Tensor
    ) -> None:
        """`states` has the queries, keys and values, each `[tokens, heads * size]`."""
        query, key, value = states
        layer, self._layer = self._layer, self._layer + 1
        key_start, value_start = self._kv_layout.starts[layer]
        key_heads, size = self._kv_layout.layers[layer].key
        assert key.shape[1] == value.shape[1] == key_heads * size
        call("write_cache", key, self.places, 4 * key_start, size)
        call("write_cache", value, self.places, 4 * value_start, size)
        call("attention", self.arguments(layer, query, out, totals))

    def arguments(self, layer: int, query: Tensor, out: Tensor, totals: Tensor) -> bytes:
        shape = self._kv_layout.layers[layer]
        key_start, value_start = self._kv_layout.starts[layer]
        matrices = (query, out, totals, self._runs, self._positions)
        places = (4 * key_start, 4 * value_start, 4 * self._kv_layout.width)
        return _arguments(matrices, places, shape.key[0], shape.variant)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        out = query.new_empty(query.shape)
        self.forward(_flat(query, key, value), variant, out.flatten(1), _totals_for(query))
        return out


class LearningLayout:
    """A whole tree, in which every node is a query."""

    def __init__(self, tree: PrefixTree, buffers: Buffers) -> None:
        nodes = np.arange(len(tree.tokens))
        self._rows = runs_of(tree, nodes, nodes, 1)
        self._runs: dict[int, Tensor] = {}
        self._positions, self._buffers = torch.tensor(tree.positions), buffers

    def forward(
        self, states: Sequence[Tensor], variant: AttentionVariant, out: Tensor, totals: Tensor
    ) -> None:
        """As `CachedLayout.forward`."""
        call("attention", self._arguments(states, variant, out, totals))

    def backward(
        self,
        states: Sequence[Tensor],
        variant: AttentionVariant,
        results: tuple[Tensor, Tensor],
        gradient: Tensor,
        of_states: Sequence[Tensor],
    ) -> None:
        """`results` are what `forward` wrote."""
        size = states[0].shape[1] // results[1].shape[1]
        key_heads, threads = states[1].shape[1] // size, torch.get_num_threads()
        tasks = key_heads * min(MOST_PARTS, threads // math.gcd(threads, key_heads))
        sums = self._buffers.scratch("key sums", tasks, 2 * len(gradient) * size, torch.float32)
        arguments = self._arguments(states, variant, *results)
        call("attention_backward", arguments, gradient, *of_states, sums)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        out: Tensor = _Attention.apply(query, key, value, self, variant)
        return out

    def _arguments(
        self, states: Sequence[Tensor], variant: AttentionVariant, out: Tensor, totals: Tensor
    ) -> bytes:
        query, key, value = states
        assert key.dtype == value.dtype == torch.float32 and key.stride() == value.stride()
        assert key.shape == value.shape and len(key) == len(query) and key.stride(1) == 1
        stride = 4 * key.stride(0)
        if stride not in self._runs:
            self._runs[stride] = torch.from_numpy(self._rows * [stride, 1, 1, 1, 1, 1])
        matrices = (query, out, totals, self._runs[stride], self._positions)
        key_heads = totals.shape[1] * key.shape[1] // query.shape[1]
        return _arguments(matrices, (key.data_ptr(), value.data_ptr(), stride), key_heads, variant)


def _flat(*states: Tensor) -> list[Tensor]:
    return [each.contiguous().view(-1).view(len(each), -1) for each in states]


def _totals_for(query: Tensor) -> Tensor:
    return torch.empty(query.shape[:2], dtype=torch.float32)


class _Attention(torch.autograd.Function):
    """For layers that are not fused."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        query, key, value, ctx.layout, ctx.variant = arguments
        states = _flat(query, key, value)

        def compute() -> tuple[Tensor, Tensor]:
            out, totals = query.new_empty(query.shape), _totals_for(query)
            ctx.layout.forward(states, ctx.variant, out.flatten(1), totals)
            return out, totals

        out, totals = remembered(compute)
        ctx.save_for_backward(out, totals, *states)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out, totals, *states = ctx.saved_tensors
        of_states = [torch.empty_like(each) for each in states]
        flat_out, flat_gradient = _flat(out, gradient)
        ctx.layout.backward(states, ctx.variant, (flat_out, totals), flat_gradient, of_states)
        return *(each.view(len(out), -1, out.shape[2]) for each in of_states), None, None
