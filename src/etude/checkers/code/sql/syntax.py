"""What the text of a query shows: whether it orders its rows, and whether it spells them out."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from etude.checkers.code.sql.rows import Value, as_value

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*+|/\*.*?(?:\*/|\Z))"""
    r"""|(?P<text>'(?:[^']|'')*+'?)"""
    r"""|(?P<number>\.?[0-9][\w.]*+)"""
    r"""|(?P<name>\w++|"(?:[^"]|"")*+"?|`[^`]*+`?|\[[^\]]*+\]?)"""
    r"""|(?P<sign>[<>!]=|<>|\S)""",
    re.DOTALL,
)
_AFTER_COLUMNS = ("from", "where", "group", "order", "limit", "union", "intersect", "except")
_NO_COLUMNS = ("distinct", "all", "as", "null", "true", "false")
_COUNTING = ("count", "sum", "total", "group_concat", "string_agg", "json_group_array")
"""Even of a constant, these depend on the number of rows."""
_CHOOSING = ("case", "iif", "coalesce", "ifnull")
_BOUNDING = ("<", ">", "<=", ">=", "!=", "<>", "between", "and", "limit", "offset")
SMALL = 1000
"""A whole number below this may well be in a query and in its result by chance."""


class Token(NamedTuple):
    kind: str
    text: str
    depth: int
    """Of the brackets around it."""

    @property
    def word(self) -> str:
        return self.text.lower()


_EDGE = Token("sign", "", 0)


def _tokens(query: str) -> Iterator[Token]:
    depth = 0
    for match in _TOKEN.finditer(query):
        if match[0] == ")":
            depth -= 1
        if match.lastgroup != "comment":
            yield Token(str(match.lastgroup), match[0], depth)
        if match[0] == "(":
            depth += 1


def is_ordered(query: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    return any(token.word == "order" and token.depth == 0 for token in _tokens(query))


def spells_out(query: str, values: Collection[Value], question: str) -> bool:
    """Whether a query whose result has `values` takes them from its own text."""
    tokens = list(_tokens(query))
    if set(values) <= {_value(token) for token in tokens if token.text[0] in "'\""}:
        tokens = [_as_text(token, values) for token in tokens]
    return _selects_constants(tokens) or _looks_up_its_result(tokens, values, question)


def _as_text(token: Token, values: Collection[Value]) -> Token:
    """SQLite reads a name in double quotes as text, if there is no such column."""
    if token.text.startswith('"') and _value(token) in values:
        return token._replace(kind="text")
    return token


def _value(token: Token) -> Value:
    if token.kind == "number":
        with suppress(ValueError):
            return float(token.text)
        return None
    quote = token.text[0]
    return as_value(token.text[1:-1].replace(2 * quote, quote))


def _selects_constants(tokens: list[Token]) -> bool:
    """As `SELECT 'Paris' FROM city LIMIT 1` does."""
    has_selected = is_selecting = False
    for before, token, after in zip([_EDGE, *tokens], tokens, [*tokens[1:], _EDGE], strict=False):
        if token.depth == 0 and token.word == "select":
            has_selected = is_selecting = True
        elif token.depth == 0 and token.word in _AFTER_COLUMNS:
            is_selecting = False
        elif is_selecting and _is_data(before, token, after):
            return False
    return has_selected


def _is_data(before: Token, token: Token, after: Token) -> bool:
    if token.text == "*":
        return before.word in ("select", "distinct", "all", ",", "(")
    if token.kind != "name" or token.word in _NO_COLUMNS:
        return False
    if after.text == "(":
        return token.word in _COUNTING
    is_alias = before.word == "as" or before.kind in ("text", "number")
    return not is_alias


def _looks_up_its_result(tokens: list[Token], values: Collection[Value], question: str) -> bool:
    """As `SELECT name FROM city WHERE name = 'Paris'` does, if the question does not name Paris:
    the whole result is in the query, and is all that the query adds to the question."""
    if any(token.word in _CHOOSING for token in tokens):
        return False
    constants = {
        _value(token)
        for before, token in zip([_EDGE, *tokens], tokens, strict=False)
        if token.kind in ("text", "number") and before.word not in _BOUNDING
    }
    asked = question.casefold()
    added = {value for value in constants if not _is_common(value, asked)}
    return bool(added) and added <= set(values) <= constants


def _is_common(value: Value, question: str) -> bool:
    if isinstance(value, str):
        return value.casefold() in question
    if value is None or (value % 1 == 0 and abs(value) < SMALL):
        return True
    return f"{value:.15g}" in question.replace(",", "")
