"""A message board over MCP. Each agent has a secret address, which is what makes it the sender."""

import functools
import inspect
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from starlette.applications import Starlette

from etude.core.extras import require
from etude.server.hosting import hosting, listen, url_of
from etude.tools.board import Board, Member

HOST = "127.0.0.1"


@asynccontextmanager
async def serving_board(board: Board, port: int = 0) -> AsyncIterator[dict[str, str]]:
    """Gives each agent's URL."""
    require("mcp", "mcp")
    async with AsyncExitStack() as stack:
        bound = stack.enter_context(listen(HOST, port))
        routes, urls = [], {}
        for name, member in board.members.items():
            path = f"/{secrets.token_hex(16)}/mcp"
            app = _app_of(member, path)
            await stack.enter_async_context(app.router.lifespan_context(app))
            routes += app.routes
            urls[name] = url_of(bound) + path
        await stack.enter_async_context(hosting(Starlette(routes=routes), bound))
        yield urls


def _app_of(member: Member, path: str) -> Starlette:
    from mcp.server import MCPServer

    server = MCPServer("etude board", log_level="CRITICAL")
    for tool in member.tools:
        server.add_tool(_on_event_loop(tool))
    return server.streamable_http_app(streamable_http_path=path, stateless_http=True, host=HOST)


def _on_event_loop(tool: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK would run a plain function on a thread, and hide the words of its errors."""
    from mcp.server.mcpserver.exceptions import ToolError

    @functools.wraps(tool)
    async def call(**arguments: Any) -> Any:
        try:
            result = tool(**arguments)
            return await result if inspect.isawaitable(result) else result
        except ValueError as error:
            raise ToolError(str(error)) from None

    return call
