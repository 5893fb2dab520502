"""Reads a JSON schema into types, and refuses each part that a grammar could not enforce."""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import Any, NoReturn
from urllib.parse import unquote

from pydantic import BaseModel, PydanticUserError

from etude.constraints import lark
from etude.constraints.json_types import (
    ANY,
    Array,
    Concrete,
    Enum,
    JsonType,
    Mismatch,
    Object,
    Scalar,
    Union,
    dumps,
    options_of,
    spell,
    type_names,
)
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.text import excerpt

MAX_BYTES, MAX_PARTS, MAX_DEPTH = 2_000_000, 50_000, 64
MAX_WIDTH = 500
"""Keys and options that may come next at one place. llguidance's parser holds 2,000 items."""

GivenSchema = str | os.PathLike[str] | Mapping[str, Any] | type[BaseModel]
Schema = dict[str, Any]

_ANNOTATIONS = {
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly"),
    *("writeOnly", "$comment", "$schema", "$defs", "definitions", "contentMediaType"),
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEYWORDS_OF = {
    "object": ("properties", "required", "additionalProperties", "propertyNames"),
    "array": ("items", "prefixItems", "minItems", "maxItems", "uniqueItems"),
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "boolean": (),
    "null": (),
}
_VALUE_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("enum", "anyOf", "oneOf", "allOf", "required", "prefixItems"), list),
    **dict.fromkeys(("properties", "discriminator", "propertyNames"), dict),
    **dict.fromkeys(("items", "additionalProperties"), (dict, bool)),
    **dict.fromkeys(("minItems", "maxItems", "minLength", "maxLength"), int),
    **dict.fromkeys(("$ref", "pattern", "format"), str),
    **dict.fromkeys(("uniqueItems", "nullable"), bool),
    **dict.fromkeys(_BOUNDS, (int, float)),
    "type": (str, list),
    "const": object,
}
"""Every keyword that is enforced, with what it takes."""


def schema_text(given: GivenSchema) -> str:
    """As JSON, from a file, a mapping or a pydantic class. OpenAI's wrapping is taken off."""
    source = str(given) if isinstance(given, str | os.PathLike) else "The schema"
    try:
        schema: Any = given
        if isinstance(given, str | os.PathLike):
            with as_path(given).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            _require_small(len(content))
            schema = json.loads(content)
        elif isinstance(given, type) and issubclass(given, BaseModel):
            schema = given.model_json_schema()
        for wrapper in ("json_schema", "schema"):
            if isinstance(schema, Mapping) and isinstance(schema.get(wrapper), Mapping):
                schema = schema[wrapper]
        if not isinstance(schema, Mapping):
            raise InputError(f"{source} must be a JSON object.")
        return dumps(dict(schema)).encode().decode()  # Half a surrogate pair is no text.
    except OSError as error:
        raise InputError(f"The schema {source} cannot be read: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply.") from None
    except (ValueError, TypeError, PydanticUserError) as error:
        raise InputError(f"{source} is not JSON: {str(error).splitlines()[0]}.") from None


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"The schema is larger than {MAX_BYTES // 10**6} MB.")


def read_schema(text: str) -> JsonType:
    """Raises `InputError`, naming the part, unless every value of the type will be valid."""
    _require_small(len(text))
    return _Reader(json.loads(text)).read()


def _refuse(place: str, reason: str) -> NoReturn:
    raise InputError(f"The schema cannot be enforced at {place[:300]}: {reason}.")


def _within(place: str, *steps: object) -> str:
    """A JSON pointer."""
    return "/".join([place, *(str(step).replace("~", "~0").replace("/", "~1") for step in steps)])


