"""Log-probabilities from hidden states, without ever holding all of their logits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from etude.engine.forward.attention import MASKED
from etude.engine.forward.linear import effective_weight
from etude.engine.forward.masks import PackedMasks

BLOCK_LOGITS = {"cpu": 2**21, "mps": 2**24, "cuda": 2**27}
MIN_BLOCK_WORDS = 256


@dataclass(frozen=True)
class Head:
    """The LM head: the output projection, and what Granite, Cohere and Gemma do to its result."""

    model: Any
    scale: float
    softcap: float | None

    @classmethod
    def of(cls, model: Any) -> "Head":
        config = model.config.get_text_config()
        times, over = (getattr(config, n, None) or 1 for n in ("logit_scale", "logits_scaling"))
        return cls(model, times / over, getattr(config, "final_logit_softcapping", None))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.finish(self.model.get_output_embeddings()(hidden))

    def finish(self, products: Tensor) -> Tensor:
        """In float32. It may overwrite `products`."""
        logits = products.float()
        if self.scale != 1:
            logits.mul_(self.scale)
        if self.softcap is not None:
            logits.div_(self.softcap).tanh_().mul_(self.softcap)
        return logits

    def logprobs(
        self,
        hidden: Tensor,
        rows: Tensor,
        tokens: Tensor,
        masks: PackedMasks | None,
        temperature: float,
        entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """`log_softmax(logits / temperature)[rows, tokens]` and, if asked, the entropy of those
        rows. A row may occur many times. `masks` has one for each row of `hidden`."""
        module = self.model.get_output_embeddings()
        weight = effective_weight(module)
        hidden = hidden.to(weight.dtype)
        bias = None if module.bias is None else module.bias.to(weight.dtype)
        picked, entropies = _Logprobs.apply(
            hidden, weight, bias, rows, tokens, self, masks, temperature, entropy
        )
        return picked, entropies[rows] if entropy else None


class _Logprobs(torch.autograd.Function):
    """Goes through the vocabulary a block at a time, and again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        hidden, weight, bias, rows, tokens = arguments[:5]
        ctx.head, ctx.masks, ctx.temperature, with_entropy = arguments[5:]
        picked = hidden.new_zeros(len(tokens), dtype=torch.float32)
        totals, means = [], []
        for words, logits, places, inside in _blocks(ctx.head, hidden, weight, bias, rows, tokens):
            _as_sampled(logits, words, ctx.temperature, ctx.masks)
            picked = torch.where(inside, logits.view(-1)[places], picked)
            if with_entropy:
                means.append((logits.softmax(1) * logits).sum(1, keepdim=True))
            top = logits.amax(1, keepdim=True)
            totals.append(logits.sub_(top).exp_().sum(1, keepdim=True).log_().add_(top))
        of_blocks = torch.cat(totals, 1)
        total, entropy = of_blocks.logsumexp(1), None
        if with_entropy:
            entropy = total - (of_blocks.softmax(1) * torch.cat(means, 1)).sum(1)
        ctx.save_for_backward(total, entropy, hidden, weight, bias, rows, tokens)
        return picked - total[rows], entropy

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, of_entropy: Any) -> tuple[Tensor | None, ...]:
        total, entropy, hidden, weight, bias, rows, tokens = ctx.saved_tensors
        head, temperature = ctx.head, ctx.temperature
        scale = head.scale / temperature
        gradient = gradient * scale
        of_rows = torch.zeros_like(total).index_add_(0, rows, -gradient)[:, None]
        of_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        of_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        of_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        for words, logits, places, inside in _blocks(head, hidden, weight, bias, rows, tokens):
            slope = None if head.softcap is None else 1 - (logits / head.softcap).square_()
            _as_sampled(logits, words, temperature, ctx.masks)
            logprobs, factor = logits.sub_(total[:, None]), of_rows
            if entropy is not None:  # Its slope in a logit is -p (log p + entropy).
                factor = of_rows - scale * of_entropy[:, None] * (logprobs + entropy[:, None])
            block = logprobs.exp_().mul_(factor)
            block.view(-1).index_add_(0, places, gradient * inside)
            block = (block if slope is None else block.mul_(slope)).to(hidden.dtype)
            of_hidden += block @ weight[words]
            if of_weight is not None:
                torch.mm(block.T, hidden, out=of_weight[words])
            if of_bias is not None:
                of_bias[words] = block.sum(0)
        return of_hidden.to(hidden.dtype), of_weight, of_bias, None, None, None, None, None, None


def _as_sampled(
    logits: Tensor, words: slice, temperature: float, masks: PackedMasks | None
) -> None:
    """In place. A mask may forbid a whole block, so what it leaves there is finite."""
    if temperature != 1:
        logits.div_(temperature)
    if masks is not None:
        logits.masked_fill_(masks.forbidden(words.start, logits.shape[1]), MASKED)


def _blocks(
    head: Head, hidden: Tensor, weight: Tensor, bias: Tensor | None, rows: Tensor, tokens: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each block's words and logits, the targets' flat places in it, and which it holds."""
    size = max(1, BLOCK_LOGITS[hidden.device.type] // len(hidden) // MIN_BLOCK_WORDS)
    size *= MIN_BLOCK_WORDS
    for start in range(0, len(weight), size):
        words = slice(start, start + size)
        logits = head.finish(linear(hidden, weight[words], None if bias is None else bias[words]))
        columns = (tokens - start).clamp(0, logits.shape[1] - 1)
        yield words, logits, rows * logits.shape[1] + columns, columns == tokens - start
