"""The types that are copied from one process to the other: how each is taken apart and rebuilt.

This table is all that a message can make the judge construct.
"""

from __future__ import annotations

import sys
from itertools import chain
from operator import attrgetter

TYPE_CHECKING = False  # Importing typing would add a tenth to the time of a check.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


class Form:
    """
    Attributes:
        parts: The values that an object consists of.
        build: Makes an immutable object from its parts, or an empty mutable one from its `shape`.
            It is given the type in the table, and the class to make, which may be a subclass.
        fill: Replaces the parts of a mutable object. None for an immutable one.
    """

    def __init__(
        self,
        parts: Callable[[Any], Iterable[Any]],
        build: Callable[[Any, Any, list[Any]], Any] | None = None,
        fill: Callable[[Any, list[Any]], object] | None = None,
        shape: Callable[[Any], list[Any]] = lambda value: [],
    ) -> None:
        self.parts, self.build, self.fill, self.shape = parts, build or _from_arguments, fill, shape


def _from_arguments(base: Any, cls: Any, parts: list[Any]) -> Any:
    return base(*parts) if cls is base else base.__new__(cls, *parts)


def _from_items(base: Any, cls: Any, parts: list[Any]) -> Any:
    return base.__new__(cls, parts)


def _fields(*names: str) -> Form:
    return Form(lambda value: [getattr(value, name) for name in names])


