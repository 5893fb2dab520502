"""How long work tells its caller what is happening."""

import sys
import time
from collections.abc import Mapping

from etude.core.text import clock

QUIET_SECONDS = 15
"""The longest that a stage advances without a line."""


class Progress:
    """Subclass it and pass an instance as `progress=` to be told what a command is doing. This base
    class ignores everything."""

    def note(self, text: str) -> None:
        """A choice that was made for the user."""

    def warn(self, text: str) -> None:
        """Something that the user should act on."""

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        """A new stage starts, of `total` units where that is known."""

    def expect(self, total: int) -> None:
        """The stage's total as it looks now. Under a time budget it changes."""

    def advance(self, status: str = "") -> None:
        """One more unit of the stage is done."""


class LineProgress(Progress):
    """Plain lines on stderr, for Python callers and for logs."""

    def __init__(self) -> None:
        self._total: int | None = None
        self._label = ""
        self._done = self._first = 0
        self._started = self._shown = 0.0

    def write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        self.write(text)

    def warn(self, text: str) -> None:
        self.write(f"Warning: {text}")

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        self._label, self._total, self._done, self._first = label, total, done, done
        self._started = self._shown = time.monotonic()
        self.write(f"{label} …")

    def expect(self, total: int) -> None:
        self._total = total

    def advance(self, status: str = "") -> None:
        self._done += 1
        now = time.monotonic()
        if self._total and (status or now - self._shown > QUIET_SECONDS):
            pace = (now - self._started) / (self._done - self._first)
            left = f"{clock(pace * (self._total - self._done))} left"
            self.write(f"  {self._done}/{self._total}: {', '.join(filter(None, [status, left]))}")
            self._shown = now


def as_progress(progress: bool | Progress) -> Progress:
    if isinstance(progress, Progress):
        return progress
    return LineProgress() if progress else Progress()


class Tracker:
    """Takes a run's metrics as they come. This one drops them."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...
