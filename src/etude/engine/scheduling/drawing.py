"""Draws one token for each row of logits."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from etude.core.constraint import Constraint
from etude.core.errors import EtudeError, NotFinite
from etude.core.sampling import Finish, Sampling
from etude.engine.constrained.matcher import Matcher
from etude.engine.constrained.vocabulary import Mask
from etude.engine.forward.masks import PackedMasks
from etude.engine.forward.transfer import to_device
from etude.engine.forward.tree import Ids
from etude.engine.scheduling.thinking_budget import ThinkingBudget

BLOCK = 256
"""Tokens of the vocabulary in one block of the two-step draw."""
SORTED_ROWS = 16
"""At a time, since sorting takes four times the memory of what is sorted."""
NOT_FINITE = "The model's next-token probabilities are not finite."


class DrawnToken(NamedTuple):
    """A sampled token. `logprob` is under the distribution that it came from. For a sequence with a
    `top`, `raw_logprob` and `top` are from before the temperature, and after any mask."""

    id: int
    logprob: float
    raw_logprob: float = 0.0
    top: Sequence[tuple[int, float]] = ()


@dataclass(eq=False)
class SequenceState:
    """One sequence in the scheduler: its prompt, and the ids sampled so far. It has its own random
    stream, so its batch does not affect it."""

    prompt: Ids
    sampling: Sampling
    stream: random.Random
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish: Finish | None = None
    cancelled: bool = False
    watch: Callable[[DrawnToken], Finish | None] | None = None
    """Sees each token, and may end the sequence."""
    top: int | None = None
    """How many of the likeliest tokens the watch wants. None spares all raw log-probabilities."""
    runs_on: Callable[[Sequence[int]], bool] | None = None
    """Sees the ids after each token. True ends the sequence as finished."""
    budget: ThinkingBudget | None = None
    forced: list[int] = field(default_factory=list)
    """The indices of the ids with which `budget` closed its thinking."""
    constraint: Constraint | None = None
    matcher: Matcher | None = None
    """Made when the sequence first leaves the queue."""
    mask: Mask | None = None
    """What its next token is drawn from."""
    error: EtudeError | None = None
    """Why its constraint has halted it."""
    computed: int = 0
    """How many of `ids` the model has read."""


def draw(
    logits: Tensor, sequences: Sequence[SequenceState], stop_ids: list[int]
) -> list[DrawnToken]:
    """Each sequence's next token. `logits`, in float32, is overwritten."""
    masks = [sequence.mask for sequence in sequences]
    if any(masks):
        width = logits.shape[1]
        logits.masked_fill_(PackedMasks(masks, width, logits.device).forbidden(0, width), -math.inf)
    rows = [row for row, sequence in enumerate(sequences) if sequence.top is not None]
    raw = logits[rows].log_softmax(-1) if rows else None
    drawn = [DrawnToken(*pair) for pair in _draw(logits, sequences, stop_ids)]
    if raw is not None:
        most = min(raw.shape[1], max(sequences[row].top or 0 for row in rows))
        values, ids = (part.tolist() for part in raw.topk(most))
        own = raw[range(len(rows)), [drawn[row].id for row in rows]].tolist()
        for place, row in enumerate(rows):
            top = list(zip(ids[place], values[place], strict=True))[: sequences[row].top]
            top = [(token, logprob) for token, logprob in top if logprob > -math.inf]
            drawn[row] = drawn[row]._replace(raw_logprob=own[place], top=top)
    return drawn


def uniforms_for(sequence: SequenceState) -> list[float]:
    """For one draw. With 23 bits, such a number times a total stays below it in float32."""
    return [sequence.stream.getrandbits(23) / 2**23 for _ in range(2)]


def _draw(
    logits: Tensor, sequences: Sequence[SequenceState], stop_ids: list[int]
) -> list[tuple[int, float]]:
    """It inverts the cumulative distribution in two steps, over blocks of the vocabulary and then
    within one, since a running sum over all of it is slow and rounds rare tokens away.
    """

    def sent(values: Sequence[object]) -> Tensor:
        return to_device(torch.tensor(values), logits.device)

    temperatures = [sequence.sampling.temperature for sequence in sequences]
    columns = [
        [temperature or 1.0, *uniforms_for(sequence)]
        for sequence, temperature in zip(sequences, temperatures, strict=True)
    ]
    divisors, first, second = sent(columns).split(1, 1)
    if any(temperature not in (0, 1) for temperature in temperatures):
        logits /= divisors
    too_short = [len(sequence.ids) < sequence.sampling.min_tokens for sequence in sequences]
    if stop_ids and any(too_short):
        stops = sent(stop_ids)
        logits[:, stops] = logits[:, stops].masked_fill_(sent(too_short)[:, None], -math.inf)
    weights = logits.sub_(logits.amax(-1, keepdim=True)).exp_()
    shares = {
        row: sequence.sampling.top_p
        for row, sequence in enumerate(sequences)
        if sequence.sampling.top_p < 1 and sequence.sampling.temperature
    }
    if shares:
        rows = sent([*shares])
        weights[rows] = _nucleus(weights[rows], sent([*shares.values()]))
    # The vocabulary is padded to whole blocks.
    if spare := -weights.shape[1] % BLOCK:
        weights = torch.nn.functional.pad(weights, (0, spare))
    of_blocks = weights.unflatten(1, (-1, BLOCK)).sum(-1)

    if any(temperatures):
        blocks = _invert(of_blocks, first)
        within = weights.gather(1, blocks * BLOCK + torch.arange(BLOCK, device=weights.device))
        tokens = blocks * BLOCK + _invert(within, second)
        if greedy := [row for row, temperature in enumerate(temperatures) if not temperature]:
            rows = sent(greedy)
            tokens[rows] = weights[rows].argmax(-1, keepdim=True)
    else:
        tokens = weights.argmax(-1, keepdim=True)
    logprobs = (weights.gather(1, tokens).flatten() / of_blocks.sum(-1)).log().cpu()
    if not logprobs.isfinite().all():
        raise NotFinite(NOT_FINITE)
    return list(zip(tokens.flatten().tolist(), logprobs.tolist(), strict=True))


def _nucleus(weights: Tensor, shares: Tensor) -> Tensor:
    """A few of a row's likeliest usually hold its share, which spares sorting them all."""
    wanted = shares * weights.sum(-1)
    likeliest = weights.topk(min(BLOCK, weights.shape[1])).values
    least = _last_needed(likeliest, wanted)
    flat = (likeliest.sum(-1) < wanted).nonzero().flatten()
    for start in range(0, len(flat), SORTED_ROWS):
        rows = flat[start : start + SORTED_ROWS]
        least[rows] = _last_needed(weights[rows].sort(descending=True).values, wanted[rows])
    return weights.masked_fill_(weights < least, 0)


def _last_needed(ordered: Tensor, wanted: Tensor) -> Tensor:
    """For each row, the weight with which its running sum reaches what is wanted."""
    last = torch.searchsorted(ordered.cumsum(-1), wanted[:, None])
    return ordered.gather(1, last.clamp_(max=ordered.shape[1] - 1))


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    """For each row, an index with a chance in proportion to its weight."""
    cumulative = weights.cumsum(-1)
    # A GPU's running sum can round upwards at a weight of 0, which must never be drawn.
    cumulative = cumulative.masked_fill_(weights == 0, 0).cummax(-1).values
    index = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    return index.clamp_(max=weights.shape[1] - 1)
