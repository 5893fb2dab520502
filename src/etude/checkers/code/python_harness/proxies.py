"""Proxies for the other process's objects. Each of its classes has a mirror: a real class here,
with the same name, bases and special methods, so `isinstance` and `except` work.

In the judge, a proxy never decides how it compares with a value of the tests' own.
"""

from __future__ import annotations

import operator
import os
import re
import types

from .forms import FORMS, INSTANCE, base_of, form_key, is_extensible, key_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .peer import Peer

OWN_MODULES = ("__main__", "solution")


def _special(names: str, prefix: str = "") -> set[str]:
    return {f"__{prefix}{name}__" for name in names.split()}


_BINARY = "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or"
_EQUALITY, _ORDER = _special("eq ne"), _special("lt le gt ge")
_ARITHMETIC = _special(f"{_BINARY} divmod") | _special(f"{_BINARY} divmod", "r")
_ARITHMETIC |= _special(_BINARY, "i")
_MEASURES = _special("abs neg pos invert bool int float complex index round trunc floor ceil")
SPECIAL = {*_EQUALITY, *_ORDER, *_ARITHMETIC, *_MEASURES} | _special(
    "repr str bytes format hash dir call len iter next reversed contains getitem setitem delitem "
    "enter exit get set delete set_name fspath aiter anext aenter aexit"
)
_DIFFERENCE = re.compile(r"__([ri]?)(sub|truediv|xor|add)__")
_IMITATED = {
    key_of(cls): cls
    for cls in (types.GeneratorType, types.FunctionType, re.Match, map, filter, zip, enumerate)
}
"""A proxy for one of these gives it as its `__class__`, which satisfies `isinstance`."""


def is_subclassed(value: Any) -> bool:
    return key_of(type(value)) not in FORMS


def bases_to_mirror(cls: type) -> list[type]:
    """Those of the same author, and those that have its data."""
    kept = [
        base
        for base in cls.__bases__
        if base.__module__ in OWN_MODULES or issubclass(base, BaseException)
    ]
    key = form_key(cls)
    if is_extensible(key) and not any(form_key(base) == key for base in kept):
        kept.append(base_of(key))
    return kept


def description(cls: type) -> dict[str, Any]:
    """Of its special methods, it lists those that its plain base would not get right."""
    key = form_key(cls)
    plain = base_of(key).__mro__ if key != INSTANCE else ()
    owners = {name: each for each in reversed(cls.__mro__) for name in SPECIAL & vars(each).keys()}
    compared = {*_EQUALITY, *_ORDER, "__hash__"}
    methods = [
        name
        for name, owner in owners.items()
        if owner not in plain and not (owner is object and name in compared)
    ]
    return {
        "name": cls.__name__,
        "key": key_of(cls),
        "doc": cls.__doc__ if isinstance(cls.__doc__, str) else None,
        "methods": [name for name in methods if vars(owners[name])[name] is not None],
        "is_hashable": cls.__hash__ is not None,
    }


