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
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import psutil
import torch

INTERVAL = 1.0
TAKEN = 0.3
"""Of one of torch's cores."""


class SpinControl:
    """Watches other programs' use of the cores, and keeps idle threads while that is high."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._dismissed: threading.Event | None = None
        self._at = self._worked = -math.inf
        self._others = 0.0

    @contextmanager
    def working(self) -> Iterator[None]:
        now = time.monotonic()
        if now - self._worked > INTERVAL:  # What ran during a pause says nothing about now.
            self._at, self._others = now, self._used_by_others()
        elif now - self._at >= INTERVAL:
            before, self._others = self._others, self._used_by_others()
            self._adapt((self._others - before) / (now - self._at))
            self._at = now
        try:
            yield
        finally:
            self._worked = time.monotonic()

    def _adapt(self, taken: float) -> None:
        cpus, threads = len(self._cpus()), torch.get_num_threads()
        busy = threads > 1 and taken > max(0, cpus - threads) + TAKEN
        if busy and self._dismissed is None:
            self._dismissed = threading.Event()
            # Each thread that calls torch gets a team of its own.
            for _ in range(math.ceil((cpus - threads + 1) / (threads - 1))):
                threading.Thread(target=_idle, args=[self._dismissed], daemon=True).start()
        elif not busy and self._dismissed is not None:
            self._dismissed.set()
            self._dismissed = None

    def _cpus(self) -> Collection[int]:
        """Those that this process may run on."""
        restricted = hasattr(self._process, "cpu_affinity")
        return set(self._process.cpu_affinity() if restricted else range(psutil.cpu_count() or 1))

    def _used_by_others(self) -> float:
        cpus, own = self._cpus(), self._process.cpu_times()
        each = (times for cpu, times in enumerate(psutil.cpu_times(percpu=True)) if cpu in cpus)
        used = sum(times.user + times.system + getattr(times, "nice", 0) for times in each)
        return float(used - own.user - own.system)


def _idle(dismissed: threading.Event) -> None:
    torch.ones(2**20)  # Large enough to start this thread's OpenMP team.
    dismissed.wait()
