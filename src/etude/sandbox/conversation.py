"""Programs that stay alive in the sandbox, and answer a line with a line."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

import psutil

from etude.core.waiting import uninterrupted
from etude.sandbox.bubblewrap import Files
from etude.sandbox.family import Family
from etude.sandbox.limits import MB
from etude.sandbox.running import WATCH_SECONDS, Sandbox

ALIVE_AT_ONCE, MOST_QUESTIONS = 128, 100
IDLE = 16 * MB
SHARE_OF_MEMORY = 1 / 4
"""Of the machine's, for all the living programs together."""


class Ended(Exception):
    """The program was stopped at a limit, or stopped by itself. The message says which."""


class TimedOut(Ended):
    pass


class Kernels:
    """The limit of time holds for each question. Between questions a program is paused."""

    def __init__(self, sandbox: Sandbox, *, pauses: bool = True) -> None:
        """Pausing takes milliseconds. A program that runs none of a model's own code needs none."""
        self.sandbox, self.pauses = sandbox, pauses
        self.resident: dict[Kernel, int] = {}
        self.memory = max(sandbox.limits.memory, SHARE_OF_MEMORY * psutil.virtual_memory().total)
        self.places = max(1, min(ALIVE_AT_ONCE, int(self.memory // (4 * IDLE))))
        self._alive = asyncio.Semaphore(self.places)

    @asynccontextmanager
    async def open(self, program: Sequence[str], files: Files) -> AsyncIterator["Kernel"]:
        async with self._alive:
            kernel = Kernel(self, program, files)
            try:
                yield kernel
            finally:
                await uninterrupted(kernel.stop())


class Kernel:
    """It starts at the first question, and again after it has ended."""

    def __init__(self, pool: Kernels, program: Sequence[str], files: Files) -> None:
        self._pool, self._program, self._files = pool, program, files
        self._process: asyncio.subprocess.Process | None = None
        self._stack = ExitStack()

    async def ask(self, line: str) -> bytes:
        """Raises `OSError` if the sandbox itself fails."""
        async with self._pool.sandbox.slots:
            if self._process is None:
                await uninterrupted(self._start())
            assert self._process and self._process.stdin
            family = Family(self._process)
            if self._pool.pauses:
                family.pause(False)
            self._process.stdin.write(line.encode() + b"\n")
            try:
                answer = await self._answer(self._process, family)
                if self._pool.pauses:
                    family.pause(True)
                    self._weigh(family)
            except BaseException:
                await uninterrupted(self.stop())
                raise
            return answer

    async def _start(self) -> None:
        sandbox, pipe = self._pool.sandbox, asyncio.subprocess.PIPE
        self._status = self._stack.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        command, options = sandbox.launch(
            self._program, self._files, self._status, self._stack, MOST_QUESTIONS
        )
        self._process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,
            limit=sandbox.limits.output,
            start_new_session=True,
            **options,
        )

    async def _answer(self, process: asyncio.subprocess.Process, family: Family) -> bytes:
        assert process.stdout
        sandbox, loop = self._pool.sandbox, asyncio.get_running_loop()
        reading = asyncio.ensure_future(process.stdout.readline())
        deadline = loop.time() + sandbox.limits.seconds
        try:
            while (await asyncio.wait([reading], timeout=WATCH_SECONDS))[1]:
                if loop.time() > deadline:
                    raise TimedOut(f"it went over its limit of {sandbox.limits.seconds:g} seconds")
                self._weigh(family)
            if answer := reading.result():
                return answer
        except ValueError:
            raise Ended("it went over its limit of output") from None
        finally:
            reading.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 1)
            if sandbox.isolated and b"exit-code" not in os.pread(self._status, 4096, 0):
                raise OSError("it did not start")
        raise Ended("the interpreter ended")

    def _weigh(self, family: Family) -> None:
        pool = self._pool
        own = pool.resident[self] = family.resident()
        if own > pool.sandbox.limits.memory:
            raise Ended("it went over its limit of memory")
        if sum(pool.resident.values()) > pool.memory and own > pool.memory / pool.places:
            raise OSError("all the attempts' interpreters together take too much memory")

    async def stop(self) -> None:
        process, self._process = self._process, None
        self._pool.resident.pop(self, None)
        if process is not None:
            assert process.stdin and process.stdout
            Family(process).kill()
            process.stdin.close()
            with suppress(TimeoutError, RuntimeError):
                async with asyncio.timeout(2):
                    await asyncio.sleep(0)  # For a read that was just cancelled to leave.
                    await process.stdout.read()
                    await process.wait()
        self._stack.close()