class _Reader:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._parts = 0
        self._references: dict[str, Union] = {}
        self._unions: list[tuple[str, Union]] = []
        self._exclusive: list[tuple[str, Union]] = []

    def read(self) -> JsonType:
        root = self._type({"$ref": "#"}, "#", 0)
        # These checks look through references, which are whole only now.
        self._require_ends()
        for place, union in self._unions:
            if sum(map(_width, options_of(union))) > MAX_WIDTH:
                _refuse(place, f"it offers more than {MAX_WIDTH} options and keys at once")
        for place, union in self._exclusive:
            if not all(_are_disjoint(a, b) for a, b in combinations(union.options, 2)):
                _refuse(place, "one value might fit two options of 'oneOf'. Use 'anyOf'")
        return root

    def _keywords(self, schema: Any, place: str, depth: int) -> Schema:
        """Without the annotations."""
        self._parts += 1
        if self._parts > MAX_PARTS:
            _refuse(place, f"the schema has more than {MAX_PARTS:,} parts")
        if depth > MAX_DEPTH:
            _refuse(place, f"it is nested more than {MAX_DEPTH} levels deep")
        if schema is True:
            return {}
        if not isinstance(schema, dict):
            _refuse(place, "no value fits it" if schema is False else "a schema must be an object")
        keywords = {}
        for keyword, value in schema.items():
            # Below the top, an $id would change what references mean.
            is_own_id = keyword in ("$id", "id") and schema is self._root
            if keyword in _ANNOTATIONS or keyword.startswith("x-") or is_own_id:
                continue
            if keyword not in _VALUE_TYPES:
                _refuse(place, f"the keyword {excerpt(keyword)} is not supported")
            if not _is_valid(keyword, value):
                _refuse(place, f"{keyword!r} cannot be {excerpt(dumps(value))}")
            keywords[keyword] = value
        return keywords

    def _type(self, schema: Any, place: str, depth: int) -> JsonType:
        keywords = self._keywords(schema, place, depth)
        if keywords.pop("nullable", False):
            return Union([self._type(keywords, place, depth + 1), Enum([None])])
        if keywords.keys() == {"$ref"}:
            return self._reference(keywords["$ref"], place, depth)
        if "$ref" in keywords:
            reference = keywords.pop("$ref")
            target = self._keywords(self._target(reference, place), reference, depth)
            return self._type(_merged(target, keywords, place), reference, depth + 1)
        if "allOf" in keywords:
            for number, part in enumerate(keywords.pop("allOf")):
                own = self._keywords(part, _within(place, "allOf", number), depth)
                keywords = _merged(keywords, own, place)
            return self._type(keywords, place, depth + 1)
        if "anyOf" in keywords or "oneOf" in keywords:
            return self._union(keywords, place, depth)
        if "enum" in keywords or "const" in keywords:
            return self._enum(keywords, place, depth)
        names = _names(keywords["type"]) if "type" in keywords else _implied_names(keywords)
        if not names:
            return ANY
        return Union([self._concrete(name, keywords, place, depth) for name in names])

    def _target(self, reference: str, place: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            _refuse(place, f"'$ref' must point into the schema, unlike {excerpt(reference)}")
        target = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            _refuse(place, f"'$ref' points at {excerpt(reference)}, which does not exist")
        return target

    def _reference(self, reference: str, place: str, depth: int) -> Union:
        if reference not in self._references:
            union = self._references[reference] = Union([])
            union.options.append(self._type(self._target(reference, place), reference, depth + 1))
        return self._references[reference]

    def _union(self, keywords: Schema, place: str, depth: int) -> Union:
        keyword = "anyOf" if "anyOf" in keywords else "oneOf"
        options = keywords.pop(keyword)
        if len(options) > MAX_WIDTH:
            _refuse(place, f"{keyword!r} has more than {MAX_WIDTH} options")
        if "discriminator" in keywords:  # pydantic needs that key, even if it has a default.
            tag = {"required": [keywords.pop("discriminator")["propertyName"]]}
            keywords = _merged(keywords, tag, place)
        union = Union([])
        for number, option in enumerate(options):
            own_place = _within(place, keyword, number)
            own = self._keywords(option, own_place, depth)
            union.options.append(self._type(_merged(keywords, own, place), own_place, depth + 1))
        self._unions.append((place, union))
        if keyword == "oneOf":
            self._exclusive.append((place, union))
        return union

    def _enum(self, keywords: Schema, place: str, depth: int) -> Enum:
        keyword = "const" if "const" in keywords else "enum"
        values = [keywords.pop("const")] if keyword == "const" else keywords.pop("enum")
        rest = self._type(keywords, place, depth + 1)
        fitting = [value for value in values if _fits(rest, value)]
        if not fitting:
            _refuse(place, f"no value of {keyword!r} fits the keywords beside it")
        return Enum(fitting)

    def _concrete(self, name: str, keywords: Schema, place: str, depth: int) -> Concrete:
        if name == "object":
            return self._object(keywords, place, depth)
        if name == "array":
            return self._array(keywords, place, depth)
        if name in ("boolean", "null"):
            return Enum([True, False] if name == "boolean" else [None])
        limits = {key: keywords[key] for key in _KEYWORDS_OF[name] if key in keywords}
        if not limits:
            return Scalar(name)
        layout = {"x-guidance": {"whitespace_flexible": False}}
        rule = f"%json {dumps({'type': name, **limits, **layout})}"
        if fault := lark.fault_of(f"start: {rule}"):
            _refuse(place, f"{' with '.join(map(repr, limits))}: {fault}")
        return Scalar(name, rule)

    def _object(self, keywords: Schema, place: str, depth: int) -> Object:
        if keywords.get("propertyNames", {}) not in ({}, {"type": "string"}):
            _refuse(place, "the keyword 'propertyNames' is not supported")
        listed = keywords.get("properties", {})
        unlisted = keywords.get("additionalProperties", True)
        others = None
        if unlisted is not False:
            others = self._type(unlisted, _within(place, "additionalProperties"), depth + 1)
        properties = {
            key: self._type(held, _within(place, "properties", key), depth + 1)
            for key, held in listed.items()
        }
        required = keywords.get("required", [])
        for key in required:
            if key not in properties:
                if others is None:
                    _refuse(place, f"{excerpt(key)} is 'required', but not among the 'properties'")
                properties[key] = others
        if len(properties) > MAX_WIDTH:
            _refuse(place, f"it has more than {MAX_WIDTH} 'properties'")
        if "properties" in keywords and "additionalProperties" not in keywords:
            others = None  # More keys would be valid, but a model could only invent them.
        return Object(properties, frozenset(required), others)

    def _array(self, keywords: Schema, place: str, depth: int) -> Array:
        most = keywords.get("maxItems")
        prefix = [
            self._type(held, _within(place, "prefixItems", number), depth + 1)
            for number, held in enumerate(keywords.get("prefixItems", [])[:most])
        ]
        items = None
        if keywords.get("items") is False or most == len(prefix):
            most = len(prefix)
        else:
            items = self._type(keywords.get("items", True), _within(place, "items"), depth + 1)
        least = max(keywords.get("minItems", 0), len(prefix))
        if most is not None and least > most:
            _refuse(place, "'minItems' asks for more items than it may have")
        is_unique = keywords.get("uniqueItems", False) and items is not None and most != 1
        if keywords.get("uniqueItems") and len(prefix) + is_unique > 1:
            _refuse(place, "'uniqueItems' is not supported with 'prefixItems'")
        if is_unique:
            match options_of(items or ANY):
                case [Enum() as enum] if len(enum.values) <= lark.MAX_UNORDERED:
                    if least <= 1 and most is None:
                        return Array(enum, least=least, is_unique=True)
            _refuse(
                place,
                f"'uniqueItems' needs an 'enum' of at most {lark.MAX_UNORDERED} values as its "
                "'items', with no 'maxItems' and no 'minItems' above 1",
            )
        return Array(items, prefix, least, most)

    def _require_ends(self) -> None:
        """A type that must always hold itself has no finite value."""
        endless = {union: reference for reference, union in self._references.items()}

        references = set(endless)

        def ends(json_type: JsonType) -> bool:
            if isinstance(json_type, Union) and json_type in references:
                return json_type not in endless
            if isinstance(json_type, Union):
                return any(map(ends, json_type.options))
            return all(map(ends, _always_held(json_type)))

        while endless:
            before = len(endless)
            for union in reversed(list(endless)):
                if ends(union.options[0]):
                    del endless[union]
            if len(endless) == before:
                _refuse([*endless.values()][-1], "by '$ref' it must hold itself without end")


def _is_valid(keyword: str, value: Any) -> bool:
    if not issubclass(type(value), _VALUE_TYPES[keyword]):
        return False
    if keyword == "type":
        names = _names(value)
        return bool(names) and all(isinstance(n, str) and n in _KEYWORDS_OF for n in names)
    if keyword == "required":
        return all(isinstance(key, str) for key in value)
    if keyword == "discriminator":
        return isinstance(value.get("propertyName"), str)
    if _VALUE_TYPES[keyword] is int:
        return not isinstance(value, bool) and 0 <= value < 2**31
    return bool(value) or keyword not in ("enum", "anyOf", "oneOf")


def _names(types: str | list[str]) -> list[str]:
    return [types] if isinstance(types, str) else types


def _implied_names(keywords: Schema) -> list[str]:
    """A schema with `properties` and no `type` is meant for objects."""
    return [name for name, own in _KEYWORDS_OF.items() if keywords.keys() & own]


def _fits(json_type: JsonType, value: Any) -> bool:
    try:
        spell(json_type, value, [])
    except Mismatch:
        return False
    return True


def _merged(first: Schema, second: Schema, place: str) -> Schema:
    """One schema for the values that fit both."""
    for one, other in ((first, second), (second, first)):
        unlisted = other.get("properties", {}).keys() - one.get("properties", {}).keys()
        if unlisted and one.get("additionalProperties", True) is not True:
            _refuse(place, "'additionalProperties' cannot be combined with other 'properties'")
        if "items" in one and "prefixItems" in other and "prefixItems" not in one:
            _refuse(place, "'items' cannot be combined with other 'prefixItems'")
    merged = first | second
    for keyword in sorted(first.keys() & second.keys()):
        a, b = first[keyword], second[keyword]
        if keyword == "properties":
            both = {key: {"allOf": [a[key], b[key]]} for key in a.keys() & b.keys()}
            merged[keyword] = a | b | both
        elif keyword in ("required", "allOf"):
            merged[keyword] = a + b
        elif keyword == "$ref" and a != b:
            merged["allOf"] = [*merged.get("allOf", []), {"$ref": a}]
        elif keyword == "type" and (shared := [name for name in _names(a) if name in _names(b)]):
            merged[keyword] = shared
        elif dumps(a) != dumps(b):
            _refuse(place, f"two values of {keyword!r} cannot be combined")
    return merged


def _always_held(option: Concrete) -> Iterator[JsonType]:
    if isinstance(option, Object):
        yield from (option.properties[key] for key in option.required)
    if isinstance(option, Array):
        yield from option.prefix
        if option.items is not None and option.least > len(option.prefix):
            yield option.items


def _width(option: Concrete) -> int:
    if not isinstance(option, Object) or option.opens_with_tag:
        return 1
    return len(option.properties) - len(option.required) + 1


def _are_disjoint(first: JsonType, second: JsonType, *, by_keys: bool = True) -> bool:
    """Whether their types, their constants or one required key tell them apart."""
    for a, b in product(options_of(first), options_of(second)):
        if isinstance(a, Enum) and isinstance(b, Enum):
            differ = not a.spellings.keys() & b.spellings.keys()
        elif isinstance(a, Object) and isinstance(b, Object) and by_keys:
            differ = any(
                _are_disjoint(a.properties[key], b.properties[key], by_keys=False)
                for key in a.required & b.required
            )
        else:
            differ = not type_names(a) & type_names(b)
        if not differ:
            return False
    return True
