"""What the reply's code may do with an object that the tests have handed to it.

It may call a function, and use an instance of the tests' own classes, a stream or a generator. No
attribute leads from those to frames, globals or modules, and so none leads to the tests.
"""

from __future__ import annotations

import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TESTS, _MOCK = "__main__", "unittest.mock"
_HARMLESS_MODULES = {
    *("io", "_io", "re", "enum", "collections", "collections.abc", "random", "_random"),
    *("queue", "_queue", "threading", "_thread", "tempfile"),
}
_DATABASE = {
    *("cursor", "execute", "executemany", "executescript", "commit", "rollback", "close"),
    *("fetchone", "fetchmany", "fetchall", "description", "rowcount", "lastrowid", "keys"),
}
"""Of `sqlite3`, whose other methods can load native code."""
_LABELS = ("__name__", "__qualname__", "__doc__")


def _is_harmless(cls: type) -> bool:
    return cls.__module__ in _HARMLESS_MODULES or cls in (list, dict, set)


def _is_mock(cls: type) -> bool:
    return any(each.__module__ == _MOCK for each in cls.__mro__)


def is_lent(value: Any) -> bool:
    """Otherwise the code gets a copy, if one can be made."""
    cls = type(value)
    if cls.__module__ == _TESTS or _is_harmless(cls) or _is_mock(cls) or cls is object:
        return True
    return hasattr(cls, "__next__") or hasattr(value, "__self__")


def _owner(cls: type, name: str) -> type | None:
    return next((each for each in cls.__mro__ if name in vars(each)), None)


def _may_read(target: Any, name: str) -> bool:
    if name == "__dict__":
        return type(target).__module__ == _TESTS and not isinstance(target, type)
    if name.startswith("__"):
        return name in _LABELS
    if isinstance(target, type):
        owner = _owner(target, name)
        return owner is not None and owner.__module__ == _TESTS
    cls = type(target)
    if cls is types.GeneratorType:
        return name in ("send", "throw", "close")
    if cls.__module__ == "sqlite3":
        return name in _DATABASE
    owner = _owner(cls, name)
    if (owner or cls).__module__ == _TESTS or cls is types.FunctionType:
        return True
    if name.startswith(("_", "format")):  # A format string can follow attributes.
        return False
    return _is_harmless(owner or cls) or (owner is None and _is_mock(cls))


def _may_write(target: Any, name: str) -> bool:
    cls = type(target)
    if name.startswith("__"):
        return False
    if isinstance(target, type):  # As a class decorator does.
        return not hasattr(target, name)
    if cls.__module__ != _TESTS:
        return False
    return _may_read(target, name) and not callable(getattr(cls, name, None))


def permits(operation: str, target: Any, detail: Any) -> bool:
    if isinstance(target, type) and target.__module__ != _TESTS:
        return False
    if operation == "getattr":
        return type(detail) is str and _may_read(target, detail)
    if operation in ("setattr", "delattr"):
        return type(detail) is str and _may_write(target, detail)
    if operation == "special":
        return type(detail) is str and not isinstance(target, type)
    return operation in ("call", "copy")
