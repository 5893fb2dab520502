"""How long work tells its caller what is happening."""

import sys
import time
from collections.abc import Mapping


class Progress:
    """Subclass it and pass an instance as `progress=` to be told what a command is doing. This base
    class ignores everything."""

    def note(self, text: str) -> None:
        """A choice that was made for the user."""

    def warn(self, text: str) -> None:
        """Something that the user should act on."""

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        """A new stage starts, of `total` units where that is known."""

    def advance(self, status: str = "") -> None:
        """One more unit of the stage is done."""


class LineProgress(Progress):
    """Plain lines on stderr, for Python callers and for logs."""

    def __init__(self) -> None:
        self._total: int | None = None
        self._label = ""
        self._done = self._first = 0
        self._started = 0.0

    def write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        self.write(text)

    def warn(self, text: str) -> None:
        self.write(f"Warning: {text}")

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        self._label, self._total, self._done, self._first = label, total, done, done
        self._started = time.monotonic()
        self.write(f"{label} …")

    def advance(self, status: str = "") -> None:
        self._done += 1
        if status and self._total:
            pace = (time.monotonic() - self._started) / (self._done - self._first)
            minutes, seconds = divmod(round(pace * (self._total - self._done)), 60)
            self.write(f"  {self._done}/{self._total}: {status}, {minutes}:{seconds:02d} left")


def as_progress(progress: bool | Progress) -> Progress:
    if isinstance(progress, Progress):
        return progress
    return LineProgress() if progress else Progress()


class Tracker:
    """Takes a run's metrics as they come. This one drops them."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...
