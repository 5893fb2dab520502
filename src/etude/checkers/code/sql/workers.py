"""Runs queries in sandboxed processes that stay alive, since a start costs a hundred queries."""

import asyncio
import json
from collections import OrderedDict
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from etude.checkers.code.sql import harness
from etude.checkers.code.sql.database import MAX_DATABASE, DatabaseFile
from etude.checkers.code.sql.rows import Rows, as_rows
from etude.sandbox.conversation import Ended, Kernel, Kernels, TimedOut
from etude.sandbox.limits import MB
from etude.sandbox.running import Sandbox, cores

Database = DatabaseFile | str
"""A file, or a script that makes one."""

MAX_RESULT, MAX_CACHED = 64 * MB, 64 * MB
MAX_IDLE, MAX_IDLE_BYTES = 16, 4 * MAX_DATABASE
"""Workers that wait, and the copies of databases that they hold."""


@dataclass(frozen=True)
class Request:
    """
    Attributes:
        most_rows: The query is stopped once it has given so many.
        least_steps: Steps that it may take even on a small database. None sets no limit.
        variant: The seed of a changed copy of the database, or 0 for the database itself.
    """

    database: Database
    query: str
    most_rows: int
    least_steps: int | None = 0
    variant: int = 0


@dataclass(frozen=True)
class Result:
    rows: Rows = ()
    steps: int = 0
    reads_table: bool = False
    trouble: str = ""
    """Why there are no rows, in words."""


class Workers:
    """A worker serves one file, or all scripts. The latest results are kept, and not run again."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._kernels = Kernels(sandbox.under(output=MAX_RESULT), pauses=False)
        self._busy = asyncio.Semaphore(min(cores(), MAX_IDLE))
        self._idle: list[tuple[DatabaseFile | None, Kernel]] = []
        self._cache: OrderedDict[Request, bytes] = OrderedDict()
        self._cached_bytes = 0

    async def run(self, request: Request) -> Result:
        """Raises `OSError` if the sandbox itself fails."""
        async with self._busy:
            if (line := self._cache.get(request)) is None:
                try:
                    line = await self._ask(request)
                except Ended as ended:
                    return Result(trouble=str(ended))
                self._keep(request, line)
        answer = json.loads(line)
        return Result(**answer | {"rows": as_rows(answer.get("rows", ()))})

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop()[1].stop()

    async def _ask(self, request: Request) -> bytes:
        file = request.database if isinstance(request.database, DatabaseFile) else None
        sent = {name: value for name, value in vars(request).items() if name != "database"}
        sent["script"] = "" if file else request.database
        sent["seconds"] = self._kernels.sandbox.limits.seconds
        kernel = self._take(file)
        try:
            return await kernel.ask(json.dumps(sent))
        except TimedOut:
            raise
        except (Ended, OSError):  # It may have died of something else, so a new one is asked.
            return await kernel.ask(json.dumps(sent))
        finally:
            self._idle.append((file, kernel))
            while self._are_too_many_idle():
                await self._idle.pop(0)[1].stop()

    def _take(self, file: DatabaseFile | None) -> Kernel:
        for place in reversed(range(len(self._idle))):
            if self._idle[place][0] == file:
                return self._idle.pop(place)[1]
        inside: dict[str, bytes | Path] = {
            "harness.py": (files(__package__) / "harness.py").read_bytes()
        }
        if file is not None:
            inside.update(zip([harness.FILE, f"{harness.FILE}-wal"], file.paths, strict=False))
        return Kernel(self._kernels, [self._kernels.sandbox.python, "harness.py"], inside)

    def _are_too_many_idle(self) -> bool:
        held = sum(file.size for file, _ in self._idle if file)
        return len(self._idle) > MAX_IDLE or held > MAX_IDLE_BYTES

    def _keep(self, request: Request, line: bytes) -> None:
        if request not in self._cache:
            self._cache[request] = line
            self._cached_bytes += len(request.query) + len(line)
        while self._cached_bytes > MAX_CACHED:
            oldest, dropped = self._cache.popitem(last=False)
            self._cached_bytes -= len(oldest.query) + len(dropped)
