"""Serves a message board for the user's own agents."""

import asyncio
from collections.abc import Callable, Sequence

from etude.core.errors import InputError
from etude.server.board import serving_board
from etude.tools.board import Board


async def execute(
    agents: Sequence[str], port: int, on_ready: Callable[[dict[str, str]], object]
) -> None:
    """Until it is cancelled."""
    if not 0 <= port <= 65535:
        raise InputError("--port must be from 0 to 65535.")
    given = [agents] if isinstance(agents, str) else agents
    names = [name.strip() for each in given for name in each.split(",") if name.strip()]
    async with serving_board(Board(names), port) as urls:
        on_ready(urls)
        await asyncio.Event().wait()
