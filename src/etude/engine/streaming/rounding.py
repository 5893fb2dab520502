"""An expert's matrix in 4 bits. Each group of 64 inputs takes 36 bytes: its codes, and its scale
and minimum in bfloat16. Input `8s + j` is nibble `s` of the group's 32-bit word `j`."""

import torch
from torch import Tensor

GROUP, GROUP_BYTES = 64, 36


def round_groups(groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along the last dimension: the codes, and the scale and minimum that they are chosen for."""
    lowest, highest = groups.float().aminmax(dim=-1, keepdim=True)
    minimum, scale = lowest.bfloat16(), ((highest - lowest) / 15).bfloat16()
    steps = (groups - minimum.float()) / scale.float().clamp(min=1e-30)
    return steps.round().clamp(0, 15).to(torch.uint8), scale, minimum


def to_four_bits(weight: Tensor) -> Tensor:
    """`[outputs, bytes]`."""
    codes, scale, minimum = round_groups(weight.unflatten(1, (-1, GROUP)))
    low, high = codes.unflatten(2, (4, 2, 8)).unbind(3)
    nibbles = (low | high << 4).mT.flatten(2)
    return torch.cat([nibbles, scale.view(torch.uint8), minimum.view(torch.uint8)], 2).flatten(1)


def from_four_bits(rounded: Tensor) -> Tensor:
    """In float32."""
    nibbles, ends = rounded.unflatten(1, (-1, GROUP_BYTES)).split([GROUP // 2, 4], 2)
    scale, minimum = ends.contiguous().view(torch.bfloat16).float().chunk(2, 2)
    pairs = nibbles.unflatten(2, (8, 4)).mT
    codes = torch.stack([pairs & 15, pairs >> 4], 3).flatten(2)
    return torch.addcmul(minimum, scale, codes).flatten(1)
