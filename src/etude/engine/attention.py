"""The attention function that transformers' models call on the fast path.

The model sees one flat row of tokens with their true positions, and no mask. A `Layout` travels
with the call as a keyword argument, and knows which token may attend to which.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from etude.engine.tree import PrefixTree

TREE_ATTENTION = "etude_tree"
MIN_BLOCK = 128


@dataclass(frozen=True, slots=True)
class Variant:
    """What one layer asks of attention."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None

    def weights(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Attention weights from raw scores `[kv heads, queries, group, keys]`."""
        scores = scores * self.scale
        if self.softcap is not None:
            scores = torch.tanh(scores / self.softcap) * self.softcap
        scores = scores + mask[:, None]
        if self.sinks is None:
            return scores.softmax(-1, dtype=torch.float32).to(scores.dtype)
        sinks = (
            self.sinks.to(scores.dtype)
            .view(scores.shape[0], 1, -1, 1)
            .expand(*scores.shape[:-1], 1)
        )
        weights = torch.cat([scores, sinks], -1).softmax(-1, dtype=torch.float32)
        return weights[..., :-1].to(scores.dtype)


class Layout(Protocol):
    def attend(self, query: Tensor, key: Tensor, value: Tensor, variant: Variant) -> Tensor:
        """From `[heads, tokens, size]` inputs to a `[tokens, heads, size]` output."""


def additive_mask(
    visible: Tensor, distance: Tensor, window: int | None, dtype: torch.dtype
) -> Tensor:
    """0 where a query may attend to a key that lies `distance` positions back, else -inf."""
    if window is not None:
        visible = visible & (distance < window)
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


class TreeLayout:
    """Attention over a whole prefix tree, a block of consecutive nodes at a time.

    A block's only keys outside itself are the ancestors of its first node. So the work grows with
    nodes times depth, not with the square of the nodes.
    """

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        ends = torch.tensor(tree.ends)
        self._queries: list[Tensor] = []
        self._keys: list[Tensor] = []
        start = 0
        while start < len(ends):
            # Blocks grow with depth, which keeps the gathered keys within four times the nodes.
            stop = min(len(ends), start + max(MIN_BLOCK, tree.positions[start] // 3))
            block = torch.arange(start, stop)
            ancestors = (ends[:start] > start).nonzero().flatten()
            self._queries.append(block.to(device))
            self._keys.append(torch.cat([ancestors, block]).to(device))
            start = stop
        self._gather = torch.cat(self._keys)
        self._ends = ends.to(device)
        self._positions = torch.tensor(tree.positions, device=device)
        self._masks: dict[int | None, list[Tensor]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, variant: Variant) -> Tensor:
        if variant.window not in self._masks:
            self._masks[variant.window] = [
                additive_mask(
                    (k <= q[:, None]) & (q[:, None] < self._ends[k]),
                    self._positions[q, None] - self._positions[k],
                    variant.window,
                    query.dtype,
                )
                for q, k in zip(self._queries, self._keys, strict=True)
            ]
        sizes = [len(keys) for keys in self._keys]
        blocks = zip(
            query.transpose(0, 1).split([len(queries) for queries in self._queries]),
            key.transpose(0, 1).index_select(0, self._gather).split(sizes),
            value.transpose(0, 1).index_select(0, self._gather).split(sizes),
            self._masks[variant.window],
            strict=True,
        )
        return torch.cat([_attend_block(q, k, v, mask, variant) for q, k, v, mask in blocks])


def _attend_block(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, variant: Variant
) -> Tensor:
    """All of `query`, `key`, `value` and the result are `[tokens, heads, size]`."""
    group = query.shape[1] // key.shape[1]
    if variant.softcap is not None or variant.sinks is not None:
        scores = torch.einsum("qhgd,khd->hqgk", query.unflatten(1, (-1, group)), key)
        return torch.einsum("hqgk,khd->qhgd", variant.weights(scores, mask), value).flatten(1, 2)
    if query.device.type != "cpu":  # Only the CPU's fused kernel takes a mask with grouped heads.
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    q, k, v = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
    output = scaled_dot_product_attention(
        q, k, v, mask, scale=variant.scale, enable_gqa=q.shape[1] != k.shape[1]
    )
    return output[0].transpose(0, 1)


def _tree_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    etude_layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("its layers build masks of their own")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    variant = Variant(scale, sliding_window, softcap, s_aux)
    # Attention is many small products, and on a CPU bfloat16 only adds copies to those.
    dtype = torch.float32 if query.is_cpu else query.dtype
    output = etude_layout.attend(query[0].to(dtype), key[0].to(dtype), value[0].to(dtype), variant)
    return output.to(query.dtype)[None], None


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
