"""A table's columns as numbers or as classes, and values as cells again."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from etude.core.errors import InputError
from etude.core.text import excerpt
from etude.lab.pictures import Array
from etude.lab.result import Report
from etude.lab.tables import MISSING, as_numbers, texts
from etude.tasks.cells import uses_decimal_commas
from etude.tasks.table import Table

FEWEST_ROWS, MOST_COLUMNS, MOST_CLASSES, MOST_CELLS = 20, 200, 30, 20_000_000


@dataclass(frozen=True)
class Column:
    """`classes` has a cell of each, as the file spells it. For numbers, `example` is one."""

    name: str
    values: Array
    classes: list[Any]
    example: Any = None
    decimals: int = 0
    has_commas: bool = False

    def cells(self, values: Array) -> list[Any]:
        """Numbers stay within the known ones, and are written as those are."""
        if self.classes:
            return [self.classes[int(value)] for value in values]
        within = values.clip(np.nanmin(self.values), np.nanmax(self.values))
        written = [f"{value:z.{self.decimals}f}" for value in within]
        if isinstance(self.example, str):
            return [text.replace(".", ",") if self.has_commas else text for text in written]
        kind = float if self.decimals and isinstance(self.example, int) else type(self.example)
        return [kind(text) for text in written]


def columns_of(table: Table, missing: list[str] | None, report: Report) -> list[Column]:
    names = table.names()
    if len(table.rows) < FEWEST_ROWS or len(names) > MOST_COLUMNS:
        raise InputError(
            f"fill takes {FEWEST_ROWS} rows or more, and up to {MOST_COLUMNS} columns."
        )
    if len(table.rows) * len(names) > MOST_CELLS:
        raise InputError(f"{table.source} has over {MOST_CELLS:,} cells, which is the limit.")
    gaps = MISSING if missing is None else {"", *(each.strip().casefold() for each in missing)}
    found = {name: _column(table, name, gaps, report) for name in names}
    if unused := [name for name, each in found.items() if each is None]:
        report.note(f"Left as they are, being empty or free text: {', '.join(unused)}.")
    columns = [each for each in found.values() if each is not None]
    if not any(np.isnan(each.values).any() for each in columns):
        raise InputError(f"{table.source} has no gap in a column of numbers or of classes.")
    return columns


def _column(table: Table, name: str, gaps: Collection[str], report: Report) -> Column | None:
    cells = texts(table, name, gaps)
    known, values = [row for row, cell in enumerate(cells) if cell], as_numbers(cells)
    words, spellings = [row for row in known if np.isnan(values[row])], set(cells) - {""}
    if 0 < len(words) < len(known) / 10:
        raise InputError(
            f"{table.origin(table.numbers[words[0]])}: {name} holds numbers, but here "
            f"{excerpt(cells[words[0]])}. If that is a gap, name it with --missing."
        )
    are_codes = any(re.fullmatch(r"0\d+", cell) for cell in spellings)
    if not (words or are_codes) and len(spellings) > 2:
        exponents = (Decimal(f"{v:.12g}").as_tuple().exponent for v in np.unique(values[known]))
        decimals = max(0, -min(map(int, exponents)))
        has_commas = uses_decimal_commas(list(spellings))
        return Column(name, values, [], table.rows[known[0]][name], decimals, has_commas)
    spelled = {cells[row].casefold(): table.rows[row][name] for row in reversed(known)}
    if not 0 < len(spelled) <= min(MOST_CLASSES, max(2, len(known) // 2)):
        return None
    are_like_na = all(re.fullmatch("[A-Z]{2}", cell) for cell in spellings)
    if gaps is MISSING and are_like_na and "NA" in texts(table, name, ()):
        raise InputError(
            f"In {name}, NA may be a class or a gap. Give --missing NA, or --missing ''."
        )
    if len(spelled) < len(spellings):
        report.note(f"In {name}, values that differ only in letter case were taken for one class.")
    places = {key: place for place, key in enumerate(sorted(spelled))}
    codes = np.array([places.get(cell.casefold(), np.nan) for cell in cells], float)
    return Column(name, codes, [spelled[key] for key in places])
