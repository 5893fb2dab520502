"""The recurrence that Mamba-2 and the gated delta rule share, for a chunk of tokens and for one.

A head's state is a matrix S, `[key size, value size]`. Each token does `S ← exp(g)·S + kᵀu` and
reads `qS`. In Mamba-2, u is the value v. The delta rule writes only what the decayed state does not
yet say of this key: `u = β·(v - kS)`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

FORGOTTEN = -40.0
"""A log-decay below this counts as all, since denormal numbers are slow on many CPUs."""


class ScanInputs(NamedTuple):
    """In float32. For each token, `[groups, heads in a group, size]`, where queries and keys have
    one head in a group, and `log_decay` and `beta` a size of 1. Zeros leave the state as it is."""

    query: Tensor
    key: Tensor
    value: Tensor
    log_decay: Tensor
    beta: Tensor | None = None

    @property
    def given(self) -> list[Tensor]:
        return [each for each in self if each is not None]


def scan_chunks(inputs: ScanInputs, state: Tensor, *, ends: bool) -> tuple[Tensor, Tensor | None]:
    """A batch of chunks `[chunks, groups, heads, tokens, size]`, each from its own state. Gives
    their outputs and, with `ends`, the states after them."""
    query, key, value, log_decay, beta = inputs
    summed = log_decay.cumsum(-2)
    since_start = _decay(summed)
    between = _decay((summed - summed.mT).tril()).tril()
    if beta is not None:  # What a token writes depends on all that those before it wrote.
        unknown = beta * (value - since_start * (key @ state))
        overlaps = beta * between * (key @ key.mT)
        value = torch.linalg.solve_triangular(overlaps, unknown, upper=False, unitriangular=True)
    output = since_start * (query @ state) + (between * (query @ key.mT)) @ value
    if not ends:
        return output, None
    until_end = _decay(summed[..., -1:, :] - summed)
    return output, since_start[..., -1:, :] * state + key.mT @ (until_end * value)


def scan_in_place(inputs: ScanInputs, state: Tensor) -> Tensor:
    """One token for each row of `state`, which is read once and then changed."""
    query, key, value, log_decay = (each.unsqueeze(-2) for each in inputs.given[:4])
    decay = _decay(log_decay)
    if inputs.beta is None:
        read = decay * (query @ state)
    else:
        read, known = (decay * (torch.cat([query, key], -2) @ state)).chunk(2, -2)
        value = inputs.beta.unsqueeze(-2) * (value - known)
    state.mul_(decay).addcmul_(key.mT, value)
    return (read + (query * key).sum(-1, keepdim=True) * value).squeeze(-2)


def _decay(logarithm: Tensor) -> Tensor:
    return logarithm.masked_fill(logarithm < FORGOTTEN, -torch.inf).exp()
