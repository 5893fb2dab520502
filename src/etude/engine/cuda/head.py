"""The chunked head, with one pass over each block of logits where torch's operations make six."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import linear

from etude.engine.forward.head import Head, blocks
from etude.engine.forward.masks import PackedMasks

CHUNK = 2048


class TritonHead(Head):
    """Masks, entropy, a bias and a soft cap are left to torch's operations."""

    def logprobs(
        self,
        hidden: Tensor,
        rows: Tensor,
        tokens: Tensor,
        masks: PackedMasks | None,
        temperature: float,
        entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        module = self.model.get_output_embeddings()
        if masks is not None or entropy or module.bias is not None or self.softcap is not None:
            return super().logprobs(hidden, rows, tokens, masks, temperature, entropy)
        weight = self.vocabulary.weight_of(module)
        # Targets that are alike become one, so that autograd sums their gradients.
        pairs, of_target = (tokens * len(hidden) + rows).unique(return_inverse=True)
        rows, tokens = pairs % len(hidden), pairs // len(hidden)
        scale = self.scale / temperature
        logprobs = _Logprobs.apply(hidden.to(weight.dtype), weight, rows, tokens, scale)
        return logprobs.index_select(0, of_target), None


class _Logprobs(torch.autograd.Function):
    """The targets are distinct, and in the order of their tokens."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, rows: Tensor, tokens: Tensor, scale: float
    ) -> Tensor:
        parts = list(blocks([(0, weight, None)], hidden))
        starts = tokens.new_tensor([*(block.start for block in parts), len(weight)])
        ctx.bounds, ctx.scale = torch.searchsorted(tokens, starts).tolist(), scale
        picked, totals = [], []
        for index, block in enumerate(parts):
            products = linear(hidden, block.weight)
            own = slice(*ctx.bounds[index : index + 2])
            picked.append(products[rows[own], tokens[own] - block.start])
            chunks = triton.cdiv(len(block.weight), CHUNK)
            totals.append(hidden.new_empty(len(hidden), chunks, dtype=torch.float32))
            _logsumexp[len(hidden), chunks](products, totals[-1], len(block.weight), scale, CHUNK)
        total = torch.cat(totals, 1).logsumexp(1)
        logprobs = scale * torch.cat(picked).float() - total[rows]
        ctx.save_for_backward(hidden, weight, rows, tokens, total, logprobs)
        return logprobs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, rows, tokens, total, logprobs = ctx.saved_tensors
        gradient = gradient * ctx.scale
        of_rows = torch.zeros_like(total).index_add_(0, rows, -gradient)
        # A likely target's two terms nearly cancel, so they are added before they are rounded.
        of_targets = (of_rows[rows] * logprobs.exp() + gradient).to(hidden.dtype)
        of_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        of_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for index, block in enumerate(blocks([(0, weight, of_weight)], hidden)):
            products, words = linear(hidden, block.weight), len(block.weight)
            grid = len(hidden), triton.cdiv(words, CHUNK)
            _times_softmax[grid](products, total, of_rows, words, ctx.scale, CHUNK)
            own = slice(*ctx.bounds[index : index + 2])
            products[rows[own], tokens[own] - block.start] = of_targets[own]
            of_hidden += products @ block.weight
            if block.gradient is not None:
                torch.mm(products.T, hidden, out=block.gradient)
        return of_hidden.to(hidden.dtype), of_weight, None, None, None


@triton.jit
def _logsumexp(
    products: tl.tensor, totals: tl.tensor, words: tl.tensor, scale: tl.tensor, CHUNK: tl.constexpr
):
    """Of each chunk of each row."""
    row, chunk = tl.program_id(0).to(tl.int64), tl.program_id(1)
    at = chunk * CHUNK + tl.arange(0, CHUNK)
    logits = tl.load(products + row * words + at, at < words, other=0.0).to(tl.float32) * scale
    logits = tl.where(at < words, logits, float("-inf"))
    top = tl.max(logits)
    tl.store(totals + row * tl.num_programs(1) + chunk, top + tl.log(tl.sum(tl.exp(logits - top))))


@triton.jit
def _times_softmax(
    products: tl.tensor,
    totals: tl.tensor,
    factors: tl.tensor,
    words: tl.tensor,
    scale: tl.tensor,
    CHUNK: tl.constexpr,
):
    """Replaces each product by its probability times its row's factor."""
    row, at = tl.program_id(0).to(tl.int64), tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    places = products + row * words + at
    logits = tl.load(places, at < words, other=0.0).to(tl.float32) * scale
    tl.store(places, tl.exp(logits - tl.load(totals + row)) * tl.load(factors + row), at < words)
