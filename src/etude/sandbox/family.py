"""A started program, with every process that descends from it."""

import asyncio
import os
import signal
from contextlib import suppress

import psutil


class Family:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    def resident(self) -> int:
        total = 0
        for member in self._members():
            with suppress(psutil.Error):
                total += member.memory_info().rss
        return total

    def pause(self, paused: bool) -> None:
        for member in self._members():
            with suppress(psutil.Error):
                member.suspend() if paused else member.resume()

    def kill(self) -> None:
        """The kernel ends all of a sandbox with its first process. The rest is for no sandbox."""
        for member in self._members():
            with suppress(psutil.Error):
                member.kill()
        with suppress(ProcessLookupError, PermissionError, AttributeError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _members(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process.returncode is None:
                root = psutil.Process(self._process.pid)
                return [root, *root.children(recursive=True)]
        return []
