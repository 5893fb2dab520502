"""The one thread on which all torch work runs.

It keeps the event loop free, orders sampling and learning, and keeps torch to one pool of
threads: a second pool on the same cores slows every small operation.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

import torch

from etude.core.errors import EtudeError
from etude.engine.omp_spin import SpinControl

P = ParamSpec("P")
T = TypeVar("T")

_spin_control = SpinControl()
_thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="etude-engine")


async def compute(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls `function` on the engine's thread."""

    def call() -> T:
        with _spin_control.working():
            return function(*args, **kwargs)

    try:
        return await asyncio.wrap_future(_thread.submit(call))
    except (MemoryError, RuntimeError) as error:
        exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if exhausted or "can't allocate memory" in str(error) or "out of memory" in str(error):
            raise EtudeError(
                "Out of memory. A lower --memory makes etude plan for less."
            ) from error
        raise
