"""Compares with torch the kernels that no forward or backward pass uses."""

import math
import random

import torch

from etude.core.sampling import Sampling
from etude.engine.cpu import adamw
from etude.engine.cpu.drawing import draw
from etude.engine.scheduling import drawing

SIZE = 1003


def objection_to_sampling_and_steps() -> str | None:
    if not _draws_alike():
        return "they draw other tokens than torch does"
    if not _steps_alike():
        return "their AdamW differs from torch's"
    return None


def _numbers(rows: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, SIZE, generator=generator, dtype=torch.float32)


def _draws_alike() -> bool:
    def sequences() -> list[drawing.SequenceState]:
        samplings = [Sampling(1, temperature=temperature) for temperature in (0, 0.7, 1)]
        return [drawing.SequenceState((), each, random.Random(0)) for each in samplings]

    found, expected = (way(3 * _numbers(3), sequences(), []) for way in (draw, drawing.draw))
    return all(
        one.id == other.id and math.isclose(one.logprob, other.logprob, abs_tol=1e-4)
        for one, other in zip(found, expected, strict=True)
    )


def _steps_alike() -> bool:
    """Adam's first step moves each weight by the rate, against its gradient's sign."""
    weight, gradient = _numbers(2)
    expected = 0.99 * weight - 0.1 * gradient / (gradient.abs() + 1e-8)
    state = (weight.new_zeros(()), torch.zeros_like(weight), torch.zeros_like(weight))
    adamw.update(weight, weight, gradient, state, lr=0.1, weight_decay=0.1, clip=1)
    has_norm = adamw.total_norm([gradient]).allclose(gradient.norm())
    return has_norm and weight.allclose(expected, atol=1e-5)
