"""Runs async work from ordinary code, also where an event loop is running, as in a notebook."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from etude.core.errors import Interrupted, OutOfTime
from etude.core.progress import Progress
from etude.core.text import duration

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T], progress: Progress) -> T:
    """Ctrl-C cancels `work` and waits while it saves. A second Ctrl-C does not wait."""
    outcome: Future[T] = Future()
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def main() -> T:
        return await task

    def serve() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                result = runner.run(main())
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    thread = threading.Thread(target=serve, name="etude-loop", daemon=True)

    def join() -> None:
        while wait([outcome], timeout=0.2).not_done:  # Without a timeout, Windows ignores Ctrl-C.
            pass
        thread.join()  # If Python exits while it is still freeing a tensor, the process aborts.

    try:
        thread.start()
        join()
    except KeyboardInterrupt:
        progress.note("Stopping. Press Ctrl-C again to stop at once, without saving.")
        with suppress(RuntimeError):  # The loop may just have closed.
            loop.call_soon_threadsafe(task.cancel)
        join()
        if isinstance(outcome.exception(), Stopped):
            raise Interrupted(str(outcome.exception())) from None
        if isinstance(outcome.exception(), asyncio.CancelledError):
            raise Interrupted("Stopped.") from None
    return outcome.result()


async def within(seconds: float | None, work: Coroutine[Any, Any, T]) -> T:
    """Stops `work` as Ctrl-C would, if it takes longer."""
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            return await work
    except (TimeoutError, Stopped):
        if seconds is None or not deadline.expired():
            raise
        raise OutOfTime(f"It was stopped after {duration(seconds)}, far past its time.") from None


class Stopped(Exception):
    """Work that was cancelled raises this to say what it saved."""