def _flat(pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    return list(chain.from_iterable(pairs))


def _pairs(parts: list[Any]) -> list[tuple[Any, Any]]:
    return [(parts[i], parts[i + 1]) for i in range(0, len(parts), 2)]


def _loaded(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


def _dict_parts(value: Any) -> list[Any]:
    return _flat(dict.items(value))


def _fill_dict(value: Any, parts: list[Any]) -> None:
    dict.clear(value)
    dict.update(value, _pairs(parts))


def _ordered_parts(value: Any) -> list[Any]:
    keys = _loaded("collections", "OrderedDict").__iter__(value)
    return _flat((key, dict.__getitem__(value, key)) for key in keys)


def _fill_ordered(value: Any, parts: list[Any]) -> None:
    ordered = _loaded("collections", "OrderedDict")
    ordered.clear(value)
    for key, item in _pairs(parts):
        ordered.__setitem__(value, key, item)


def _defaultdict_parts(value: Any) -> list[Any]:
    return [object.__getattribute__(value, "default_factory"), *_dict_parts(value)]


def _fill_defaultdict(value: Any, parts: list[Any]) -> None:
    object.__setattr__(value, "default_factory", parts[0])
    _fill_dict(value, parts[1:])


def _deque_parts(value: Any) -> list[Any]:
    deque = _loaded("collections", "deque")
    return [deque.maxlen.__get__(value), *deque.__iter__(value)]


def _fill_deque(value: Any, parts: list[Any]) -> None:
    _loaded("collections", "deque").__init__(value, parts[1:], parts[0])


def _fill_array(value: Any, parts: list[Any]) -> None:
    del value[:]
    value.extend(parts)


def _fill_ndarray(value: Any, parts: list[Any]) -> None:
    cells = value.flat
    for place, part in enumerate(parts):
        cells[place] = part


def _attributes(value: Any) -> list[Any]:
    found = dict(getattr(value, "__dict__", {}))
    for name in _loaded("copyreg", "_slotnames")(type(value)):
        if hasattr(value, name):
            found[name] = getattr(value, name)
    return _flat(found.items())


def _fill_attributes(value: Any, parts: list[Any]) -> None:
    getattr(value, "__dict__", {}).clear()
    _set_attributes(value, parts)


def _set_attributes(value: Any, parts: list[Any]) -> None:
    """Data only: no attribute may hide a method by which the tests judge."""
    for name, part in _pairs(parts):
        if not name.startswith("__") and not callable(getattr(type(value), name, None)):
            object.__setattr__(value, name, part)


def _error_parts(error: Any) -> list[Any]:
    arguments = error.args
    if isinstance(error, OSError) and error.filename is not None:
        arguments = (*arguments, error.filename)
    return [arguments, error.__cause__, *_attributes(error)]


def _build_error(base: Any, cls: Any, parts: list[Any]) -> Any:
    """The class's own `__init__` may want other arguments than those that it passed on."""
    builtin = next(each for each in cls.__mro__ if each.__module__ == "builtins")
    error = builtin.__new__(cls, *parts[0])
    builtin.__init__(error, *parts[0])
    error.__cause__ = parts[1]
    _set_attributes(error, parts[2:])
    return error


_DAY, _HOUR = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo")
_TEXT = Form(lambda value: [str(value)])
_DICT = Form(_dict_parts, fill=_fill_dict)
INSTANCE, ERROR = "builtins.object", "builtins.BaseException"

FORMS = {
    "builtins.int": Form(lambda value: [int.__int__(value)]),
    "builtins.float": Form(lambda value: [float.__float__(value)]),
    "builtins.str": Form(lambda value: [str.__str__(value)]),
    "builtins.bytes": Form(lambda value: [bytes.decode(value, "latin-1"), "latin-1"]),
    "builtins.complex": _fields("real", "imag"),
    "builtins.tuple": Form(tuple.__iter__, _from_items),
    "builtins.frozenset": Form(frozenset.__iter__, _from_items),
    "builtins.range": _fields("start", "stop", "step"),
    "builtins.slice": _fields("start", "stop", "step"),
    "builtins.dict_keys": Form(iter, lambda base, cls, parts: dict.fromkeys(parts).keys()),
    "builtins.dict_items": Form(iter, lambda base, cls, parts: dict(parts).items()),
    "builtins.dict_values": Form(iter, lambda base, cls, parts: dict(enumerate(parts)).values()),
    "builtins.property": _fields("fget", "fset", "fdel"),
    "builtins.staticmethod": _fields("__func__"),
    "builtins.classmethod": _fields("__func__"),
    ERROR: Form(_error_parts, _build_error),
    "builtins.list": Form(list.__iter__, fill=list.__init__),
    "builtins.set": Form(set.__iter__, fill=set.__init__),
    "builtins.bytearray": Form(bytearray.__iter__, fill=bytearray.__init__),
    "builtins.dict": _DICT,
    "collections.Counter": _DICT,
    "collections.OrderedDict": Form(_ordered_parts, fill=_fill_ordered),
    "collections.defaultdict": Form(_defaultdict_parts, fill=_fill_defaultdict),
    "collections.deque": Form(_deque_parts, fill=_fill_deque),
    "array.array": Form(iter, fill=_fill_array, shape=lambda value: [value.typecode]),
    "types.SimpleNamespace": Form(_attributes, fill=_fill_attributes),
    INSTANCE: Form(_attributes, fill=_fill_attributes),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": _fields("numerator", "denominator"),
    "datetime.date": _fields(*_DAY),
    "datetime.time": _fields(*_HOUR),
    "datetime.datetime": _fields(*_DAY, *_HOUR),
    "datetime.timedelta": _fields("days", "seconds", "microseconds"),
    "datetime.timezone": Form(lambda value: value.__getinitargs__()),
    "zoneinfo.ZoneInfo": _fields("key"),
    "pathlib.PosixPath": _TEXT,
    "pathlib.PurePosixPath": _TEXT,
    "pathlib.PureWindowsPath": _TEXT,
    "uuid.UUID": _TEXT,
    **{f"ipaddress.IPv{n}{kind}": _TEXT for n in "46" for kind in ("Address", "Network")},
    "re.Pattern": Form(
        attrgetter("pattern", "flags"), lambda base, cls, parts: _loaded("re", "compile")(*parts)
    ),
    "numpy.generic": Form(
        lambda value: [value.item(), value.dtype.str],
        lambda base, cls, parts: _loaded("numpy", "array")(*parts)[()],
    ),
    "numpy.ndarray": Form(
        lambda value: value.ravel().tolist(),
        lambda base, cls, shape: _loaded("numpy", "zeros")(*shape),
        _fill_ndarray,
        lambda value: [value.shape, value.dtype.str],
    ),
}
"""By package and name, so that no module is imported before one of its values is met."""

_EXTENSIBLE = {
    *(f"builtins.{name}" for name in ("int", "float", "str", "bytes", "tuple", "frozenset")),
    *("builtins.list", "builtins.set", "builtins.dict", ERROR),
    *(key for key in FORMS if key.startswith("collections.")),
}
_VIEWS = {
    f"builtins.dict_{name}": type(getattr({}, name)()) for name in ("keys", "items", "values")
}


def key_of(cls: type) -> str:
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


def form_key(cls: type) -> str:
    """That of its nearest base in the table. `INSTANCE` if it holds no data of a known form."""
    return next(key for key in map(key_of, cls.__mro__) if key in FORMS)


def is_extensible(key: str) -> bool:
    """Whether a subclass keeps its class. Otherwise it arrives as the type in the table."""
    return key in _EXTENSIBLE


def base_of(key: str) -> Any:
    if key not in FORMS:
        raise KeyError(key)
    return _VIEWS.get(key) or _loaded(*key.split("."))
