"""Puts the app together, and serves it."""

import asyncio
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException

from etude.core.errors import EtudeError, InputError
from etude.core.progress import Progress
from etude.core.text import describe
from etude.reporting.templates import asset
from etude.server.hosting import hosting, listen, url_of
from etude.server.wire import ApiError
from etude.tasks.images import ROOT_VARIABLE
from etude.webapp.context import AppContext
from etude.webapp.guards import Guarded
from etude.webapp.pages import attempts, jobs, new_run, review, run, runs, search, try_it
from etude.webapp.queue import Queue
from etude.webapp.trying import TrialServers
from etude.webapp.workspace import Workspace

TICK_SECONDS = 1
TYPES = {".css": "text/css", ".js": "text/javascript"}
SHARED_ASSETS = ("style.css", "attempts.js")


def create_app(context: AppContext, token: str) -> Guarded:
    app = FastAPI(openapi_url=None)
    app.state.context = context
    for screen in (runs, run, attempts, new_run, try_it, review, jobs, search):
        app.include_router(screen.router)

    own = (Path(__file__).parent / "assets").iterdir()
    assets = {path.name: path.read_text("utf-8") for path in own if path.suffix in TYPES}
    assets |= {name: asset(name) for name in SHARED_ASSETS}

    @app.get("/assets/{name}")
    async def static(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], media_type=TYPES[Path(name).suffix])

    async def refuse(request: Request, error: Exception) -> Response:
        status, message = _explained(error)
        if "text/html" in request.headers.get("accept", ""):
            return context.page("error.html", status, message=message)
        text = context.workspace.shown(message).encode(errors="replace")
        return PlainTextResponse(text, status)

    for kind in (EtudeError, ApiError, HTTPException, RequestValidationError, OSError, Exception):
        app.add_exception_handler(kind, refuse)
    return Guarded(app, token)


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return 400, f"{first['loc'][-1]}: {first['msg'].removeprefix('Value error, ')}."
    if isinstance(error, HTTPException):
        return error.status_code, "There is no such page."
    if isinstance(error, ApiError):
        return error.status, str(error)
    if isinstance(error, EtudeError | OSError):
        return 400 if isinstance(error, InputError) else 500, str(error)
    return 500, f"The app failed at this. {describe(error)}"


async def serve(folder: str | PathLike[str], port: int, progress: Progress) -> None:
    """Until it is cancelled."""
    if not 0 <= port <= 65535:
        raise InputError("--port must be from 0 to 65535.")
    workspace, servers = Workspace(folder), TrialServers()
    queue = Queue(workspace.root, before_run=servers.close_unused)
    token = secrets.token_urlsafe(24)
    context = AppContext(workspace, queue, servers)
    app = create_app(context, token)
    with _images_within(workspace.root), queue.opened(), listen("127.0.0.1", port) as bound:
        with suppress(InputError):  # The page will say it.
            await asyncio.to_thread(runs.runs_page, context)  # So that it is quick at once.
        try:
            async with hosting(app, bound):
                progress.note(f"The app for {workspace.root}. Ctrl-C closes it, and runs go on.")
                print(f"{url_of(bound)}/{token}/", flush=True)
                while True:
                    await asyncio.to_thread(_tick, queue, servers)
                    await asyncio.sleep(TICK_SECONDS)
        finally:
            servers.close()


@contextmanager
def _images_within(root: Path) -> Iterator[None]:
    """A sheet can name any path. The commands that the app starts inherit the limit."""
    earlier, os.environ[ROOT_VARIABLE] = os.environ.get(ROOT_VARIABLE), str(root)
    try:
        yield
    finally:
        if earlier is None:
            del os.environ[ROOT_VARIABLE]
        else:
            os.environ[ROOT_VARIABLE] = earlier


def _tick(queue: Queue, servers: TrialServers) -> None:
    try:
        queue.advance()
        servers.close_if_idle()
    except (EtudeError, OSError) as error:
        logging.getLogger("etude").error("%s", error)
