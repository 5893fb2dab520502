"""Under torchrun, the first process does a command's work, and the others serve its calls."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from etude.core.blocking import run
from etude.core.errors import EtudeError, InputError
from etude.core.launch import launch
from etude.core.progress import Progress

if TYPE_CHECKING:
    from etude.training.distributed.link import Link

T = TypeVar("T")
_links: list["Link"] = []


def link_to_workers() -> "Link | None":
    """The first process's link to the others, while it has work for them."""
    return _links[0] if _links else None


def is_restarted(folder: Path | None, file: str) -> bool:
    """Whether torchrun has restarted the job that began this folder, which then holds `file`."""
    if (link := link_to_workers()) is None or not link.launch.max_restarts:
        return False
    if folder is None:
        raise InputError("To go on after torchrun restarts it, the command needs an --out.")
    return link.began_earlier(folder.absolute() / file) and (folder / file).exists()


@cache
def _link() -> "Link":
    from etude.engine.worker import compute
    from etude.training.distributed.link import Link

    return run(compute(Link, launch()), Progress())


def on_first_process(work: Callable[[], T]) -> T:
    """Does `work` in the first process, with the others as its workers. All get the result."""
    if launch().processes == 1 or link_to_workers():
        return work()
    from etude.engine.worker import compute
    from etude.training.distributed.worker import STOP, serve_calls

    link = _link()
    if link.launch.rank:
        found: T = _outlasting_ctrl_c(lambda: run(serve_calls(link), Progress()))
        return found
    outcome: T | EtudeError = EtudeError("The first process has stopped.")
    _links.append(link)
    try:
        outcome = result = work()
        return result
    finally:
        _links.clear()
        stops = [(STOP, (outcome,))] * (link.launch.processes - 1)
        with suppress(EtudeError):
            run(compute(link.send, stops), Progress())


def _outlasting_ctrl_c(serving: Callable[[], T | EtudeError]) -> T:
    """A worker outlasts Ctrl-C, since the first process may need it to save."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {stop: signal.signal(stop, signal.SIG_IGN) for stop in stops}
    try:
        if isinstance(outcome := serving(), EtudeError):
            raise outcome
        return outcome
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
