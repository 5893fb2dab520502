"""Draws one token for each row of logits."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.sampling import Finish, Sampling
from etude.engine.tree import Ids

BLOCK = 256


@dataclass(eq=False)
class Job:
    """One sequence to sample. It has its own random stream, so its batch does not affect it."""

    prompt: Ids
    sampling: Sampling
    stream: random.Random
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish: Finish | None = None
    cancelled: bool = False


def draw(logits: Tensor, jobs: Sequence[Job], stop_ids: list[int]) -> list[tuple[int, float]]:
    """Each job's token and its log-probability. `logits`, in float32, is overwritten.

    It inverts the cumulative distribution in two steps, over blocks of the vocabulary and then
    within one, since a running sum over all of it is slow and rounds rare tokens away.
    """
    temperatures = [job.sampling.temperature for job in jobs]
    # With 23 bits, a uniform number times a total stays below that total in float32.
    columns = [
        [temperature or 1.0, *(job.stream.getrandbits(23) / 2**23 for _ in range(2))]
        for job, temperature in zip(jobs, temperatures, strict=True)
    ]
    divisors, first, second = torch.tensor(columns, device=logits.device).split(1, 1)
    if any(temperature not in (0, 1) for temperature in temperatures):
        logits /= divisors
    if early := [[row] for row, job in enumerate(jobs) if len(job.ids) < job.sampling.min_tokens]:
        logits[torch.tensor(early), stop_ids] = -torch.inf
    weights = logits.sub_(logits.amax(-1, keepdim=True)).exp_()
    if spare := -weights.shape[1] % BLOCK:
        weights = torch.nn.functional.pad(weights, (0, spare))
    of_blocks = weights.unflatten(1, (-1, BLOCK)).sum(-1)

    if any(temperatures):
        blocks = _invert(of_blocks, first)
        within = weights.gather(1, blocks * BLOCK + torch.arange(BLOCK, device=weights.device))
        tokens = blocks * BLOCK + _invert(within, second)
        if greedy := [row for row, temperature in enumerate(temperatures) if not temperature]:
            tokens[greedy] = weights[greedy].argmax(-1, keepdim=True)
    else:
        tokens = weights.argmax(-1, keepdim=True)
    logprobs = (weights.gather(1, tokens).flatten() / of_blocks.sum(-1)).log().cpu()
    if not logprobs.isfinite().all():
        raise EtudeError("The model's next-token probabilities are not finite.")
    return list(zip(tokens.flatten().tolist(), logprobs.tolist(), strict=True))


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    """For each row, an index with a chance in proportion to its weight."""
    cumulative = weights.cumsum(-1)
    # A GPU's running sum can round upwards at a weight of 0, which must never be drawn.
    cumulative = cumulative.masked_fill_(weights == 0, 0).cummax(-1).values
    index = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    return index.clamp_(max=weights.shape[1] - 1)
