"""Ways to round or skip keys and values, written plainly, to measure etude's own against.

Keys and values are `[heads, tokens, channels]`, and queries `[heads, queries, channels]`.
"""

import math

import torch
from torch import Tensor

BLOCK, ROUNDS = 128, 4
MOST_CODE, BIAS = 126, 120 - 0.35


def symmetric(blocks: Tensor, bits: int) -> Tensor:
    """With a scale for each channel of `[..., tokens, channels]`."""
    scale = (blocks.abs().amax(-2, keepdim=True) / (2 ** (bits - 1) - 1)).clamp(min=1e-30)
    return (blocks / scale).round() * scale


def by_block(states: Tensor, bits: int, *, means: bool, block: int = BLOCK) -> Tensor:
    blocks = states.unflatten(1, (-1, block))
    mean = blocks.mean(2, keepdim=True) if means else 0
    return (symmetric(blocks - mean, bits) + mean).flatten(1, 2)


def by_token(states: Tensor, bits: int) -> Tensor:
    lowest, highest = states.aminmax(dim=2, keepdim=True)
    scale = ((highest - lowest) / (2**bits - 1)).clamp(min=1e-30)
    return ((states - lowest) / scale).round() * scale + lowest


def cluster_order(values: Tensor, block: int = BLOCK) -> Tensor:
    """V-Smooth's order of each head's tokens, by k-means with a cluster for each block."""
    count = values.shape[1] // block
    drawn = torch.randperm(values.shape[1], generator=torch.Generator().manual_seed(0))
    centres = values[:, drawn[:count]]
    for _ in range(ROUNDS):
        nearest = torch.cdist(values, centres).argmin(2)
        members = torch.nn.functional.one_hot(nearest, count).mT.float()
        sizes = members.sum(2, keepdim=True)
        centres = torch.where(sizes > 0, members @ values / sizes.clamp(min=1), centres)
    return nearest.argsort(dim=1, stable=True)


def in_order(states: Tensor, order: Tensor) -> Tensor:
    return states.take_along_dim(order[..., None], 1)


def removed_energy(values: Tensor) -> float:
    """The share that the blocks' means take."""
    means = values.unflatten(1, (-1, BLOCK)).mean(2)
    return float((BLOCK * means.square().sum((1, 2)) / values.square().sum((1, 2))).mean())


def exp_cast(scores: Tensor) -> Tensor:
    """The E4M3 bytes that stand for 256 times the exponentials, less each row's largest."""
    below = scores - scores.amax(-1, keepdim=True)
    return (8 * math.log2(math.e) * below + BIAS).round().clamp(0, MOST_CODE).to(torch.uint8)


def decoded(codes: Tensor) -> Tensor:
    exponent, fraction = (codes >> 3).float(), (codes & 7) / 8
    return torch.where(exponent > 0, (1 + fraction) * 2 ** (exponent - 7), fraction * 2**-6)


def sparq_scores(query: Tensor, keys: Tensor, channels: int) -> Tensor:
    """From the channels in which the queries that share a head are largest, at 4 bits."""
    chosen = query.abs().sum(1, keepdim=True).topk(channels).indices
    rounded = by_block(keys, 4, means=False, block=64)
    return query.take_along_dim(chosen, 2) @ rounded.take_along_dim(chosen, 2).mT
