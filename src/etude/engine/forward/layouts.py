"""Attention over a whole prefix tree, for learning and for prefill."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.forward.attention import (
    AttentionVariant,
    additive_mask,
    attend_by_hand,
    with_sinks,
)
from etude.engine.forward.tape import CpuAttention
from etude.engine.forward.tree import PrefixTree
from etude.engine.vision.tokens import has_two_way, seen_ahead

MIN_BLOCK = {"cpu": 128, "mps": 512, "cuda": 1024}
MAX_KEY_COPIES = 4
"""Either way of attending gathers about this many keys a node, at most."""
FLASH_HEAD_SIZES = range(8, 193, 8)
BACKWARD_PROGRAMS, MIN_CHUNK = 128, 64
"""A GPU's deterministic backward pass with a mask has one program for each head of each row of a
batch. So a block is cut into chunks, of so many queries at least, until there are so many."""
MAX_CHUNKED_KEYS = 2**15
"""Over all chunks, since each has a gradient of its own for every key."""


class TreeLayout:
    """Each node attends to its ancestors and, in some models, to all of its own image. The work
    grows with nodes times depth, and not with the square of the nodes.

    By default every node is a query, and the keys come in the tree's order. Otherwise `queries`
    lists the nodes that ask, in rising order, and `places` says where each node's key lies.
    """

    def __init__(
        self,
        tree: PrefixTree,
        device: torch.device,
        queries: Sequence[int] | None = None,
        places: Sequence[int] | None = None,
        *,
        flash: bool = False,
    ) -> None:
        nodes = range(len(tree.tokens))
        self._tree, self._device, self._flash = tree, device, flash
        self._flash &= not has_two_way(tree.tokens)
        self._queries = queries or nodes
        self._places = torch.tensor(places or nodes)

    @cached_property
    def _blocks(self) -> "_Blocks":
        return _Blocks(self._tree, self._queries, self._places, self._device)

    @cached_property
    def _runs(self) -> list[Sequence[int]]:
        return [self._queries[a:b] for a, b in pairwise(_branches(self._tree, self._queries))]

    @cached_property
    def _copies(self) -> float:
        """Of a key, in chains. It is high for many short branches on a long trunk."""
        positions = self._tree.positions
        return sum(positions[run[-1]] + 1 for run in self._runs) / len(positions)

    @cached_property
    def _chains(self) -> "_Chains":
        return _Chains(self._tree, self._runs, self._places, self._device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        size = query.shape[-1]
        fits_flash = variant.is_plain and size == value.shape[-1] and size in FLASH_HEAD_SIZES
        # Blocks copy a key for each head that shares it, so chains may copy as much.
        most_copies = MAX_KEY_COPIES * query.shape[1] // key.shape[1]
        if self._flash and fits_flash and self._copies <= most_copies:
            return self._chains.attend(query, key, value, variant)
        return self._blocks.attend(query, key, value, variant)


class PrefillLayout:
    """Writes the new keys to the last of `sources`, which follows the cached records."""

    def __init__(self, kv_layout: KVLayout, sources: Sequence[Tensor], layout: TreeLayout) -> None:
        self._kv_layout, self._sources, self._layout = kv_layout, sources, layout
        self._layer = 0

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        parts = [self._kv_layout.layer(source, self._layer) for source in self._sources]
        self._layer += 1
        parts[-1][0].copy_(key)
        parts[-1][1].copy_(value)
        keys, values = map(torch.cat, zip(*parts, strict=True))
        return self._layout.attend(query, keys, values, variant)


def _branches(tree: PrefixTree, queries: Sequence[int]) -> list[int]:
    """Where among `queries` each unbranched run begins, and where the last ends."""
    pairs = enumerate(pairwise(queries), 1)
    return [0, *(i for i, (a, b) in pairs if b != a + 1 or tree.ends[a] == b), len(queries)]


def _gather(states: Tensor, places: Tensor) -> Tensor:
    """By way of float32 when learning, since a shared key's gradient is a sum of many."""
    source = states.float() if states.requires_grad else states
    return source.index_select(0, places).to(states.dtype)


