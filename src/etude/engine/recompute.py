"""Activation checkpointing: what a pass keeps for its backward pass. Gradients stay exact."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from etude.engine.offload import Offload
from etude.engine.patching import Forwards, replaced
from etude.engine.plan import Keep, Plan


@contextmanager
def within_budget(model: Any, plan: Plan, tokens: int) -> Iterator[None]:
    """A pass over so many tokens, made within this, keeps no more than the plan allows."""
    keep = plan.keep_for(tokens)
    if keep is Keep.EVERYTHING or not torch.is_grad_enabled():
        yield
        return
    layers = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)]
    offload = Offload(model.device)
    moved = layers[: plan.layers_to_offload(tokens, len(layers))]
    forwards: Forwards = {
        layer: partial(
            _checkpointed,
            layer.forward,
            _linear_layers(layer) if keep is Keep.PRODUCTS else [],
            offload.saving if layer in moved else nullcontext,
        )
        for layer in layers
    }
    with replaced(forwards):
        yield


def _linear_layers(layer: torch.nn.Module) -> list[torch.nn.Linear]:
    """Without LoRA's, whose outputs are as large as the others' and cheap to make again."""
    named = layer.named_modules()
    return [m for name, m in named if type(m) is torch.nn.Linear and ".lora_" not in name]


def _checkpointed(
    forward: Callable[..., Any],
    linears: list[torch.nn.Linear],
    saving: Callable[[], Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    tape = _Tape()

    def run(*args: Any) -> Any:
        with replaced({linear: partial(tape.multiply, linear) for linear in linears}):
            return forward(*args, **kwargs)

    with saving():
        output = checkpoint(run, *args, use_reentrant=False, preserve_rng_state=False)
    tape.replaying = True
    return output


class _Tape:
    """Remembers a layer's matrix products, so that only the cheap operations are run twice."""

    def __init__(self) -> None:
        self.replaying = False
        self._products: list[tuple[Tensor, int]] = []

    def multiply(self, linear: torch.nn.Linear, input: Tensor) -> Tensor:
        known = None
        if self.replaying and self._products:
            product, version = self._products.pop(0)
            known = product if product._version == version else None  # Or it was overwritten.
        output: Tensor = _Product.apply(input, linear.weight, linear.bias, [known])
        if not self.replaying:
            self._products.append((output.detach(), output._version))
        return output


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, known: list[Tensor | None]
    ) -> Tensor:
        ctx.save_for_backward(input if weight.requires_grad else None, weight)
        if known[0] is None:
            return torch.nn.functional.linear(input, weight, bias).detach()
        return known[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        flat = gradient.flatten(0, -2)
        return (
            gradient @ weight if needs[0] else None,
            flat.T @ input.flatten(0, -2) if needs[1] else None,
            flat.sum(0) if needs[2] else None,
            None,
        )
