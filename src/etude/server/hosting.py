"""Runs an app inside the present event loop."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from etude.core.credentials import SERVER_KEY
from etude.core.errors import InputError
from etude.core.waiting import uninterrupted

GRACE_SECONDS = 10
"""For the requests in flight, when the server stops."""


def listen(host: str, port: int, *, only_loopback: bool = True) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        if only_loopback and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"On {host}, anyone who can reach this machine could use the server. Set a key in "
                f"{SERVER_KEY}, or give --allow-no-key."
            )
        bound = socket.create_server(address, family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Try another --port."
        ) from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the caller's to handle."""
        yield


@asynccontextmanager
async def hosting(app: ASGIApp, bound: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([bound]))
    try:
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
        if serving.done():
            serving.result()
        yield
    finally:
        server.should_exit = True
        await uninterrupted(asyncio.wait([serving]))
