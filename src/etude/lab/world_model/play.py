"""A page on loopback. It asks for one frame at a time, so no queue of frames can grow."""

import secrets
import socket
import threading
from typing import Annotated

import torch
import uvicorn
from fastapi import Body, FastAPI, HTTPException
from fastapi.responses import HTMLResponse
from PIL import Image as Pillow

from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.progress import Progress
from etude.lab.world_model.network import Stream, World
from etude.reporting.templates import environment


def create_app(world: World, secret: str) -> FastAPI:
    """Every path begins with `secret`, which other pages and other users do not know."""
    app, lock = FastAPI(openapi_url=None), threading.Lock()
    names, events = world.settings["keys"], ["", *world.settings["events"]]

    def controls(keys: list[str], event: str) -> torch.Tensor:
        held = [*(name in keys for name in names), *(name == event for name in events)]
        return torch.tensor([held]).to(world.first_frame)

    def url(frame: torch.Tensor) -> str:
        pixels = ((frame.clamp(-1, 1) + 1) * 127.5).byte().permute(1, 2, 0).cpu().numpy()
        return Image.from_pixels(Pillow.fromarray(pixels)).url()

    def restart() -> None:
        app.state.stream = Stream(world, world.first_frame[None], controls([], ""))

    restart()

    @app.get(f"/{secret}/", response_class=HTMLResponse)
    def page() -> str:
        with lock:
            restart()
        template = environment("etude.lab").get_template("play.html")
        return template.render(keys=names, events=events, frame=url(world.first_frame))

    @app.post(f"/{secret}/frame")
    def frame(keys: Annotated[list[str], Body()], event: Annotated[str, Body()]) -> str:
        if event not in events or not set(keys) <= set(names):
            raise HTTPException(422, "The model knows no such key or event.")
        with lock, torch.no_grad():
            return url(app.state.stream.step(controls(keys, event))[0])

    return app


def serve(world: World, port: int, progress: Progress) -> None:
    secret = secrets.token_urlsafe(16)
    try:
        listening = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from None
    with listening:
        address = f"http://127.0.0.1:{listening.getsockname()[1]}/{secret}/"
        progress.note(f"Play at {address} until you press Ctrl-C.")
        config = uvicorn.Config(create_app(world, secret), log_level="warning")
        uvicorn.Server(config).run([listening])
