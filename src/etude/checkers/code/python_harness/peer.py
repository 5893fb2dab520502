"""One end of the pipes. Either process may call the other, also while it is being called."""

from __future__ import annotations

import json
import sys
from _thread import RLock
from abc import ABC, abstractmethod
from contextlib import contextmanager

from .messages import MessageReader, MessageWriter, Nodes
from .proxies import SPECIAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any, NoReturn

    from .messages import Node

ASK, RETURN, RAISE = "ask", "return", "raise"
NESTING_FRAMES = 10_000
"""Enough for tuples that are nested 3,000 deep. Mutable containers need none."""


@contextmanager
def _room_for_nesting() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, NESTING_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _special(target: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    if name not in SPECIAL:
        raise AttributeError(name)
    return getattr(type(target), name)(target, *arguments)


def _copy(target: Any, depth: str) -> Any:
    import copy

    return copy.deepcopy(target) if depth == "deepcopy" else copy.copy(target)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, arguments, keywords: target(*arguments, **dict(keywords)),
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "special": _special,
    "copy": _copy,
}


class Peer(ABC):
    """
    Attributes:
        exported: This process's objects that the other may refer to. The place is the handle.
        theirs: The proxies for the other's objects, by handle.
        named: The library functions and classes that were sent by name.
        differences: For a proxy that is a difference from a value of the tests, its true value.
    """

    is_judge = False

    def __init__(self, reading: int, writing: int) -> None:
        self._input, self._output = open(reading, "rb"), open(writing, "wb")  # noqa: SIM115
        self.lock = RLock()
        self.nodes = Nodes(first_number=int(self.is_judge))
        self.exported: list[Any] = []
        self.handles: dict[int, int] = {}
        self.theirs: dict[int, Any] = {}
        self.their_handles: dict[int, int] = {}
        self.named: set[tuple[str, str]] = set()
        self.differences: dict[int, Any] = {}
        self._idle_loops: list[Any] = []

    def export(self, value: Any) -> int:
        if id(value) not in self.handles:
            self.handles[id(value)] = len(self.exported)
            self.exported.append(value)
        return self.handles[id(value)]

    def adopt(self, handle: Any, proxy: Any) -> Any:
        if handle in self.theirs:
            raise ValueError("the handle is taken")
        self.theirs[handle], self.their_handles[id(proxy)] = proxy, handle
        return proxy

    def ask(self, *request: Any) -> Any:
        """Has the other process carry out an operation, and answers its requests meanwhile."""
        with self.lock:
            held = self.send(ASK, request)
            kind, content, nodes = self.receive()
            while kind == ASK:
                self.respond(*self.attempt(content), nodes)
                kind, content, nodes = self.receive()
            self.nodes.release([*held, *nodes])
        if kind == RETURN:
            return content
        raise self.as_raised(content, request)

    def coroutine(self, handle: int) -> Any:
        """Stands for one of the other process's, which runs to its end when this is awaited."""
        remote = self.adopt(handle, object())

        async def result() -> Any:
            return self.ask("await", remote)

        return result()

    def wait_for(self, coroutine: Any) -> Any:
        """A loop that is running here is blocked in `ask`, so another one runs the coroutine."""
        import asyncio

        blocked = asyncio._get_running_loop()
        loop = self._idle_loops.pop() if self._idle_loops else asyncio.new_event_loop()
        asyncio._set_running_loop(None)
        try:
            return loop.run_until_complete(coroutine)
        finally:
            asyncio._set_running_loop(blocked)
            self._idle_loops.append(loop)

    def attempt(self, request: Any) -> tuple[str, Any]:
        try:
            return RETURN, self.perform(*request)
        except BaseException as error:
            return RAISE, error

    def respond(self, kind: str, content: Any, arguments: list[Node]) -> None:
        self.nodes.release([*self.send(kind, content, arguments), *arguments])

    def send(self, kind: str, content: Any, watched: Iterable[Node] = ()) -> list[Node]:
        try:
            writer = MessageWriter(self)
            whole = (kind, content, self.news())
            with _room_for_nesting():
                line = json.dumps(writer.message(whole, [*watched, *self.nodes.recent.values()]))
            self.nodes.note(writer.held)
            self._output.write(line.encode() + b"\n")
            self._output.flush()
        except BrokenPipeError:
            self.hang_up()
        except BaseException as error:
            self.fail(f"a value could not be passed on ({type(error).__name__})")
        return writer.held

    def receive(self) -> tuple[str, Any, list[Node]]:
        """Whatever goes wrong here ends the process, so that no `except` in a test can pass it."""
        try:
            if not (line := self._input.readline()):
                self.hang_up()
            reader = MessageReader(self)
            with _room_for_nesting():
                kind, content, news = reader.content(json.loads(line))
            self.nodes.note(reader.held)
            self.take_news(news)
        except BaseException as error:
            self.fail(f"it sent what cannot be read ({type(error).__name__})")
        return kind, content, reader.held

    @abstractmethod
    def perform(self, operation: str, *arguments: Any) -> Any: ...

    @abstractmethod
    def as_raised(self, error: Any, request: tuple[Any, ...]) -> BaseException:
        """What `ask` raises for an exception in the other process."""

    @abstractmethod
    def news(self) -> Any:
        """What goes along with each message."""

    @abstractmethod
    def take_news(self, news: Any) -> None: ...

    @abstractmethod
    def shares(self, cls: type) -> bool:
        """Whether both processes define this class, so that its instances are copied."""

    @abstractmethod
    def shared_class(self, name: str) -> Any: ...

    @abstractmethod
    def find(self, module: str, name: str) -> Any:
        """A library's function or class, or None."""

    @abstractmethod
    def stand_in(self, value: Any) -> list[Any] | None:
        """What is sent for an object of which a proxy would not do."""

    @abstractmethod
    def from_stand_in(self, tag: str, *fields: Any) -> Any: ...

    @abstractmethod
    def hang_up(self) -> NoReturn:
        """The other process has gone."""

    @abstractmethod
    def fail(self, reason: str) -> NoReturn: ...
