"""A user's own checker: `function(reply, task)`, plain or async."""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Self

from etude.checkers import calling
from etude.checkers.base import Checker
from etude.checkers.process import CheckerProcess
from etude.core.attempt import Attempt, Verdict
from etude.core.errors import EtudeError
from etude.core.task import Task
from etude.core.worker import ASYNC_CALLS

CheckFunction = Callable[..., Any]
"""Takes the reply and the task, and `truncated` if it names that."""

HANGS_AT_FIRST, HANGS_LATER = 3, 20
"""So many time-outs in a row end the run: before any call has returned, and after."""


class UserChecker(Checker):
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._hangs_left = HANGS_AT_FIRST

    @abstractmethod
    async def _call(self, reply: str, task: Task, truncated: bool) -> Verdict: ...

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        verdict = await self._call(attempt.reply, task, attempt.truncated)
        hung = verdict == calling.timed_out(self._timeout)
        self._hangs_left = self._hangs_left - 1 if hung else HANGS_LATER
        if self._hangs_left <= 0:
            raise EtudeError(f"The checker hangs: call after call timed out; {verdict.reason}.")
        return verdict


class FileChecker(UserChecker):
    """`file.py:function`, in a process of its own."""

    def __init__(self, target: str, timeout: float) -> None:
        super().__init__(timeout)
        self._process = CheckerProcess(target, timeout)

    async def _call(self, reply: str, task: Task, truncated: bool) -> Verdict:
        return await self._process.call(reply, task, truncated)

    async def __aenter__(self) -> Self:
        await self._process.start()  # A broken file is reported before any other work.
        return self

    async def close(self) -> None:
        await self._process.close()


class FunctionChecker(UserChecker):
    """A function object. It runs in this process, so one that hangs is abandoned, not killed."""

    def __init__(self, function: CheckFunction, timeout: float) -> None:
        super().__init__(timeout)
        self._function = calling.with_truncated(function)
        self._is_async = calling.is_async(function)
        self._slots = asyncio.Semaphore(ASYNC_CALLS if self._is_async else 1)

    async def _call(self, reply: str, task: Task, truncated: bool) -> Verdict:
        future: Future[Verdict | Awaitable[Any]] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                future.set_result(calling.call(self._function, (reply, task, truncated)))

        async with self._slots:
            threading.Thread(target=run, daemon=True).start()
            try:
                result = await asyncio.wait_for(asyncio.wrap_future(future), self._timeout)
            except TimeoutError:
                return calling.timed_out(self._timeout)
            return await calling.finish(result, self._timeout)
