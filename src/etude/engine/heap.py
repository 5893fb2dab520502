"""Hands freed memory back to the system, which glibc does not do by itself.

A tensor's place can seldom be used again while longer-lived ones lie on both sides of it. Left
alone, those gaps add about two thirds to what a forward pass keeps.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import psutil

GROWTH_BYTES = 2e8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def return_free_memory() -> None:
    if _glibc is not None:
        _glibc.malloc_trim(0)


class Heap:
    """Returns memory only while the process grows, since getting it back takes time."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._size = self._process.memory_info().rss

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._process.memory_info().rss > self._size + GROWTH_BYTES:
            return_free_memory()
            self._size = self._process.memory_info().rss
        return function(*args, **kwargs)
