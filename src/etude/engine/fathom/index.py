"""Keys in 4 bits, as planes of one bit, of which a query reads only those that matter to it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK_TOKENS, PLANES = 64, 4
READ_SHARE = 3 / 8
"""The planes that a query reads, as a share of a head's channels."""
_BITS = torch.arange(8, dtype=torch.uint8)
_SIGNS = (torch.arange(256)[:, None] >> _BITS & 1) - 0.5
"""What each bit of a byte stands for, in units of its plane's step."""


def codes_of(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last dimension, with its largest magnitude in float16."""
    largest = blocks.abs().amax(-1, keepdim=True).clamp(1e-7, 6e4).half()
    return (8 * blocks / largest).floor().clamp(-8, 7).add(8).to(torch.uint8), largest


def planes_to_read(gains: Tensor, budget: int) -> Tensor:
    """Each as `4 * channel + plane`. A plane leaves a quarter of its channel's error, so the best
    ones are always a channel's first."""
    return (gains[..., None] * 0.25 ** torch.arange(PLANES)).flatten(-2).topk(budget).indices


@dataclass(frozen=True)
class KeyIndex:
    """Of one layer's keys for consecutive tokens. They are their own calibration text.

    Attributes:
        mean, variance: `[heads, channels]`, the variance along `axes`.
        axes: `[heads, channels, channels]`, the keys' principal ones as columns.
        largest: `[heads, channels, blocks]`.
        planes: `[heads, 4 * channels, blocks, 8]` bytes, the most significant bit first.
    """

    mean: Tensor
    variance: Tensor
    axes: Tensor
    largest: Tensor
    planes: Tensor

    @classmethod
    def of(cls, keys: Tensor, *, rotates: bool) -> "KeyIndex":
        """From `[tokens, heads, channels]`."""
        mean = keys.mean(0)
        centred = (keys - mean).permute(1, 2, 0)
        axes = torch.eye(keys.shape[2]).expand(keys.shape[1], -1, -1)
        if rotates:
            axes = torch.linalg.eigh(centred @ centred.mT).eigenvectors
        turned = axes.mT @ centred
        blocks = pad(turned, (0, -len(keys) % BLOCK_TOKENS)).unflatten(2, (-1, BLOCK_TOKENS))
        codes, largest = codes_of(blocks)
        bits = torch.stack([codes >> (PLANES - 1 - plane) & 1 for plane in range(PLANES)], 2)
        planes = (bits.flatten(1, 2).unflatten(3, (8, 8)) << _BITS).sum(4, dtype=torch.uint8)
        return cls(mean, turned.square().mean(2), axes, largest[..., 0], planes)

    def scores(self, query: Tensor, budget: int | None = None) -> Tensor:
        """From the queries that share each key head, `[heads, group, channels]`, to their
        approximate products with the keys, which are padded to whole blocks."""
        turned = query @ self.axes
        budget = budget or round(READ_SHARE * query.shape[2])
        read = planes_to_read(turned.square().sum(1) * self.variance, budget)
        heads, channels = torch.arange(len(read))[:, None], read // PLANES
        steps = self.largest[heads, channels] * 0.5 ** (read % PLANES)[..., None]
        signs = torch.embedding(_SIGNS, self.planes[heads, read].int()).flatten(3)
        keys = signs.mul_(steps[..., None]).flatten(2)
        weights = turned.gather(2, channels[:, None].expand(-1, query.shape[1], -1))
        return weights @ keys + query @ self.mean[..., None]
