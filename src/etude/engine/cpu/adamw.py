"""The optimiser's arithmetic, as `torch.optim.adamw` does it with its default betas and epsilon."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from etude.engine.cpu.library import call

PART = 2**16
"""Squares that are summed in float32."""


def total_norm(gradients: Iterable[Tensor]) -> Tensor:
    parts = [torch.zeros(1, dtype=torch.float32)]
    for gradient in gradients:
        parts.append(torch.empty(math.ceil(gradient.numel() / PART), dtype=torch.float32))
        call("sums_of_squares", gradient.reshape(-1), parts[-1])
    return torch.cat(parts).double().sum().sqrt().float()


def update(
    weight: Tensor,
    copy: Tensor,
    gradient: Tensor,
    state: tuple[Tensor, ...],
    *,
    lr: float,
    weight_decay: float,
    clip: float,
) -> None:
    """`copy` is what the model computes with, and may be `weight`. `state` has the step and the two
    moments. The gradient counts `clip` times."""
    step, mean, square = state
    flat = [weight.view(-1), gradient.reshape(-1), mean.view(-1), square.view(-1)]
    into = None if copy is weight else copy.view(-1)
    call("adamw", *flat, into, float(step.add_(1)), lr, weight_decay, clip)
