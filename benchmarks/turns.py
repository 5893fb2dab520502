"""Runs functions in processes of their own, one step at a time.

A shared machine's speed drifts within minutes. Trainers that take turns see the same drift, and
each has the machine alone during its turn.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

Report = Callable[[dict[str, Any]], None]
"""Hands over a step's figures, and returns when it is this process's turn again."""


class Runner:
    """Runs `function(report, folder, *arguments)`, with an empty folder for its files."""

    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        self._stack = ExitStack()
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, self._folder, function, arguments)
        )
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._stack.close()

    def turn(self) -> dict[str, Any]:
        """Lets it run until it reports or returns. The figures include its `peak` of memory."""
        try:
            self._pipe.send(None)
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            log = (self._folder / "log").read_text(errors="replace")
            raise RuntimeError(f"The measurement failed:\n{log[-2000:]}") from None


def once(function: Callable[..., None], *arguments: object) -> dict[str, Any]:
    with Runner(function, *arguments) as runner:
        return runner.turn()


def _serve(pipe: Connection, folder: Path, function: Callable[..., None], arguments: tuple) -> None:
    def report(figures: dict[str, Any]) -> None:
        pipe.send(figures | {"peak": _peak_bytes()})
        pipe.recv()

    with (folder / "log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    tqdm.set_lock(threading.RLock())  # Its own lock would outlive a process that is killed.
    pipe.recv()
    function(report, folder, *arguments)
    report({})


def _peak_bytes() -> int:
    """Of the GPU if one was used, and else the resident size."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
