"""The attention function that transformers' models call on the fast path.

The model sees one flat row of tokens with their true positions, and no mask. An `AttentionLayout`
travels with the call as a keyword argument, and knows which token may attend to which.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

TREE_ATTENTION = "etude_tree"
MASKED = -1e30
"""Finite, so that a part in which a query sees nothing gets a weight of 0 and not NaN."""


@dataclass(frozen=True, slots=True)
class AttentionVariant:
    """What one layer asks of attention."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None
    layer: int = field(default=0, compare=False)

    @property
    def is_plain(self) -> bool:
        """Whether torch's fused kernels can do it."""
        return self.softcap is None and self.sinks is None


class AttentionLayout(Protocol):
    """One pass's attention metadata, and the kernel that follows it. Layers call it in order."""

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        """The inputs and the output are all `[tokens, heads, size]`."""


def additive_mask(
    visible: Tensor, asking: Tensor, keys: Tensor, window: int | None, dtype: torch.dtype
) -> Tensor:
    """0 where a query may attend to a key, given the positions of both."""
    if window is not None:
        visible = visible & (keys > asking - window)
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, MASKED)


def attend_by_hand(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, variant: AttentionVariant
) -> tuple[Tensor, Tensor]:
    """Attention without sinks on `[batch, heads, tokens, size]`, and its log-sum-exp."""
    batch, heads, tokens, _ = query.shape
    grouped = (batch, key.shape[1], -1)
    scores = (query.reshape(*grouped, key.shape[3]) @ key.mT).view(batch, heads, tokens, -1)
    scores = scores.float() * variant.scale
    if variant.softcap is not None:
        scores = torch.tanh(scores / variant.softcap) * variant.softcap
    scores = scores + mask
    output = scores.softmax(-1).to(value.dtype).view(*grouped, key.shape[2]) @ value
    return output.view(batch, heads, tokens, -1), scores.logsumexp(-1)


def with_sinks(output: Tensor, total: Tensor, variant: AttentionVariant) -> Tensor:
    """Takes away the sinks' share, given the log-sum-exp `[tokens, heads]` of the keys' scores."""
    if variant.sinks is None:
        return output
    return output * (total - variant.sinks).sigmoid()[..., None].to(output.dtype)


def _tree_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    etude_layout: AttentionLayout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("its layers build masks of their own")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    layer = getattr(module, "layer_idx", 0)
    variant = AttentionVariant(scale, sliding_window, softcap, s_aux, layer)
    # Attention is many small products, and on a CPU bfloat16 only adds copies to those.
    dtype = torch.float32 if query.is_cpu else query.dtype
    q, k, v = (states.squeeze(0).transpose(0, 1).to(dtype) for states in (query, key, value))
    return etude_layout.attend(q, k, v, variant).to(query.dtype)[None], None


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
