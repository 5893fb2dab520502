"""Runs work concurrently, so that a stop or an error loses no reply that is being paid for."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import takewhile
from typing import TypeVar

from etude.core.errors import EtudeError
from etude.core.waiting import each, uninterrupted

T = TypeVar("T")


class Dispatcher:
    """After an `EtudeError` it starts no more items, lets those in flight end, and raises it.

    Attributes:
        is_stopping: Whether it was cancelled. Work in flight should then send no new requests.
    """

    def __init__(self) -> None:
        self.is_stopping = False
        self._error: EtudeError | None = None

    async def run(
        self,
        items: Iterable[T],
        work: Callable[[T], Awaitable[None]],
        *,
        concurrency: int,
        paid: bool,
    ) -> None:
        """With `paid`, a cancellation also waits for the items in flight."""

        async def guarded(item: T) -> None:
            try:
                await work(item)
            except EtudeError as error:
                self._error = self._error or error

        until_stop = takewhile(lambda _: self._error is None and not self.is_stopping, items)
        working = asyncio.create_task(each(until_stop, guarded, concurrency))
        try:
            await (asyncio.shield(working) if paid else working)
        except asyncio.CancelledError:
            self.is_stopping = True
            await uninterrupted(asyncio.wait([working]))
            raise
        if self._error is not None:
            raise self._error
