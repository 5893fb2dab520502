"""Under torchrun, the first process does a command's work, and the others help it until it ends."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from etude.api.running import run
from etude.core.errors import EtudeError
from etude.core.launch import launch
from etude.core.progress import Progress

if TYPE_CHECKING:
    from etude.training.crew.link import Link

T = TypeVar("T")
links: list["Link"] = []
"""Holds the first process's link while it leads."""


def together(work: Callable[[], T]) -> T:
    """Every process gets the result."""
    if launch().processes == 1 or links:
        return work()
    from etude.engine.worker import compute
    from etude.training.crew.link import Link
    from etude.training.crew.member import STOP, obey

    link = run(compute(Link, launch()), Progress())
    if link.launch.rank:
        found: T = _help(lambda: run(obey(link), Progress()))
        return found
    outcome: T | EtudeError = EtudeError("The first process has stopped.")
    links.append(link)
    try:
        outcome = result = work()
        return result
    finally:
        links.clear()
        with suppress(EtudeError):
            run(compute(link.send, [(STOP, (outcome,))] * (link.launch.processes - 1)), Progress())


def _help(obeying: Callable[[], T | EtudeError]) -> T:
    """A helper outlasts Ctrl-C, since the first process may need it to save."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {stop: signal.signal(stop, signal.SIG_IGN) for stop in stops}
    try:
        if isinstance(outcome := obeying(), EtudeError):
            raise outcome
        return outcome
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
