"""Keeps torch's threads from fighting other programs for the cores.

A thread that waits for another spins for some milliseconds, which is fastest on an idle machine.
When another program takes a core, the spinning keeps the awaited thread from running, and small
operations take several times as long. Using fewer threads would change the rounding. But GNU
OpenMP all but stops spinning while it has more threads than there are CPUs, so for as long as the
machine is busy, this keeps some idle ones.
"""

import math
import threading
import time

import psutil
import torch

INTERVAL = 1.0
TAKEN = 0.3
"""Of one of torch's cores."""


class Manners:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._at, self._others = time.monotonic(), self._used_by_others()
        self._dismissed: threading.Event | None = None

    def adapt(self) -> None:
        if (elapsed := time.monotonic() - self._at) < INTERVAL:
            return
        before, self._others = self._others, self._used_by_others()
        self._at += elapsed
        cpus, threads = psutil.cpu_count() or 1, torch.get_num_threads()
        busy = threads > 1 and (self._others - before) / elapsed > cpus - threads + TAKEN
        if busy and self._dismissed is None:
            self._dismissed = threading.Event()
            # Each thread that calls torch gets a team of its own.
            for _ in range(max(0, math.ceil((cpus - threads + 1) / (threads - 1)))):
                threading.Thread(target=_idle, args=[self._dismissed], daemon=True).start()
        elif not busy and self._dismissed is not None:
            self._dismissed.set()
            self._dismissed = None

    def _used_by_others(self) -> float:
        everyone, own = psutil.cpu_times(), self._process.cpu_times()
        return float(everyone.user + everyone.system - own.user - own.system)


def _idle(dismissed: threading.Event) -> None:
    torch.ones(2**20)
    dismissed.wait()
