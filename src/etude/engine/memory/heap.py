"""Hands freed memory back to the system, which glibc does not do by itself.

A tensor's place can seldom be used again while longer-lived ones lie on both sides of it. Left
alone, those gaps add about two thirds to what a forward pass keeps. But memory that was handed
back is slow to get again, so this is done only where memory is short.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import psutil

from etude.engine.memory.plan import ComputePlan

GROWTH_BYTES = 5e8
CROWDED = 0.6
"""Of the budget."""

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Heap:
    """Calls `malloc_trim` between layers, on a CPU whose memory is short."""

    def __init__(self, plan: ComputePlan) -> None:
        self._glibc = _glibc if plan.device == "cpu" else None
        self._crowded = 0 if plan.sharded else CROWDED * (plan.memory or float("inf"))
        self._process = psutil.Process()
        self._size = self._process.memory_info().rss
        self.saving = False
        """Whether the latest pass was one that saves memory."""

    def is_short(self, more: float = 0) -> bool:
        """Or would be, with so many bytes more."""
        return self.saving or self._process.memory_info().rss + more > self._crowded

    def trim(self, growth: float = 0) -> None:
        """If memory is short, and the process has grown by so many bytes since the last time."""
        if self._glibc is not None:
            size = self._process.memory_info().rss
            if size >= self._size + growth and self.is_short():
                self._glibc.malloc_trim(0)
                self._size = self._process.memory_info().rss
            self._size = min(self._size, size)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.trim(GROWTH_BYTES)
        return function(*args, **kwargs)
