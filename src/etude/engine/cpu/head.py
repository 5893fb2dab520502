"""Both ends of the model in learning, whose gradients go straight to the weights."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from etude.engine.cpu.buffers import Buffers, shaped
from etude.engine.cpu.library import call
from etude.engine.cpu.product import Precision, product
from etude.engine.forward.head import Head
from etude.engine.forward.masks import PackedMasks
from etude.engine.memory.plan import ComputePlan

WORDS = 8192
"""In one product, so that copies to and from bfloat16 stay small."""
KEPT_LOGITS, PASSING_LOGITS = 2**26, 2**24
"""In a chunk, with a backward pass to follow and without."""


@dataclass(frozen=True)
class KernelHead(Head):
    plan: ComputePlan
    buffers: Buffers

    def logprobs(
        self,
        hidden: Tensor,
        rows: Tensor,
        tokens: Tensor,
        masks: PackedMasks | None,
        temperature: float,
        entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        module, learns = self.model.get_output_embeddings(), torch.is_grad_enabled()
        if type(module) is not torch.nn.Linear or module.bias is not None or self.softcap:
            return super().logprobs(hidden, rows, tokens, masks, temperature, entropy)
        logits = KEPT_LOGITS if learns else PASSING_LOGITS
        head = ChunkedHead(
            rows=rows,
            tokens=tokens,
            masks=None if masks is None else masks.bytes,
            scale=self.scale / temperature,
            chunk_rows=max(1, min(logits // module.out_features, self.plan.batch_tokens)),
            precision=Precision.of(self.plan, learns),
            buffers=self.buffers,
        )
        return head.logprobs(hidden.to(module.weight.dtype), module.weight, entropy)


@dataclass(frozen=True)
class ChunkedHead:
    """One call of `KernelHead.logprobs`, a chunk of rows at a time. The last chunk's logits are
    kept for the backward pass, and most passes have no other.

    Attributes:
        rows, tokens: The targets.
        masks: A row of bits for each row of the hidden states.
        scale: Of the products, with the temperature.
    """

    rows: Tensor
    tokens: Tensor
    masks: Tensor | None
    scale: float
    chunk_rows: int
    precision: Precision
    buffers: Buffers

    def logprobs(
        self, hidden: Tensor, weight: Tensor, entropy: bool
    ) -> tuple[Tensor, Tensor | None]:
        learns = torch.is_grad_enabled()
        picked, entropies = _Logprobs.apply(hidden.contiguous(), weight, self, entropy, learns)
        return picked, entropies[self.rows] if entropy else None

    def chunks(self, count: int) -> list[slice]:
        stops = range(count, 0, -self.chunk_rows)
        return [slice(max(0, stop - self.chunk_rows), stop) for stop in reversed(stops)]

    def targets_in(self, chunk: slice) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Which they are, and where their logits lie."""
        inside = (chunk.start <= self.rows) & (self.rows < chunk.stop)
        return inside, (self.rows[inside] - chunk.start, self.tokens[inside])

    def fill(
        self, logits: Tensor, hidden: Tensor, weight: Tensor, chunk: slice, entropies: Tensor | None
    ) -> Tensor:
        """Returns the chunk's log-sum-exps."""
        for start in range(0, len(weight), WORDS):
            words = slice(start, start + WORDS)
            product(hidden[chunk], weight[words], logits[:, words], self.precision)
        totals = logits.new_empty(len(logits))
        masks = None if self.masks is None else self.masks[chunk]
        own = None if entropies is None else entropies[chunk]
        call("softmax_totals", logits, masks, totals, own, self.scale)
        return totals


def _logits_in(memory: Tensor, chunk: slice, weight: Tensor) -> Tensor:
    return shaped(memory, (chunk.stop - chunk.start, len(weight)), torch.float32)


class _Logprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        head: ChunkedHead,
        with_entropy: bool,
        keeps_logits: bool,
    ) -> tuple[Tensor, Tensor | None]:
        size = 4 * min(len(hidden), head.chunk_rows) * len(weight)
        memory = head.buffers.take("logits", size)
        picked = torch.empty(len(head.tokens), dtype=torch.float32)
        totals = picked.new_empty(len(hidden))
        entropies = torch.empty_like(totals) if with_entropy else None
        for chunk in head.chunks(len(hidden)):
            logits = _logits_in(memory, chunk, weight)
            totals[chunk] = head.fill(logits, hidden, weight, chunk, entropies)
            inside, places = head.targets_in(chunk)
            picked[inside] = logits[places] * head.scale
        ctx.head, ctx.size, ctx.weight, ctx.kept = head, size, weight, [memory]
        if not keeps_logits:
            head.buffers.give("logits", ctx.kept.pop())
        ctx.save_for_backward(hidden, totals, entropies)
        return picked - totals[head.rows], entropies

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, of_entropy: Any) -> tuple[Tensor | None, ...]:
        hidden, totals, entropies = ctx.saved_tensors
        head: ChunkedHead = ctx.head
        weight, gradient = ctx.weight, gradient * head.scale
        constants = torch.zeros_like(totals).index_add_(0, head.rows, -gradient)
        slopes = torch.zeros_like(totals)
        if entropies is not None:  # Its slope in a logit is -p (log p + entropy).
            slopes = -head.scale * of_entropy
            constants += slopes * entropies
        terms = torch.stack([totals, constants, slopes], 1)

        is_kept = bool(ctx.kept)
        memory = ctx.kept.pop() if is_kept else head.buffers.take("logits", ctx.size)
        of_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        for chunk in reversed(head.chunks(len(hidden))):
            logits = _logits_in(memory, chunk, weight)
            if not is_kept:
                head.fill(logits, hidden, weight, chunk, None)
            is_kept = False
            call("softmax_backward", logits, terms[chunk], head.scale)
            inside, places = head.targets_in(chunk)
            logits.view(-1).index_add_(0, places[0] * len(weight) + places[1], gradient[inside])
            _backward_through_weight(head, logits, hidden[chunk], weight, of_hidden[chunk])
        head.buffers.give("logits", memory)
        return of_hidden.to(hidden.dtype), None, None, None, None


def _backward_through_weight(
    head: ChunkedHead, of_logits: Tensor, hidden: Tensor, weight: Tensor, of_hidden: Tensor
) -> None:
    total, is_new = head.buffers.gradient_of(weight) if weight.requires_grad else (None, False)
    for start in range(0, len(weight), WORDS):
        words = slice(start, start + WORDS)
        block = of_logits[:, words].to(weight.dtype)
        product(block, weight[words].T, of_hidden, head.precision, of_hidden)
        if total is not None:
            own = total[words]
            product(block.T, hidden.T, own, head.precision, None if is_new else own)


def embed(module: torch.nn.Embedding, buffers: Buffers, tokens: Tensor) -> Tensor:
    """In the place of its `forward`, whose backward pass makes a whole matrix for a few rows."""
    vectors: Tensor = _Embedding.apply(module.weight, tokens, module.padding_idx, buffers)
    return vectors


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.weight, ctx.tokens, ctx.padding, ctx.buffers = arguments
        return torch.nn.functional.embedding(ctx.tokens, ctx.weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, ...]:
        total, is_new = ctx.buffers.gradient_of(ctx.weight)
        if is_new:
            total.zero_()
        is_learned = ctx.tokens != (-1 if ctx.padding is None else ctx.padding)
        total.index_add_(0, ctx.tokens[is_learned], gradient[is_learned].to(total.dtype))
        return None, None, None, None
