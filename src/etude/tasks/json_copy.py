"""Adds fields to the rows of a JSON file, and leaves every other character of it as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_decode = json.JSONDecoder().raw_decode
_next_token = re.compile(r"[^\s,:]").search
_Value = tuple[Any, int, int]
"""With its start and end in the text."""


def row_ends(text: str, rows: Sequence[Mapping[str, Any]], *, in_array: bool) -> list[int] | None:
    """Where each row's closing brace is. None unless all the rows are objects in the text.

    With `in_array`, they are in one array, which may be a member of an object.
    """
    if not in_array:
        return _closing_braces(_values(text, 0), rows)
    opening = len(text) - len(text.lstrip())
    if text[opening] == "[":
        return _closing_braces(_values(text, opening + 1), rows)
    for value, start, _ in _values(text, opening + 1):
        if value == rows:
            return _closing_braces(_values(text, start + 1), rows)
    return None


def with_fields(
    text: str, ends: Iterable[int], fields: Iterable[Mapping[str, Any]]
) -> Iterator[str]:
    """The pieces of the new text. `ends` is from `row_ends`."""
    done = 0
    for end, added in zip(ends, fields, strict=True):
        before = text[done:end].rstrip()
        comma = "" if before.endswith("{") else ", "
        yield before + comma + json.dumps(added, ensure_ascii=False)[1:-1]
        done += len(before)
    yield text[done:]


def _values(text: str, start: int) -> Iterator[_Value]:
    """Those that follow each other, up to the end of the array or object that they are in."""
    while (token := _next_token(text, start)) and token[0] not in "]}":
        value, start = _decode(text, token.start())
        yield value, token.start(), start


def _closing_braces(values: Iterable[_Value], rows: Sequence[object]) -> list[int] | None:
    ends = [end - 1 for value, _, end in values if isinstance(value, dict)]
    return ends if len(ends) == len(rows) else None
