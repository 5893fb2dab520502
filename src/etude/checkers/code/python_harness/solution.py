"""The process in which the reply's code runs. It is forked before the tests have been read."""

from __future__ import annotations

import builtins
import io
import operator
import os
import sys
import types
from contextlib import suppress

from .messages import find_loaded
from .peer import OPERATIONS, Peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

FILE = "<solution>"


def _first_that_compiles(sources: tuple[str, ...]) -> types.CodeType:
    for source in sources[:-1]:
        with suppress(SyntaxError):
            return compile(source, FILE, "exec", dont_inherit=True)
    return compile(sources[-1], FILE, "exec", dont_inherit=True)


class Printed(io.RawIOBase):
    """Keeps what is written until the next message takes it to the tests."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self.name, self._data = descriptor, name, bytearray()
        self.stream = io.TextIOWrapper(self, "utf-8", "backslashreplace", write_through=True)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        self._data += data
        return len(data)

    def take(self) -> str:
        data, self._data = self._data, bytearray()
        return data.decode(errors="replace")


class Solution(Peer):
    def __init__(self, reading: int, writing: int) -> None:
        super().__init__(reading, writing)
        self._module = sys.modules["solution"] = types.ModuleType("solution")
        self._shared: tuple[str, ...] = ()
        self._printed = Printed(1, "<stdout>"), Printed(2, "<stderr>")
        self._builtins = dict(vars(builtins))
        self._originals: dict[tuple[Any, str], list[Any]] = {}
        self._operations: dict[str, Any] = {
            **OPERATIONS,
            "load": self._load,
            "getitem": operator.getitem,
            "iter": iter,
            "len": len,
            "super": super,
            "issubclass": issubclass,
            "patch": self._patch,
            "unpatch": self._unpatch,
            "seed": self._seed,
            "warn through": self._warn_through,
            "subclass": self._subclass,
            "await": self.wait_for,
        }
        sys.stdout, sys.stderr = (each.stream for each in self._printed)

    def serve(self) -> NoReturn:
        """The lock is free only while the code runs, when its threads may call the tests."""
        self.lock.acquire()
        while True:
            _, request, arguments = self.receive()
            self.lock.release()
            outcome = self.attempt(request)
            self.lock.acquire()
            self.respond(*outcome, arguments)

    def _load(
        self, name: str, given: tuple[str, ...], sources: tuple[str, ...], shared: tuple[str, ...]
    ) -> Any:
        """Returns the module, and the functions and classes that the code defines."""
        module, self._shared = self._module, shared
        module.__name__, sys.modules[name] = name, module
        scope = vars(module)
        for source in given:
            with suppress(Exception):  # It may need something that only the tests have.
                exec(_first_that_compiles((source,)), scope)
        classes = {each: scope[each] for each in shared if each in scope}
        exec(_first_that_compiles(sources), scope)
        scope.update(classes)
        defined = [
            (key, value)
            for key, value in scope.items()
            if isinstance(value, (type, types.FunctionType)) and value.__module__ == name
        ]
        return module, tuple(defined)

    def _subclass(self, name: str, bases: tuple[type, ...], members: Any) -> type:
        return types.new_class(name, bases, exec_body=lambda space: space.update(dict(members)))

    def _patch(self, module: Any, name: str, value: Any) -> None:
        self._originals.setdefault((module, name), []).append(getattr(module, name, None))
        setattr(module, name, value)

    def _unpatch(self, module: Any, name: str) -> None:
        setattr(module, name, self._originals[module, name].pop())

    def _seed(self, state: tuple[Any, ...]) -> None:
        import random

        random.setstate(state)

    def _warn_through(self, warn: Any) -> None:
        import warnings

        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_, **__: warn(message)

    def perform(self, operation: str, *arguments: Any) -> Any:
        return self._operations[operation](*arguments)

    def as_raised(self, error: Any, request: tuple[Any, ...]) -> Any:
        return error

    def news(self) -> Any:
        return tuple(each.take() for each in self._printed)

    def take_news(self, news: Any) -> None:
        """The tests have changed their surroundings."""
        for name, value in news:
            if name == "folder":
                os.chdir(value)
            elif name == "environment":
                os.environ.clear()
                os.environ.update(value)
            elif name == "global":
                setattr(self._module, *value)
            elif name == "argv":
                sys.argv[:] = value
            elif name == "stdin":
                sys.stdin = value
            else:
                setattr(builtins, name, self._builtins[name] if value is None else value)

    def shares(self, cls: type) -> bool:
        return cls.__name__ in self._shared and vars(self._module).get(cls.__name__) is cls

    def shared_class(self, name: str) -> Any:
        return vars(self._module)[name]

    def find(self, module: str, name: str) -> Any:
        __import__(module)
        return find_loaded(module, name)

    def stand_in(self, value: Any) -> list[Any] | None:
        if type(value).__name__ == "_FIELD_BASE":  # `dataclasses` knows a field by this marker.
            return ["named", "dataclasses", value.name, None]
        is_awaited = type(value).__name__ in ("coroutine", "async_generator_asend")
        return ["coroutine", self.export(value)] if is_awaited else None

    def from_stand_in(self, tag: str, *fields: Any) -> Any:
        """Pickles come only from the judge, and never go to it."""
        if tag == "coroutine":
            return self.coroutine(fields[0])
        import pickle

        return pickle.loads(bytes.fromhex(fields[0])) if tag == "pickle" else None

    def hang_up(self) -> NoReturn:
        os._exit(0)

    def fail(self, reason: str) -> NoReturn:
        os._exit(1)
