"""Masks over the vocabulary as tensors, with one bit a token."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from etude.engine.constrained.vocabulary import Mask
from etude.engine.forward.transfer import to_device


class PackedMasks:
    """A mask for each row of some logits. None allows every token."""

    def __init__(self, masks: Sequence[Mask | None], width: int, device: torch.device) -> None:
        size = (width + 7) // 8
        rows = (b"\xff" * size if mask is None else mask.to_bytes(size, "little") for mask in masks)
        self.bytes = torch.frombuffer(bytearray().join(rows), dtype=torch.uint8)
        self.bytes = to_device(self.bytes.view(len(masks), size), device)

    def forbidden(self, start: int, count: int) -> Tensor:
        """`[rows, count]`, for the tokens from `start` on."""
        packed = ~self.bytes[:, start // 8 : (start + count + 7) // 8]
        if packed.is_cpu:  # Many times faster than torch's operations.
            bits = torch.from_numpy(np.unpackbits(packed.numpy(), 1, bitorder="little"))
        else:
            shifts = torch.arange(8, dtype=torch.uint8, device=packed.device)
            bits = (packed[..., None] >> shifts & 1).flatten(1)
        return bits.view(torch.bool)[:, start % 8 :][:, :count]
