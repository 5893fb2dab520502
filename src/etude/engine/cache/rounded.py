"""The prefix cache in 8 or 4 bits, for the CPU's attention kernel.

Tokens are rounded in blocks, with a minimum and a scale for each channel. A block has a header of
64 bytes, with its first position and its bits. Then for each head's keys, and each head's values,
in the order of a record: the minima and the scales in float32, and each token's codes. With 4
bits, a token's byte `j` holds the channels `j` and `j + size / 2`.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment

BLOCK_TOKENS = 128
"""As in attention.h."""
FIRST_TOKENS, NEWEST_TOKENS = 4, 16
"""At least so many stay exact. Much attention goes to both."""


def rounded_share(bits: int) -> float:
    """Of the memory that float32 takes."""
    return bits / 32 + 2 / BLOCK_TOKENS


def round_channels(block: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    """`[..., tokens, channels]` as `minimum + scale * codes`."""
    minimum, maximum = block.amin(-2, keepdim=True), block.amax(-2, keepdim=True)
    scale = (maximum - minimum) / (2**bits - 1)
    codes = (block - minimum).div_(scale.clamp(min=1e-30)).round_().to(torch.uint8)
    return codes, minimum, scale


@dataclass(frozen=True, eq=False)
class RoundedSegment(KVSegment):
    """All or a part of one block, whose bytes are its `records`."""

    bits: int
    spread = 0

    @property
    def size(self) -> float:
        return len(self) * rounded_share(self.bits)

    def part(self, first: int, stop: int) -> KVSegment:
        return replace(self, start=self.start + first, ids=self.ids[first:stop])

    def alone(self) -> KVSegment:
        return self


def in_blocks(kv_layout: KVLayout, bits: int, segment: KVSegment) -> list[KVSegment]:
    """What fills no block stays exact."""
    first = max(0, FIRST_TOKENS - segment.start)
    blocks = (len(segment) - first - NEWEST_TOKENS) // BLOCK_TOKENS
    if blocks < 1:
        return [segment]
    stop = first + blocks * BLOCK_TOKENS
    parts = [segment.part(0, first)] if first else []
    for start in range(first, stop, BLOCK_TOKENS):
        own = segment.part(start, start + BLOCK_TOKENS)
        parts.append(RoundedSegment(own.start, own.ids, _block(kv_layout, bits, own), bits))
    return [*parts, segment.part(stop, len(segment))]


def _block(kv_layout: KVLayout, bits: int, segment: KVSegment) -> Tensor:
    size = kv_layout.layers[0].key[1]
    used = segment.records[:, : 2 * len(kv_layout.layers) * kv_layout.layers[0].key.numel()]
    codes, *ends = (e.unflatten(1, (-1, size)).transpose(0, 1) for e in round_channels(used, bits))
    if bits == 4:
        codes = codes[..., : size // 2] | codes[..., size // 2 :] << 4
    fields = [each.flatten(1).contiguous().view(torch.uint8) for each in (*ends, codes)]
    header = torch.tensor([segment.start, bits, *[0] * 6]).view(torch.uint8)
    return torch.cat([header, torch.cat(fields, 1).flatten()])
