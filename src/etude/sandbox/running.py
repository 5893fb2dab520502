"""Starts a program, watches it, and leaves nothing of it behind."""

import asyncio
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.launch import launch
from etude.core.waiting import uninterrupted
from etude.sandbox import bubblewrap
from etude.sandbox.bubblewrap import Files
from etude.sandbox.family import Family
from etude.sandbox.limits import Limits, Ran

WATCH_SECONDS = 0.05
WAY_OUT = "--no-sandbox runs the model's code with your own rights, files and network instead."


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return found or 1


class Sandbox:
    """Runs as many programs at once as there are cores, so that none is late for waiting."""

    def __init__(self, limits: Limits, *, isolated: bool = True) -> None:
        self.limits, self.isolated = limits, isolated
        self.slots = asyncio.Semaphore(max(1, cores() // launch().neighbours))

    def under(self, **changes: Any) -> "Sandbox":
        """With other limits, and the same slots."""
        other = copy(self)
        other.limits = replace(self.limits, **changes)
        return other

    @property
    def python(self) -> str:
        """The system's, since a virtual environment lies among the user's files."""
        return "python3" if self.isolated else sys.executable

    async def require(self, program: str) -> None:
        """Raises, with what to do about it, unless `program` can be run. It takes no slot,
        since its caller may hold the last one."""
        if self.isolated and (missing := bubblewrap.missing_program()):
            package = "bubblewrap" if missing == "bwrap" else "util-linux"
            raise InputError(
                f"Running a model's code needs {package}, on Linux. Install it, as with "
                f"sudo apt install {package}. {WAY_OUT}"
            )
        try:
            await self._run(["true" if self.isolated else self.python, "--version"], "", None)
        except OSError as error:
            raise InputError(
                f"The sandbox cannot start: {error}. It needs bubblewrap 0.8 or later, and user "
                f"namespaces, which a container may forbid. {WAY_OUT}"
            ) from None
        found = shutil.which(program, path=bubblewrap.PATH if self.isolated else None)
        if found is None or (self.isolated and not Path(found).resolve().is_relative_to("/usr")):
            where = " under /usr, which is all that the sandbox sees" if self.isolated else ""
            raise InputError(f"There is no program {program}{where}. Install it.")

    async def run(self, program: Sequence[str], stdin: str = "", files: Files | None = None) -> Ran:
        """In a new folder that holds `files`. Raises `OSError` if the sandbox itself fails."""
        async with self.slots:
            return await self._run(program, stdin, files)

    async def _run(self, program: Sequence[str], stdin: str, files: Files | None) -> Ran:
        with ExitStack() as stack:
            source, status = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            source.write(stdin.encode(errors="replace"))
            source.seek(0)
            command, options = self.launch(program, files or {}, status.fileno(), stack)
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=source,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
                **options,
            )
            ran = await _Watch(process, self.limits).until_done()
            if (
                self.isolated
                and not ran.exceeded
                and b"exit-code" not in os.pread(status.fileno(), 4096, 0)
            ):
                raise OSError(ran.last_error or ran.trouble)
            return ran

    def launch(
        self, program: Sequence[str], files: Files, status: int, stack: ExitStack, runs: int = 1
    ) -> tuple[Sequence[str], dict[str, Any]]:
        if self.isolated:
            command, descriptors = bubblewrap.isolate(program, files, self.limits, status, stack)
            # bwrap's own process is visible inside, so it gets no environment either.
            return command, {"pass_fds": descriptors, "env": {}, "cwd": "/"}
        environment = bubblewrap.ENVIRONMENT | {"PATH": os.environ.get("PATH", os.defpath)}
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(
                content.read_bytes() if isinstance(content, Path) else content
            )
        if limiter := shutil.which("prlimit"):  # In case etude is killed, and cannot end it.
            program = [
                limiter,
                f"--cpu={runs * math.ceil(self.limits.seconds) + 1}",
                "--",
                *program,
            ]
        return program, {"env": environment, "cwd": folder}


class _Watch:
    def __init__(self, process: asyncio.subprocess.Process, limits: Limits) -> None:
        self._process, self._limits = process, limits
        self._exceeded: str | None = None

    async def until_done(self) -> Ran:
        process, outputs = self._process, (bytearray(), bytearray())
        assert process.stdout and process.stderr
        pairs = zip((process.stdout, process.stderr), outputs, strict=True)
        ending = asyncio.gather(process.wait(), *(self._read(*pair) for pair in pairs))
        deadline = asyncio.get_running_loop().time() + self._limits.seconds
        try:
            while (await asyncio.wait([ending], timeout=WATCH_SECONDS))[1] and not self._exceeded:
                if process.returncode is not None:
                    break  # Only children that it left behind hold its pipes open.
                if asyncio.get_running_loop().time() > deadline:
                    self._exceeded = "time"
                elif Family(process).resident() > self._limits.memory:
                    self._exceeded = "memory"
        finally:
            await uninterrupted(self._end(ending))
        stdout, stderr = (output.decode(errors="replace") for output in outputs)
        return Ran(process.returncode or 0, stdout, stderr, self._exceeded)

    async def _read(self, stream: asyncio.StreamReader, into: bytearray) -> None:
        while block := await stream.read(2**16):
            into += block[: self._limits.output + 1 - len(into)]
            if len(into) > self._limits.output:
                self._exceeded = self._exceeded or "output"

    async def _end(self, ending: asyncio.Future[Any]) -> None:
        Family(self._process).kill()
        with suppress(TimeoutError):
            await asyncio.wait_for(ending, 2)
