"""The types that a JSON schema is read into, and the one spelling that each gives a value."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from etude.checkers import json_value
from etude.constraints import lark
from etude.core.text import excerpt

Path = tuple[str, ...]
"""The keys that lead to a value, each after its object's tag if it has one. Arrays add no step."""
ANY_KEY = "*"
"""In a path, a key that the schema does not list."""


@dataclass(eq=False)
class Enum:
    values: list[Any]

    @cached_property
    def spellings(self) -> dict[str, str]:
        """By a form that is the same for equal values."""
        return {_identity(value): dumps(value) for value in self.values}


@dataclass(eq=False)
class Scalar:
    """A `string`, `integer` or `number`. One with limits has llguidance's own `rule` for them."""

    type: str
    rule: str | None = None


@dataclass(eq=False)
class Array:
    """`prefix` is always written in full, and `items` follow it."""

    items: "JsonType | None"
    prefix: "list[JsonType]" = field(default_factory=list)
    least: int = 0
    most: int | None = None
    is_unique: bool = False


@dataclass(eq=False)
class Object:
    """`others` is the type under keys that `properties` does not list, if there may be any."""

    properties: "dict[str, JsonType]"
    required: frozenset[str] = frozenset()
    others: "JsonType | None" = None

    @cached_property
    def tag(self) -> tuple[str, str] | None:
        """The first required key that has a constant text, and that text."""
        for key, held in self.properties.items():
            match options_of(held):
                case [Enum(values=[str(text)])] if key in self.required:
                    return key, text
        return None

    @property
    def opens_with_tag(self) -> bool:
        return self.tag is not None and self.tag[0] == next(iter(self.properties))

    def path_to(self, key: str, path: Path) -> Path:
        step = key if key in self.properties else ANY_KEY
        return (*path, self.tag[1], step) if self.tag else (*path, step)


@dataclass(eq=False)
class Union:
    """Also what a `$ref` names, whose `options` are filled in late, so that it may hold itself."""

    options: "list[JsonType]"


Concrete = Enum | Scalar | Array | Object
JsonType = Concrete | Union

ANY = Union([Enum([None, True, False]), Scalar("string"), Scalar("number")])
ANY.options += [Array(ANY), Object({}, others=ANY)]


def options_of(json_type: JsonType) -> list[Concrete]:
    found: list[Concrete] = []
    waiting, seen = [json_type], set()
    while waiting:
        if (option := waiting.pop()) in seen:
            continue
        seen.add(option)
        if isinstance(option, Union):
            waiting += reversed(option.options)
        else:
            found.append(option)
    return found


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def loads(text: str) -> Any:
    """Raises `ValueError` for what the `json` checker refuses, such as a repeated key."""
    try:
        json_value.canonical(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    return json.loads(text)


def _identity(value: Any) -> str:
    return dumps(value) if isinstance(value, str) else json_value.canonical(dumps(value))


def type_name(value: Any) -> str:
    """JSON Schema's, with `number` for integers too."""
    names = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


def type_names(option: Concrete) -> set[str]:
    match option:
        case Enum():
            return set(map(type_name, option.values))
        case Scalar():
            return {"string" if option.type == "string" else "number"}
    return {"array" if isinstance(option, Array) else "object"}


class Mismatch(ValueError):
    """`depth` tells which option of a union came nearest."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{'.'.join(path) or 'it'} {reason}")
        self.depth = len(path)


Strings = list[tuple[Path, str]]


def spell(json_type: JsonType, value: Any, strings: Strings, path: Path = ()) -> str:
    """`value` as the grammar of `json_type` writes it. Adds the strings that the type leaves free
    to `strings`, and raises `Mismatch` if the value is not of the type."""
    options = options_of(json_type)
    if isinstance(value, dict):
        options = [option for option in options if _has_tag(option, value)] or options
    mismatches, before = [], len(strings)
    for option in options:
        if type_name(value) in type_names(option):
            try:
                return _spell(option, value, strings, path)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
                del strings[before:]
    if mismatches:
        raise max(mismatches, key=lambda mismatch: mismatch.depth)
    wanted = sorted({name for option in options for name in type_names(option)})
    raise Mismatch(path, f"is {excerpt(dumps(value))}, not of type {' or '.join(wanted)}")


def _has_tag(option: Concrete, value: Mapping[str, Any]) -> bool:
    tag = option.tag if isinstance(option, Object) else None
    return tag is None or value.get(tag[0]) == tag[1]


def _spell(option: Concrete, value: Any, strings: Strings, path: Path) -> str:
    match option:
        case Enum():
            if (text := option.spellings.get(_identity(value))) is None:
                raise Mismatch(path, f"is {excerpt(dumps(value))}, not an allowed value")
            return text
        case Scalar():
            if option.type == "string" and option.rule is None:
                strings.append((path, value))
            return _spell_scalar(option, value, path)
        case Array():
            return _spell_array(option, value, strings, path)
    return _spell_object(option, value, strings, path)


def _spell_scalar(scalar: Scalar, value: str | float, path: Path) -> str:
    text = dumps(value)
    if isinstance(value, float) and scalar.type == "integer":
        if not value.is_integer():
            raise Mismatch(path, f"is {text}, not an integer")
        text = str(int(value))
    elif isinstance(value, float) and scalar.rule:
        text = format(Decimal(text), "f")  # llguidance writes a bounded number with no exponent.
    if scalar.rule and not lark.matches(f"start: {scalar.rule}", text):
        raise Mismatch(path, f"is {excerpt(text)}, which is outside its limits")
    return text


def _spell_array(array: Array, value: list[Any], strings: Strings, path: Path) -> str:
    if len(value) < array.least or (array.most is not None and len(value) > array.most):
        raise Mismatch(path, f"has too {'few' if len(value) < array.least else 'many'} items")
    texts = []
    for place, item in enumerate(value):
        held = array.prefix[place] if place < len(array.prefix) else array.items
        assert held is not None
        texts.append(spell(held, item, strings, path))
    if array.is_unique and len(set(texts)) < len(texts):
        raise Mismatch(path, "repeats an item")
    return f"[{', '.join(texts)}]"


def _spell_object(shape: Object, value: dict[str, Any], strings: Strings, path: Path) -> str:
    if shape.tag and not _has_tag(shape, value):
        key = shape.tag[0]
        raise Mismatch(
            path, f"has {dumps(value.get(key))[:60]} as its {key!r}, not an allowed value"
        )
    if lacking := shape.required - value.keys():
        raise Mismatch(path, f"lacks the key {excerpt(min(lacking))}")
    members = []
    for key in _ordered(shape, value):
        held = shape.properties.get(key, shape.others)
        if held is None:
            raise Mismatch(path, f"has the key {excerpt(key)}, which the schema does not list")
        members.append(
            f"{dumps(key)}: {spell(held, value[key], strings, shape.path_to(key, path))}"
        )
    return f"{{{', '.join(members)}}}"


def _ordered(shape: Object, keys: Iterable[str]) -> list[str]:
    """The keys whose order is fixed change places among themselves, and unlisted ones go last."""
    keys = sorted(keys, key=lambda key: key not in shape.properties)
    fixed = set(shape.required if len(shape.properties) <= lark.MAX_UNORDERED else shape.properties)
    fixed.intersection_update(keys)
    if shape.opens_with_tag:
        keys.sort(key=lambda key: key != next(iter(shape.properties)))
    due = (key for key in shape.properties if key in fixed)
    return [next(due) if key in fixed else key for key in keys]
