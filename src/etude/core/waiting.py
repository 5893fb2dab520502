"""Small patterns over asyncio."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Runs all at once. The first error cancels the rest and is raised as it is."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Lets `work` end before a cancellation takes effect."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):  # It may be cancelled more than once.
                await asyncio.wait([task])
        task.result()
        raise


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Does `work` on every item, in order, with at most `concurrency` in flight."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await together(worker() for _ in range(concurrency))


async def mapped(
    items: Sequence[T],
    work: Callable[[T], Awaitable[U]],
    concurrency: int,
    done: Callable[[], object] = lambda: None,
) -> list[U]:
    """As `each`, with the results in order."""
    results: dict[int, U] = {}

    async def one(place: int) -> None:
        results[place] = await work(items[place])
        done()

    await each(range(len(items)), one, concurrency)
    return [results[place] for place in range(len(items))]