class Mirror(type):
    """The type of a mirrored class."""

    _peer: Peer
    _data: Any
    """The plain type that holds an instance's data here, or `object`."""
    _imitated: type | None

    def __new__(meta, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        """A subclass is made where its base is, with its methods as callbacks."""
        peer = next(base._peer for base in bases if isinstance(base, Mirror))
        cell = namespace.pop("__classcell__", None)
        namespace.pop("__classdictcell__", None)
        cls = peer.ask("subclass", name, bases, tuple(namespace.items()))
        if cell is not None:
            cell.cell_contents = cls
        return cls

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        return cls._peer.ask("call", cls, arguments, tuple(keywords.items()))

    def __getattr__(cls, name: str) -> Any:
        return _attribute(cls._peer, cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls._peer.ask("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls._peer.ask("delattr", cls, name)

    def __getitem__(cls, key: Any) -> Any:
        return cls._peer.ask("getitem", cls, key)

    def __iter__(cls) -> Any:
        return cls._peer.ask("iter", cls)

    def __len__(cls) -> Any:
        return cls._peer.ask("len", cls)

    def __bool__(cls) -> bool:
        return True


def _attribute(peer: Peer, target: Any, name: str) -> Any:
    if name.startswith("__array_"):  # NumPy would take verdicts and addresses from these.
        raise AttributeError(name)
    return peer.ask("getattr", target, name)


def _is_local(cls: Any, name: str) -> bool:
    """The methods of immutable data give the same here, and there they might lie."""
    data = cls._data
    return data is not object and FORMS[form_key(data)].fill is None and hasattr(data, name)


class Proxy:
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        cls: Any = type(self)
        if name == "__class__":
            return cls._imitated or cls
        if name == "__deepcopy__":
            return object.__getattribute__(self, name)
        if name != "__dict__" and _is_local(cls, name):
            return cls._data.__getattribute__(self, name)
        return _attribute(cls._peer, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        cls: Any = type(self)
        if _is_local(cls, name):
            cls._data.__setattr__(self, name, value)
        else:
            cls._peer.ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        _peer_of(self).ask("delattr", self, name)

    def __copy__(self) -> Any:
        return _peer_of(self).ask("copy", self, "copy")

    def __deepcopy__(self, memo: object) -> Any:
        return _peer_of(self).ask("copy", self, "deepcopy")


def _peer_of(proxy: Any) -> Peer:
    peer: Peer = type(proxy)._peer
    return peer


def mirror(
    peer: Peer,
    bases: list[type],
    *,
    name: str,
    key: str,
    doc: str | None,
    methods: list[str],
    is_hashable: bool,
) -> Mirror:
    bases = [
        base
        for base in bases
        if isinstance(base, Mirror)
        or issubclass(base, BaseException)
        or is_extensible(key_of(base))
    ]
    if not any(isinstance(base, Mirror) for base in bases):
        bases.insert(0, Proxy)
    ancestors = (each for base in bases for each in base.__mro__ if not isinstance(each, Mirror))
    data = next((each for each in ancestors if is_extensible(form_key(each))), object)
    namespace: dict[str, Any] = {"__hash__": data.__hash__ if is_hashable else None}
    namespace.update({each: _method(each) for each in SPECIAL.intersection(methods)})
    namespace.update(__module__="solution", __doc__=doc)
    namespace.update(_peer=peer, _data=data, _imitated=_IMITATED.get(key))
    return type.__new__(Mirror, name, tuple(bases), namespace)


def instance_of(cls: Any) -> Any:
    if type(cls) is not Mirror:
        raise TypeError("it is no class of the other process")
    return object.__new__(cls)  # type: ignore[arg-type]


def _method(name: str) -> Callable[..., Any]:
    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return _peer_of(self).ask("call", self, arguments, tuple(keywords.items()))

    def special(self: Any, *arguments: Any) -> Any:
        if not _peer_of(self).is_judge:
            return _forward(self, name, *arguments)
        if name in _EQUALITY or name in _ORDER:
            return _compare(self, name, *arguments)
        if name in _ARITHMETIC:
            return _calculate(self, name, *arguments)
        if name == "__contains__":
            return _contains(self, *arguments)
        if id(self) in _peer_of(self).differences and name in (*_MEASURES, "__len__", "__iter__"):
            return _measure(self, name, *arguments)
        return _forward(self, name, *arguments)

    return call if name == "__call__" else special


def _forward(proxy: Any, name: str, *arguments: Any) -> Any:
    return _peer_of(proxy).ask("special", proxy, name, arguments)


def _is_proxy(value: Any) -> bool:
    return isinstance(type(value), Mirror)


def _is_number(value: Any) -> bool:
    return not _is_proxy(value) and hasattr(type(value), "__float__")


def _answer_to_decoy(proxy: Any, name: str) -> Any:
    try:
        return _forward(proxy, name, os.urandom(8).hex())
    except Exception:  # An honest method may expect its own kind.
        return NotImplemented


def _as_plain(proxy: Any, like: Any) -> Any:
    """Its value in the type of `like`, which it must give without seeing `like`. Or None."""
    try:
        if _is_number(like):
            is_whole = "__index__" in dir(type(proxy))
            return operator.index(proxy) if is_whole else float(proxy)
        if type(like) in (str, bytes, list, tuple, set, frozenset, dict):
            return type(like)(proxy)
    except Exception:
        pass
    return None


def _compare(proxy: Any, name: str, other: Any) -> Any:
    if _is_proxy(other):
        if name in _EQUALITY:
            answer = _answer_to_decoy(proxy, name)
            if type(answer) in (bool, int) and bool(answer) == (name == "__eq__"):
                _peer_of(proxy).fail("the result claims to equal anything")
        return _forward(proxy, name, other)
    if type(proxy)._data is not object:
        return getattr(type(proxy)._data, name)(proxy, other)
    if name in _ORDER and not (_is_number(other) or type(other) in (set, frozenset)):
        return NotImplemented
    plain = _as_plain(proxy, other)
    if plain is None:
        return NotImplemented
    if name in _ORDER:
        return getattr(operator, name)(plain, other)
    if plain != other:
        return name == "__ne__"
    return _forward(proxy, name, other)  # It has the value, and may yet say that it differs.


def _contains(proxy: Any, item: Any) -> Any:
    found = _forward(proxy, "__contains__", item)
    if found:
        answer = _answer_to_decoy(proxy, "__contains__")
        if answer is not NotImplemented and answer:
            _peer_of(proxy).fail("the result claims to contain anything")
    return found


def _calculate(proxy: Any, name: str, other: Any, *more: Any) -> Any:
    """In `abs(result - expected) < 1e-6`, the result must not say how far off it is. So the
    size of such a difference is worked out here."""
    peer, data = _peer_of(proxy), type(proxy)._data
    found = _DIFFERENCE.fullmatch(name)
    is_difference = found and (found[2] != "add" or isinstance(other, float))
    if _is_proxy(other) or not (is_difference or id(proxy) in peer.differences):
        return _forward(proxy, name, other, *more)
    if hasattr(data, name):
        return getattr(data, name)(proxy, other)
    value = None
    if found and _is_number(other) and (plain := _as_plain(proxy, other)) is not None:
        operands = (other, plain) if found[1] == "r" else (plain, other)
        value = getattr(operator, found[2])(*operands)
    result = _forward(proxy, name, other, *more)
    if result is NotImplemented:
        return result
    if _is_proxy(result) and type(result)._data is object:
        peer.differences[id(result)] = value
        return result
    return _known(peer, value)


def _measure(proxy: Any, name: str, *arguments: Any) -> Any:
    peer = _peer_of(proxy)
    value = _known(peer, peer.differences[id(proxy)])
    if name == "__index__":
        return operator.index(value)
    return getattr(value, name)(*arguments)


def _known(peer: Peer, value: Any) -> Any:
    if value is None:
        peer.fail("the result says for itself how far it is from the tests' value")
    return value