class _Blocks:
    """Consecutive queries together, with their ancestors' keys and a mask. It runs anywhere."""

    def __init__(
        self, tree: PrefixTree, queries: Sequence[int], places: Tensor, device: torch.device
    ) -> None:
        ends = torch.tensor(tree.ends)
        last_seen = torch.arange(len(ends))
        if has_two_way(tree.tokens):  # An image's nodes are consecutive.
            last_seen += torch.tensor(list(map(seen_ahead, tree.tokens)))
        self._blocks: list[tuple[Tensor, Tensor]] = []
        branches, start = _branches(tree, queries), 0
        while start < len(queries):
            # Blocks grow with depth, which bounds how often a key is gathered.
            depth = tree.positions[queries[start]]
            size = max(MIN_BLOCK[device.type], depth // (MAX_KEY_COPIES - 1))
            # One that ends where a branch does has fewer keys that its queries cannot see.
            branch = branches[bisect_right(branches, start + size * 5 // 4) - 1]
            block = queries[start : branch if branch > start + size // 2 else start + size]
            keys = (ends[: last_seen[block[-1]] + 1] > block[0]).nonzero().flatten()
            self._blocks.append((torch.tensor(block, device=device)[:, None], keys.to(device)))
            start += len(block)
        self._places = places.to(device)[torch.cat([keys for _, keys in self._blocks])]
        self._ends, self._last_seen = ends.to(device), last_seen.to(device)
        self._positions = torch.tensor(tree.positions, device=device)
        self._masks: dict[int | None, list[Tensor]] = {}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        if variant.window not in self._masks:
            self._masks[variant.window] = [
                additive_mask(
                    (k <= self._last_seen[q]) & (q < self._ends[k]),
                    self._positions[q],
                    self._positions[k],
                    variant.window,
                    query.dtype,
                )
                for q, k in self._blocks
            ]
        sizes = [len(keys) for _, keys in self._blocks]
        blocks = zip(
            query.split([len(queries) for queries, _ in self._blocks]),
            _gather(key, self._places).split(sizes),
            _gather(value, self._places).split(sizes),
            self._masks[variant.window],
            strict=True,
        )
        return torch.cat([attend_block(q, k, v, mask, variant) for q, k, v, mask in blocks])


def attend_block(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, variant: AttentionVariant
) -> Tensor:
    q, k, v = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
    output: Tensor
    if not variant.is_plain:
        by_hand = partial(attend_by_hand, mask=mask, variant=variant)  # Its scores are not kept.
        output, total = checkpoint(by_hand, q, k, v, use_reentrant=False, preserve_rng_state=False)
        return with_sinks(output[0].transpose(0, 1), total[0].T, variant)
    if q.is_cpu and k.shape == v.shape:
        output = CpuAttention.apply(q, k, v, mask, variant.scale)
    else:  # The other fused kernels take no mask with grouped heads.
        k, v = (states.repeat_interleave(q.shape[1] // states.shape[1], 1) for states in (k, v))
        chunks = 1
        if q.is_cuda and torch.is_grad_enabled():
            most = min(len(query) // MIN_CHUNK, MAX_CHUNKED_KEYS // len(key))
            chunks = max(1, min(BACKWARD_PROGRAMS // q.shape[1], most))
        return attend_in_chunks(query, k, v, mask, variant.scale, chunks)
    return output.squeeze(0).transpose(0, 1)


def attend_in_chunks(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, chunks: int
) -> Tensor:
    """As a batch of chunks of the queries, which all see the keys `[1, heads, tokens, size]`."""
    tokens = len(query)
    if spare := -tokens % chunks:
        query, mask = pad(query, (0, 0, 0, 0, 0, spare)), pad(mask, (0, 0, 0, spare))
    query = query.unflatten(0, (chunks, -1)).transpose(1, 2)
    mask = mask.unflatten(0, (chunks, 1, -1))
    key, value = (states.expand(chunks, -1, -1, -1) for states in (key, value))
    # Not cuDNN's, which takes long to prepare for each new shape.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        output = scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return output.transpose(1, 2).flatten(0, 1)[:tokens]


def has_flash_attention(dtype: torch.dtype) -> bool:
    """On the current CUDA device."""
    return (
        dtype == torch.bfloat16
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability() >= (8, 0)
    )


class _Chains:
    """Each unbranched run of queries with its whole path of keys, in one call of variable-length
    FlashAttention. Its causal mask is aligned at the end, which is just what a run needs."""

    def __init__(
        self, tree: PrefixTree, runs: list[Sequence[int]], places: Tensor, device: torch.device
    ) -> None:
        ends = torch.tensor(tree.ends)
        paths = [(ends[: run[-1] + 1] > run[-1]).nonzero().flatten() for run in runs]
        self._places = places[torch.cat(paths)].to(device)
        sizes = [len(run) for run in runs], [len(path) for path in paths]
        self._starts = [
            torch.tensor([0, *accumulate(each)], dtype=torch.int32, device=device) for each in sizes
        ]
        self._longest = [max(each) for each in sizes]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        output: Tensor = torch.ops.aten._flash_attention_forward(
            query,
            _gather(key, self._places),
            _gather(value, self._places),
            *self._starts,
            *self._longest,
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=variant.scale,
            window_size_left=None if variant.window is None else variant.window - 1,
            window_size_right=None if variant.window is None else 0,
        )[0]
        return output
