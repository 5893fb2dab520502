import asyncio

import pytest

from etude.core.dispatch import Dispatcher
from etude.core.errors import EtudeError


def test_after_an_error_items_in_flight_end_and_no_more_begin():
    ended = []

    async def work(item):
        await asyncio.sleep(0)
        if item == 0:
            raise EtudeError("The first failed.")
        await asyncio.sleep(0)
        ended.append(item)

    with pytest.raises(EtudeError, match="The first failed"):
        asyncio.run(Dispatcher().run(range(10), work, concurrency=3, paid=False))
    assert ended == [1, 2]


@pytest.mark.parametrize(("paid", "expected"), [(True, [0, 1]), (False, [])])
def test_a_stop_waits_only_for_what_is_paid_for(paid, expected):
    dispatcher, ended = Dispatcher(), []

    async def stop_midway():
        begun = asyncio.Event()

        async def work(item):
            begun.set()
            while not dispatcher.is_stopping:
                await asyncio.sleep(0)
            ended.append(item)

        running = asyncio.create_task(dispatcher.run(range(10), work, concurrency=2, paid=paid))
        await begun.wait()
        running.cancel()
        await running

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(stop_midway())
    assert sorted(ended) == expected
