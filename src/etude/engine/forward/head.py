"""Log-probabilities from hidden states, without ever holding all of their logits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from etude.engine.forward.attention import MASKED
from etude.engine.forward.linear import effective_weight
from etude.engine.forward.masks import PackedMasks

BLOCK_LOGITS = {"cpu": 2**21, "mps": 2**24, "cuda": 2**27}
MIN_BLOCK_WORDS = 256


@dataclass(frozen=True)
class Vocabulary:
    """Gives the head's matrix a part at a time, each with its first word. Here it is one part."""

    def weight_of(self, module: Any) -> Tensor:
        return effective_weight(module)

    def parts(self, weight: Tensor) -> Iterator[tuple[int, Tensor]]:
        yield 0, weight

    def learning(self, weight: Tensor, gradient: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each part also comes with a gradient to add to, and these end up in `gradient`."""
        yield 0, weight, gradient


@dataclass(frozen=True)
class Head:
    """The LM head: the output projection, and what Granite, Cohere and Gemma do to its result."""

    model: Any
    scale: float
    softcap: float | None
    vocabulary: Vocabulary = field(default=Vocabulary(), kw_only=True)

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
        weight = self.vocabulary.weight_of(module)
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
        parts = ((start, part, None) for start, part in ctx.head.vocabulary.parts(weight))
        for block in blocks(parts, hidden):
            words, logits, places, inside = _logits(ctx.head, block, hidden, bias, rows, tokens)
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
        of_weight = None
        parts = ((start, part, None) for start, part in head.vocabulary.parts(weight))
        if ctx.needs_input_grad[1]:
            of_weight = torch.zeros_like(weight)
            parts = head.vocabulary.learning(weight, of_weight)
        of_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        for block in blocks(parts, hidden):
            words, logits, places, inside = _logits(head, block, hidden, bias, rows, tokens)
            slope = None if head.softcap is None else 1 - (logits / head.softcap).square_()
            _as_sampled(logits, words, temperature, ctx.masks)
            logprobs, factor = logits.sub_(total[:, None]), of_rows
            if entropy is not None:  # Its slope in a logit is -p (log p + entropy).
                factor = of_rows - scale * of_entropy[:, None] * (logprobs + entropy[:, None])
            of_logits = logprobs.exp_().mul_(factor)
            of_logits.view(-1).index_add_(0, places, gradient * inside)
            of_logits = (of_logits if slope is None else of_logits.mul_(slope)).to(hidden.dtype)
            of_hidden += of_logits @ block.weight
            if block.gradient is not None:
                block.gradient.add_(of_logits.T @ hidden)
            if of_bias is not None:
                of_bias[words] = of_logits.sum(0)
        return of_hidden.to(hidden.dtype), of_weight, of_bias, None, None, None, None, None, None


def _as_sampled(
    logits: Tensor, words: slice, temperature: float, masks: PackedMasks | None
) -> None:
    """In place. A mask may forbid a whole block, so what it leaves there is finite."""
    if temperature != 1:
        logits.div_(temperature)
    if masks is not None:
        logits.masked_fill_(masks.forbidden(words.start, logits.shape[1]), MASKED)


class Block(NamedTuple):
    """Some rows of the head's matrix, from the word `start` on."""

    start: int
    weight: Tensor
    gradient: Tensor | None


def blocks(parts: Iterable[tuple[int, Tensor, Tensor | None]], hidden: Tensor) -> Iterator[Block]:
    size = max(1, BLOCK_LOGITS[hidden.device.type] // len(hidden) // MIN_BLOCK_WORDS)
    size *= MIN_BLOCK_WORDS
    for first, weight, gradient in parts:
        for start in range(0, len(weight), size):
            own = slice(start, start + size)
            yield Block(first + start, weight[own], None if gradient is None else gradient[own])


def _logits(
    head: Head, block: Block, hidden: Tensor, bias: Tensor | None, rows: Tensor, tokens: Tensor
) -> tuple[slice, Tensor, Tensor, Tensor]:
    """The block's words and logits, the targets' flat places in them, and which it holds."""
    words = slice(block.start, block.start + len(block.weight))
    logits = head.finish(linear(hidden, block.weight, None if bias is None else bias[words]))
    columns = (tokens - block.start).clamp(0, logits.shape[1] - 1)
    return words, logits, rows * logits.shape[1] + columns, columns == tokens - block.start
