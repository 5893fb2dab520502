"""Reads expected rows, and compares two results. See docs/code.md for the rule."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from etude.core.text import excerpt

Value = int | float | str | None
Rows = Sequence[tuple[Value, ...]]

TOLERANCE = 1e-9
MAX_PAIRINGS = 2000
"""Tries at pairing the columns of two results. 60 columns in any order need fewer."""
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++(?:e[-+][0-9]++)?|e[-+][0-9]++)")


def as_value(cell: Any) -> Value:
    """A file does not keep 42 apart from "42", so neither does the comparison."""
    if isinstance(cell, str):
        if _INTEGER.fullmatch(cell):
            return int(cell)
        if _DECIMAL.fullmatch(cell):
            return float(cell)
        return unicodedata.normalize("NFC", cell).replace("\u00a0", " ")  # As answers are read.
    if isinstance(cell, int | float):
        return cell if cell == cell else None  # NaN is how pandas writes NULL.
    if cell is not None:
        raise ValueError(f"a value in its rows is itself a list or an object: {excerpt(str(cell))}")
    return None


def as_rows(rows: Iterable[Iterable[Any]]) -> Rows:
    return [tuple(map(as_value, row)) for row in rows]


@lru_cache(4096)
def expected_rows(answer: str) -> Rows:
    """From an answer that is no query. Raises `ValueError` if it holds no table."""
    if not answer.startswith(("[", "{")):
        return [(as_value(answer),)]
    try:
        parsed = json.loads(answer)
    except ValueError:
        raise ValueError(f"its rows {excerpt(answer)} are not valid JSON") from None
    items = parsed if isinstance(parsed, list) else [parsed]
    if all(isinstance(item, dict) for item in items):
        names = dict.fromkeys(chain.from_iterable(items))
        items = [[item.get(name) for name in names] for item in items]
    rows = as_rows(item if isinstance(item, list) else [item] for item in items)
    if len(set(map(len, rows))) > 1 or () in rows:
        raise ValueError("its rows must all have the same number of values, and at least one")
    return rows


def same_rows(expected: Rows, found: Rows, *, is_ordered: bool = False) -> bool:
    """With the same repeats, and with the columns in any order."""
    if expected == found:
        return True
    if len(expected) != len(found) or len(expected[0]) != len(found[0]):
        return False
    close = _close_numbers(chain(*expected, *found))
    expected = [tuple(close.get(value, value) for value in row) for row in expected]
    found = [tuple(close.get(value, value) for value in row) for row in found]
    if Counter(chain(*expected)) != Counter(chain(*found)):
        return False

    collect = list if is_ordered else Counter
    width = len(expected[0])
    waiting: list[tuple[int, ...]] = [(column,) for column in reversed(range(width))]
    for _ in range(MAX_PAIRINGS):
        if not waiting:
            break
        columns = waiting.pop()
        wanted = collect(row[: len(columns)] for row in expected)
        if wanted != collect(tuple(row[column] for column in columns) for row in found):
            continue
        if len(columns) == width:
            return True
        waiting += [(*columns, more) for more in reversed(range(width)) if more not in columns]
    return False


def _close_numbers(values: Iterable[Value]) -> dict[Value, Value]:
    """For each number within the tolerance of a smaller one, that one. Sums in another order
    differ in their last digits, but two whole numbers may be ids."""
    numbers = sorted({value for value in values if isinstance(value, int | float)})
    close: dict[Value, Value] = {}
    for low, high in pairwise(numbers):
        if _is_whole(low) and _is_whole(high):
            continue
        if math.isclose(low, high, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
            close[high] = close.get(low, low)
    return close


def _is_whole(number: int | float) -> bool:
    return isinstance(number, int) or (number.is_integer() and abs(number) < 2**53)
