"""A user's own checker: a function of a reply or of a group's replies, plain or async."""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from typing import Self

from etude.checkers import calling
from etude.checkers.base import Checker
from etude.checkers.calling import Judged
from etude.checkers.process import CheckerProcess
from etude.checkers.signatures import CheckFunction, UserFunction
from etude.core.attempt import Attempt, Case, Verdict
from etude.core.errors import EtudeError
from etude.core.step import trainer_state
from etude.core.task import Task
from etude.core.worker import ASYNC_CALLS

HANGS_AT_FIRST, HANGS_LATER = 3, 20
"""So many time-outs in a row end the run: before any call has returned, and after."""


class UserChecker(Checker):
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._hangs_left = HANGS_AT_FIRST

    @abstractmethod
    async def _call(self, cases: Sequence[Case], seconds: float) -> Judged: ...

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        return (await self._in_one_call([(task, attempt)]))[0]

    async def group(self, cases: Sequence[Case]) -> list[Verdict]:
        return await self._in_one_call(cases) if self.judges_groups else await super().group(cases)

    async def _in_one_call(self, cases: Sequence[Case]) -> list[Verdict]:
        seconds = self._timeout * len(cases)
        judged = await self._call(cases, seconds)
        timed_out = calling.timed_out(seconds)
        self._hangs_left = self._hangs_left - 1 if judged == timed_out else HANGS_LATER
        if self._hangs_left <= 0:
            raise EtudeError(f"The checker hangs: call after call timed out; {timed_out.reason}.")
        return judged if isinstance(judged, list) else [judged] * len(cases)


class FileChecker(UserChecker):
    """`file.py:function`, in a process of its own."""

    def __init__(self, target: str, timeout: float) -> None:
        super().__init__(timeout)
        self._process = CheckerProcess(target, timeout)
        self._judges_groups = False

    @property
    def judges_groups(self) -> bool:
        return self._judges_groups

    async def _call(self, cases: Sequence[Case], seconds: float) -> Judged:
        return await self._process.call_within(seconds, cases, trainer_state.get())

    async def __aenter__(self) -> Self:
        child = await self._process.start()  # A broken file is reported before any other work.
        self._judges_groups = child.judges_groups
        return self

    async def close(self) -> None:
        await self._process.close()


class FunctionChecker(UserChecker):
    """A function object. It runs in this process, so one that hangs is abandoned, not killed."""

    def __init__(self, function: CheckFunction, timeout: float) -> None:
        super().__init__(timeout)
        self._function = UserFunction(function)
        self._slots = asyncio.Semaphore(ASYNC_CALLS if self._function.is_async else 1)

    @property
    def judges_groups(self) -> bool:
        return self._function.judges_groups

    async def _call(self, cases: Sequence[Case], seconds: float) -> Judged:
        future: Future[Judged | Awaitable[Judged]] = Future()
        arguments = cases, trainer_state.get()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                future.set_result(calling.call(self._function, arguments))

        async with self._slots:
            threading.Thread(target=run, daemon=True).start()
            try:
                result = await asyncio.wait_for(asyncio.wrap_future(future), seconds)
            except TimeoutError:
                return calling.timed_out(seconds)
            return await calling.finish(result, seconds)
