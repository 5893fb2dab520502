"""From JSON types to a grammar, in the layout of `json.dumps`, with no free whitespace."""

from collections.abc import Sequence

from etude.constraints import spans
from etude.constraints.json_types import (
    ANY_KEY,
    Array,
    Concrete,
    Enum,
    JsonType,
    Object,
    Path,
    Scalar,
    dumps,
    options_of,
)
from etude.constraints.lark import Grammar, literal
from etude.constraints.spans import SpanField, Unit

# Only the escapes of json.dumps, so that a listed key cannot come again in another spelling.
_TERMINALS = r"""STRING: /"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00(?:0[0-7bef]|1[0-9a-f]))*"/
INTEGER: /-?(?:0|[1-9][0-9]*)/
NUMBER: INTEGER /\.[0-9]+/? /[eE][+-]?[0-9]{1,3}/?
PROSE: /[^\s{\[](?s:.*)/
"""
_COMMA = ", "


class JsonGrammar:
    """All but the spans is written once, and each prompt adds those.

    Each of JSON's tokens is a lexeme of its own. llguidance's lexer is greedy, so a longer lexeme
    would hide an option of a union that begins in the same way.
    """

    def __init__(self, root: JsonType, fields: Sequence[SpanField], *, or_prose: bool) -> None:
        self._grammar = Grammar()
        self._fields = {field.path: field for field in fields}
        self._leading = {path[:end] for path in self._fields for end in range(len(path) + 1)}
        self._rules: dict[tuple[JsonType, Path | None], str] = {}
        self._units: set[Unit] = set()
        start = self._rule(root, ())
        self._shared = self._grammar.text(f"{start} | PROSE" if or_prose else start) + _TERMINALS

    def text(self, source: str) -> str:
        lines = (
            f"{unit.upper()}: {spans.terminal(source, unit) or 'STRING'}\n"
            for unit in sorted(self._units)
        )
        return self._shared + "".join(lines)

    def _rule(self, json_type: JsonType, path: Path | None) -> str:
        """`path` is None where no span lies below, so that a type has one rule for all those."""
        if path not in self._leading:
            path = None
        if (json_type, path) not in self._rules:
            name = self._rules[json_type, path] = self._grammar.rule()
            bodies = [self._body(option, path) for option in options_of(json_type)]
            self._grammar.define(name, " | ".join(bodies))
        return self._rules[json_type, path]

    def _body(self, option: Concrete, path: Path | None) -> str:
        match option:
            case Enum():
                return self._grammar.one_of(option.spellings.values())
            case Scalar():
                return option.rule or self._scalar(option, path)
            case Array():
                return f'"[" {self._items(option, path)} "]"'
        return f'"{{" {self._members(option, path)} "}}"'

    def _scalar(self, scalar: Scalar, path: Path | None) -> str:
        if scalar.type != "string" or path is None or path not in self._fields:
            return scalar.type.upper()
        field = self._fields[path]
        self._units.add(field.unit)
        if not field.exceptions:
            return field.unit.upper()
        return f"{field.unit.upper()} | {self._grammar.one_of(map(dumps, field.exceptions))}"

    def _items(self, array: Array, path: Path | None) -> str:
        written = [self._rule(held, path) for held in array.prefix]
        if array.items is None:
            return f" {literal(_COMMA)} ".join(written)
        if array.is_unique:
            assert isinstance(array.items, Enum)
            values = [literal(text) for text in array.items.spellings.values()]
            items = self._grammar.subset(values, _COMMA)
        else:
            item = self._rule(array.items, path)
            written = written or [item]
            least = max(0, array.least - len(written))
            most = "" if array.most is None else array.most - len(written)
            items = f" {literal(_COMMA)} ".join(written)
            if most != 0:
                items += f" ({literal(_COMMA)} {item}){{{least},{most}}}"
        return items if array.least else f"({items})?"

    def _members(self, shape: Object, path: Path | None) -> str:
        def member(key_lexeme: str, key: str, held: JsonType) -> str:
            below = None if path is None else shape.path_to(key, path)
            return f'{key_lexeme} ": " {self._rule(held, below)}'

        listed = [member(literal(dumps(key)), key, held) for key, held in shape.properties.items()]
        if not listed:
            if shape.others is None:
                return ""
            other = member("STRING", ANY_KEY, shape.others)
            return f"({other} ({literal(_COMMA)} {other})*)?"
        extra = None
        if shape.others is not None:
            taken = self._grammar.one_of(map(dumps, shape.properties))
            extra = member(self._grammar.terminal(f"STRING & ~{taken}"), ANY_KEY, shape.others)
        members = self._grammar.subset(
            listed,
            _COMMA,
            required={place for place, key in enumerate(shape.properties) if key in shape.required},
            extra=extra,
            opens_with_first=shape.opens_with_tag,
        )
        return members if shape.required else f"{members}?"
