"""Runs a user's blocking code beside the event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

ASYNC_CALLS = 16
_Job = tuple[Future[Any], Callable[[], Any]]


class Hung(Exception):
    """A call did not return in time."""


class Worker:
    """Plain functions run one at a time and on one thread, as they would in a script. A thread
    that hangs cannot be killed, so it is left behind. Async functions run several at once."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._jobs: SimpleQueue[_Job | None] | None = None
        self._turn, self._slots = asyncio.Lock(), asyncio.Semaphore(ASYNC_CALLS)

    async def run(self, function: Callable[[], Any], *, timed: bool = True) -> Any:
        future: Future[Any] = Future()
        timeout = self._timeout if timed else None
        async with self._turn:
            if self._jobs is None:
                self._jobs = SimpleQueue()
                threading.Thread(target=_serve, args=(self._jobs,), daemon=True).start()
            self._jobs.put((future, function))
            result = await self._within(timeout, asyncio.wrap_future(future))
        if not inspect.isawaitable(result):
            return result
        async with self._slots:
            return await self._within(timeout, result)

    async def _within(self, seconds: float | None, work: Any) -> Any:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await work
        except TimeoutError:
            if not limit.expired():
                raise
            if isinstance(work, asyncio.Future):
                self.close()
            raise Hung(f"it did not return within {seconds:g} s (--tool-timeout)") from None

    def close(self) -> None:
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    for future, function in iter(jobs.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except (SystemExit, StopIteration) as error:  # Neither can pass through asyncio.
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)
