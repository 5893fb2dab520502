"""`progress.json`: which process is writing a run, and how far it has come.

The file goes when the work ends or is stopped. So one that outlives its process tells of a failure.
"""

import json
import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from etude.core.errors import InputError
from etude.core.files import PARTIAL
from etude.core.processes import Process
from etude.core.progress import Progress
from etude.store.record import Stored
from etude.store.run import FORMAT, RunFolder

FILE = "progress.json"
WRITE_SECONDS = 1.0
VANISHED = "Its process ended without a word. It was killed, or the machine went down."


class Activity(Stored):
    host: str
    pid: int
    created: float
    """When the process began, since its number may be used again."""
    handles_term: bool
    """Whether it saves and stops on SIGTERM, as the command does. Otherwise it needs Ctrl-C, which
    a shell's background job ignores."""
    stage: str = ""
    done: int = 0
    total: int | None = None
    status: str = ""
    stage_ends: float | None = None
    budget_ends: float | None = None
    """Both in seconds since 1970."""
    error: str | None = None

    @classmethod
    def of(cls, folder: RunFolder) -> Self | None:
        """None also if it cannot be read, since the run is whole without it."""
        try:
            return cls.parse(folder.read_file(FILE), folder.path / FILE)
        except InputError:
            return None

    @property
    def process(self) -> Process | None:
        """If it is still at work, on this machine."""
        if self.error is not None or self.host != socket.gethostname():
            return None
        process = Process(self.pid, self.created)
        return process if process.is_alive else None


@dataclass
class ActivityWriter:
    """A write that fails is passed over: the run matters more than the news of it."""

    folder: RunFolder
    activity: Activity
    is_over: bool = False
    """Then the run is no longer this process's to write to."""

    @classmethod
    def for_this_process(cls, folder: RunFolder) -> Self:
        own = Process.of(os.getpid())
        activity = Activity(
            host=socket.gethostname(),
            pid=own.pid,
            created=own.created,
            handles_term=signal.getsignal(signal.SIGTERM) is signal.default_int_handler,
        )
        return cls(folder, activity)

    def write(self, **changes: object) -> None:
        if self.is_over:
            return
        self.activity = self.activity.updated(**changes)
        self.is_over = self.activity.error is not None
        partial = self.folder.path / f".{FILE}{PARTIAL}"
        with suppress(OSError):  # Not flushed, which would cost a step more than the rest.
            partial.unlink(missing_ok=True)
            partial.write_text(json.dumps({"format": FORMAT, **self.activity.to_dict()}), "utf-8")
            partial.replace(self.folder.path / FILE)

    def remove(self) -> None:
        self.is_over = True
        for name in (FILE, f".{FILE}{PARTIAL}"):
            with suppress(OSError):
                (self.folder.path / name).unlink()


class RecordedProgress(Progress):
    """Passes everything on, and writes it down once it has a `writer`."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self.writer: ActivityWriter | None = None
        self._stage, self._status = "", ""
        self._total: int | None = None
        self._done = self._first = 0
        self._began = self._written = 0.0

    def note(self, text: str) -> None:
        self._shown.note(text)

    def warn(self, text: str) -> None:
        self._shown.warn(text)

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        self._stage, self._total, self._status = label, total, ""
        self._done = self._first = done
        self._began = time.monotonic()
        self._write()
        self._shown.begin(label, total, done)

    def expect(self, total: int) -> None:
        self._total = total
        self._shown.expect(total)

    def advance(self, status: str = "") -> None:
        self._done, self._status = self._done + 1, status
        if time.monotonic() - self._written >= WRITE_SECONDS:
            self._write()
        self._shown.advance(status)

    def _write(self) -> None:
        if self.writer is None:
            return
        self._written, ends = time.monotonic(), None
        if self._total and self._done > self._first:
            pace = (self._written - self._began) / (self._done - self._first)
            ends = time.time() + pace * (self._total - self._done)
        self.writer.write(
            stage=self._stage,
            done=self._done,
            total=self._total,
            status=self._status,
            stage_ends=ends,
        )
