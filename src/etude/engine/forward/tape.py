"""Remembers a checkpointed layer's costly results, so that only the cheap operations run twice."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

Results = tuple[Tensor, ...]


class Tape:
    """It records the first time that it is played, and replays after that."""

    def __init__(self) -> None:
        self._recorded = False
        self._results: deque[tuple[Results, int]] = deque()

    @contextmanager
    def playing(self) -> Iterator[None]:
        token = _playing.set(self)
        try:
            yield
        finally:
            self._recorded = True
            _playing.reset(token)

    def results(self, compute: Callable[[], Results]) -> Results:
        if self._recorded and self._results:
            known, version = self._results.popleft()
            if known[0]._version == version:  # Or the layer has overwritten it since.
                return known
        results = compute()
        if not self._recorded:
            self._results.append((results, results[0]._version))
        return tuple(result.detach() for result in results)


_playing: ContextVar[Tape | None] = ContextVar("tape", default=None)


def remembered(compute: Callable[[], Results]) -> Results:
    """For the forward pass of an autograd function, which must not use up its results."""
    tape = _playing.get()
    return compute() if tape is None else tape.results(compute)


def taped_linear(module: torch.nn.Linear, input: Tensor) -> Tensor:
    output: Tensor = _Product.apply(input, module.weight, module.bias)
    return output


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input if weight.requires_grad else None, weight)
        return remembered(lambda: (torch.nn.functional.linear(input, weight, bias),))[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        flat = gradient.flatten(0, -2)
        return (
            gradient @ weight if needs[0] else None,
            flat.T @ input.flatten(0, -2) if needs[1] else None,
            flat.sum(0) if needs[2] else None,
        )


class CpuAttention(torch.autograd.Function):
    """torch's fused attention for CPUs, with its results on the tape."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        output, total = remembered(lambda: fused(q, k, v, attn_mask=mask, scale=scale))
        ctx.save_for_backward(q, k, v, output, total, mask)
        ctx.scale = scale
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *saved, mask = ctx.saved_tensors
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return *fused(gradient, *saved, 0.0, False, attn_mask=mask, scale=ctx.scale), None, None
