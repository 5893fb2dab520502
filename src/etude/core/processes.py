"""Other processes: knowing one again, and ending it with whatever it has started."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

SAME_START = 2.0
"""Seconds. A process's start is told from the clock, which may have been set since."""


@dataclass(frozen=True)
class Process:
    """Known by its start too, since a number is used again."""

    pid: int
    created: float

    @classmethod
    def of(cls, pid: int) -> Self:
        import psutil  # A checker's process imports this module, and must start fast.

        return cls(pid, psutil.Process(pid).create_time())

    @property
    def is_alive(self) -> bool:
        import psutil

        try:
            found = psutil.Process(self.pid)
            is_same = abs(found.create_time() - self.created) < SAME_START
            return bool(is_same and found.status() != psutil.STATUS_ZOMBIE)
        except (psutil.Error, ValueError, OverflowError):
            return False

    def has_open(self, folder: Path) -> bool:
        """Whether it has a file of that folder open."""
        import psutil

        try:
            files = psutil.Process(self.pid).open_files()
        except psutil.Error:
            return False
        return any(Path(file.path).parent == folder for file in files)

    def send(self, number: int) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def kill_group(pid: int) -> None:
    """For a process that was started with `start_new_session`."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            os.killpg(pid, signal.SIGKILL)


def exit_with_group() -> NoReturn:
    """For such a process to call once its parent is gone, since nobody else will end its group."""
    try:
        kill_group(os.getpid())
    finally:
        os._exit(0)
