"""Memory that passes use again, since the system's fresh pages are slow to touch."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64
GRADIENT_BLOCK = 2**26
"""Gradients share blocks of so many bytes, since small ones would get no huge pages."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def allocate(size: int) -> Tensor:
    """So many bytes, from NumPy, which asks Linux for huge pages."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    with torch.inference_mode(False):  # Or a later pass with gradients could not write to it.
        return torch.from_numpy(memory[-memory.ctypes.data % ALIGNMENT :][:size])


def shaped(memory: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A view of its first bytes."""
    with torch.inference_mode(False):
        return memory[: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)


class Buffers:
    """Each grows to the largest size that was asked of it."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._free: dict[str, list[Tensor]] = defaultdict(list)
        self._scratch: dict[str, tuple[Tensor, Tensor]] = {}
        self._gradients: dict[Tensor, Tensor] = {}
        self._block = torch.empty(0, dtype=torch.uint8)

    def take(self, name: str, size: int) -> Tensor:
        """At least so many bytes, which are the caller's until it gives them back."""
        free = self._free[name]
        if free and len(memory := free.pop()) >= size:
            return memory
        return allocate(size + size // 8)  # The next pass may be a little larger.

    def drop(self, name: str) -> None:
        self._free.pop(name, None)

    def give(self, name: str, memory: Tensor) -> None:
        self._free[name].append(memory)

    def scratch(self, name: str, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
        """A matrix that is good until the next call with this name."""
        if name in self._scratch:
            memory, matrix = self._scratch[name]
            if matrix.shape == (rows, columns) and matrix.dtype == dtype:
                return matrix
            self.give(name, memory)
        memory = self.take(name, rows * columns * dtype.itemsize)
        self._scratch[name] = memory, shaped(memory, (rows, columns), dtype)
        return self._scratch[name][1]

    def gradient_of(self, weight: Tensor) -> tuple[Tensor, bool]:
        """`weight.grad`, and whether it is new. A new one lies in the memory of the last, and holds
        arbitrary numbers."""
        if weight.grad is not None:
            return weight.grad, False
        dtype = weight.grad_dtype or weight.dtype
        gradient = self._gradients.get(weight)
        if gradient is None or gradient.dtype != dtype:
            size = aligned(weight.numel() * dtype.itemsize)
            if len(self._block) < size:
                self._block = allocate(max(size, GRADIENT_BLOCK))
            gradient, self._block = shaped(self._block, weight.shape, dtype), self._block[size:]
        weight.grad = self._gradients[weight] = gradient
        return gradient, True

    def add_to_gradient(self, weight: Tensor, values: Tensor) -> None:
        if not weight.requires_grad:
            return
        gradient, is_new = self.gradient_of(weight)
        if is_new:
            gradient.copy_(values)
        else:
            gradient.add_(values)
