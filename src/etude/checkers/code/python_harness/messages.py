"""Values as JSON. A message holds new classes, the mutable containers in it, and its content.

A container has one number in both processes, so shared and circular references survive, and a
change on one side is made in place on the other.
"""

from __future__ import annotations

import sys
from operator import is_

from . import proxies
from .forms import FORMS, INSTANCE, base_of, form_key, is_extensible, key_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .peer import Peer

RECENT, SMALL = 16, 1000
"""Beyond the call that they are part of, so many containers of up to so many parts stay linked."""
_ATOMS = {type(None), bool, float, str}
_LARGE = 2**63
_CONSTANTS = {"Ellipsis": ..., "NotImplemented": NotImplemented, "NoneType": type(None)}
_NAMEABLE = ("function", "builtin_function_or_method", "method_descriptor", "ufunc")


def _are_same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and (all(map(is_, one, other)) or all(map(_is_same, one, other)))


def _is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    return type(one) is type(other) and type(one) in (int, float, str) and bool(one == other)


class Node:
    """A mutable container that both processes have, with its parts as they last crossed."""

    def __init__(self, number: int, key: str, value: Any) -> None:
        self.number, self.key, self.value = number, key, value
        self.holders = 0
        self.parts = self.read()

    def read(self) -> list[Any]:
        return list(FORMS[self.key].parts(self.value))

    def has_changed(self) -> bool:
        return not _are_same(self.parts, self.read())


class Nodes:
    """A node is forgotten once no open call holds it, and it is no longer recent."""

    def __init__(self, first_number: int) -> None:
        self.by_number: dict[int, Node] = {}
        self.by_identity: dict[int, Node] = {}
        self.recent: dict[int, Node] = {}
        self._next = first_number

    def add(self, key: str, value: Any, number: int | None = None) -> Node:
        if number is None:
            number, self._next = self._next, self._next + 2
        node = self.by_number[number] = self.by_identity[id(value)] = Node(number, key, value)
        return node

    def note(self, nodes: list[Node]) -> None:
        """These have just crossed, the outermost first."""
        for node in reversed(nodes[:RECENT]):
            node.holders += 1
            if self.recent.pop(node.number, None):
                node.holders -= 1
            self.recent[node.number] = node
            if len(node.parts) > SMALL and not proxies.is_subclassed(node.value):
                self.release([self.recent.pop(node.number)])
        while len(self.recent) > RECENT:
            self.release([self.recent.pop(next(iter(self.recent)))])

    def release(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            node.holders -= 1
            if not node.holders:
                self.by_number.pop(node.number, None)
                self.by_identity.pop(id(node.value), None)


def library_name(value: Any) -> tuple[str, str] | None:
    """The module and name under which any process finds this function or class."""
    module = getattr(value, "__module__", None) or "builtins"
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    if module not in proxies.OWN_MODULES and find_loaded(module, name) is value:
        return module, name
    return None


def find_loaded(module: str, name: str) -> Any:
    """It imports nothing, and runs no module's `__getattr__`."""
    found: Any = sys.modules.get(module)
    for part in filter(None, name.split(".")):
        found = getattr(found, "__dict__", {}).get(part)
    return found


class MessageWriter:
    """Makes one message. `held` are its nodes, which the caller must release."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._classes: list[Any] = []
        self._numbers: set[int] = set()
        self.held: list[Node] = []

    def message(self, content: Any, watched: Iterable[Node]) -> list[Any]:
        """Those of `watched` that have changed go with it."""
        written = self._value(content)
        for node in watched:
            if node.number not in self._numbers and node.has_changed():
                self._hold(node)
        records = []
        for node in self.held:  # It grows meanwhile, so that a long linked list needs no recursion.
            is_theirs = id(node.value) in self._peer.their_handles
            if not is_theirs or node.has_changed():
                records.append(self._record(node, is_theirs))
        return [self._classes, records, written]

    def _hold(self, node: Node) -> None:
        if node.number not in self._numbers:
            self._numbers.add(node.number)
            node.holders += 1
            self.held.append(node)

    def _record(self, node: Node, is_theirs: bool) -> list[Any]:
        cls, handle = (None, None) if is_theirs else self._class_and_handle(node.value, node.key)
        node.parts = node.read()
        shape = FORMS[node.key].shape(node.value)
        return [node.number, node.key, cls, handle, shape, self._values(node.parts)]

    def _class_and_handle(self, value: Any, key: str) -> tuple[Any, int | None]:
        """An instance of a subclass is copied, and also stays within reach for its methods."""
        cls = type(value)
        if self._peer.shares(cls):
            return ["shared", cls.__name__], None
        if key_of(cls) == key or not is_extensible(key):
            return None, None
        return self._value(cls), self._peer.export(value)

    def _values(self, values: Iterable[Any]) -> list[Any]:
        return [
            each
            if type(each) in _ATOMS or (type(each) is int and -_LARGE < each < _LARGE)
            else self._value(each)
            for each in values
        ]

    def _value(self, value: Any) -> Any:
        cls, peer = type(value), self._peer
        if cls in _ATOMS:
            return value
        if cls is int:
            return ["int", hex(value)]
        if cls is tuple:
            return ["tuple", self._values(value)]
        node = peer.nodes.by_identity.get(id(value))
        if node is not None:
            self._hold(node)
        if id(value) in peer.their_handles:
            return ["yours", peer.their_handles[id(value)]]
        if node is not None:
            return ["node", node.number]
        for name, constant in _CONSTANTS.items():
            if value is constant:
                return ["constant", name]
        if issubclass(cls, type) or cls.__name__ in _NAMEABLE:
            return self._definition(value)
        if peer.shares(cls) and hasattr(cls, "__members__"):
            return ["member", cls.__name__, self._value(value.value)]
        key = form_key(cls)
        if key == INSTANCE and not peer.shares(cls):
            return peer.stand_in(value) or self._reference(value)
        if FORMS[key].fill is None:
            parts = self._values(FORMS[key].parts(value))
            return ["value", key, *self._class_and_handle(value, key), parts]
        node = peer.nodes.add(key, value)
        if is_extensible(key) and proxies.is_subclassed(value) and not peer.shares(cls):
            node.holders += 1  # For good, as its handle is.
        self._hold(node)
        return ["node", node.number]

    def _definition(self, value: Any) -> Any:
        if isinstance(value, type) and self._peer.shares(value):
            return ["shared", value.__name__]
        if name := library_name(value):
            self._peer.named.add(name)
            # The judge looks up few names, and lends none of its own libraries.
            return ["named", *name, None if self._peer.is_judge else self._reference(value)]
        return self._reference(value)

    def _reference(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            return ["class", self._describe(value)]
        return ["object", self._describe(type(value)), self._peer.export(value)]

    def _describe(self, cls: type) -> int:
        is_new = id(cls) not in self._peer.handles
        handle = self._peer.export(cls)
        if is_new:
            bases = [self._value(base) for base in proxies.bases_to_mirror(cls)]
            self._classes.append([handle, bases, proxies.description(cls)])
        return handle


class MessageReader:
    """Reads one message, which may be forged. `held` is as for `MessageWriter`."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.held: list[Node] = []

    def content(self, message: list[Any]) -> Any:
        classes, records, content = message
        peer = self._peer
        for handle, bases, description in classes:
            peer.adopt(handle, proxies.mirror(peer, self._values(bases), **description))
        filling = [(self._node(*record[:-1]), record[-1]) for record in reversed(records)]
        # Inner ones and instances first, since a set or a dict hashes what it is filled with.
        for node, written in sorted(filling, key=lambda pair: pair[0].key != INSTANCE):
            parts, fill = self._values(written), FORMS[node.key].fill
            if fill is not None and not _are_same(parts, node.read()):
                fill(node.value, parts)
            node.parts = node.read()
        return self._value(content)

    def _node(self, number: int, key: str, cls: Any, handle: int | None, shape: list[Any]) -> Node:
        node = self._peer.nodes.by_number.get(number)
        if node is None:
            value = self._build(key, cls, handle, shape)
            node = self._peer.nodes.add(key, value, number)
            if id(value) in self._peer.their_handles:
                node.holders += 1
        return self._hold(node)

    def _hold(self, node: Node) -> Node:
        node.holders += 1
        self.held.append(node)
        return node

    def _build(self, key: str, cls: Any, handle: int | None, parts: list[Any]) -> Any:
        if handle in self._peer.theirs:
            return self._peer.theirs[handle]
        base = base_of(key)
        cls = base if cls is None else self._value(cls)
        is_mirror = isinstance(cls, proxies.Mirror)
        if not (
            cls is base or is_mirror or self._peer.shares(cls) or issubclass(cls, BaseException)
        ):
            cls = base
        value = FORMS[key].build(base, cls, parts)
        return self._peer.adopt(handle, value) if is_mirror else value

    def _values(self, written: list[Any]) -> list[Any]:
        return [self._value(each) if type(each) in (list, dict) else each for each in written]

    def _value(self, written: Any) -> Any:
        if type(written) in _ATOMS:
            return written
        peer, (tag, *fields) = self._peer, written
        if tag == "tuple":
            return tuple(self._values(fields[0]))
        if tag == "node":
            return peer.nodes.by_number[fields[0]].value
        if tag == "int":
            return int(fields[0], 16)
        if tag == "value":
            key, cls, handle, parts = fields
            return self._build(key, cls, handle, self._values(parts))
        if tag == "yours":
            value = peer.exported[fields[0]]
            if peer.is_judge and isinstance(value, type) and value.__module__ != "__main__":
                return None  # A library's class, which was described but not lent.
            if node := peer.nodes.by_identity.get(id(value)):
                self._hold(node)
            return value
        if tag == "object":
            cls, handle = fields
            if handle not in peer.theirs:
                peer.adopt(handle, proxies.instance_of(peer.theirs[cls]))
            return peer.theirs[handle]
        if tag == "class":
            return peer.theirs[fields[0]]
        if tag == "shared":
            return peer.shared_class(fields[0])
        if tag == "member":
            return peer.shared_class(fields[0])(self._value(fields[1]))
        if tag == "constant":
            return _CONSTANTS[fields[0]]
        if tag == "named":
            found = peer.find(*fields[:2])
            return self._value(fields[2]) if found is None else found
        return peer.from_stand_in(tag, *fields)
