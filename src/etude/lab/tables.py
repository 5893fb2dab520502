"""Columns of a file of rows, as text or as numbers."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.task import column_key
from etude.core.text import excerpt
from etude.lab.arguments import PathName
from etude.lab.scores import Floats
from etude.tasks.cells import as_text, uses_decimal_commas, with_decimal_point
from etude.tasks.columns import Wanted
from etude.tasks.readers.files import read_file
from etude.tasks.table import Table, from_grid, is_blank

MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a"}
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


class _Widest(Wanted):
    """The header is the first of the widest lines, whatever it names."""

    def roles_in(self, cells: Any) -> int:
        return 0


def read_table(file: PathName) -> Table:
    table = read_file(as_path(file), wanted := _Widest(needs_answer=False))
    lines = [line for line in table.grid if not all(map(is_blank, line[1]))]
    if lines and lines[0][0] < table.header:  # pandas and R give their index no name.
        number, (first, *rest) = lines[0]
        if is_blank(first) and sum(not is_blank(cell) for cell in rest) == len(table.columns) - 1:
            named = [(number, ["index", *rest]), *lines[1:]]
            table = from_grid(named, wanted, table.source, table.unit)
    if table.unsaved:
        raise table.unsaved_formula(min(table.unsaved.values()))
    if not table.rows:
        raise InputError(f"{file} has no rows.")
    return table


def find_column(table: Table, *names: str) -> str | None:
    """The first of these that it has, in any case and spacing."""
    spelled = {column_key(name): name for name in table.names()}
    return next((spelled[key] for key in map(column_key, names) if key in spelled), None)


def column(table: Table, *names: str) -> str:
    if (found := find_column(table, *names)) is None:
        known = ", ".join(table.names())
        raise InputError(f"{table.source} has no column {names[0]!r}. It has {known:.600}.")
    return found


def texts(table: Table, name: str, missing: Collection[str] = MISSING) -> list[str]:
    """Stripped, with "" for a gap."""
    cells = (as_text(row.get(name)).strip() for row in table.rows)
    return ["" if cell.casefold() in missing else cell for cell in cells]


def keys(table: Table, *names: str) -> list[str]:
    """A column that names things, in lower case. It may have no gaps."""
    name = column(table, *names)
    cells = [as_text(row.get(name)).strip().casefold() for row in table.rows]
    if "" in cells:
        raise InputError(f"{table.origin(table.numbers[cells.index('')])} has no {name}.")
    return cells


def as_numbers(cells: Sequence[str]) -> Floats:
    """NaN for a gap, and for what is no finite number."""
    if uses_decimal_commas([cell for cell in cells if cell]):
        cells = [with_decimal_point(cell) for cell in cells]

    def number(cell: str) -> float:
        if _THOUSANDS.fullmatch(cell):
            cell = cell.replace(",", "")
        try:
            return value if math.isfinite(value := float(cell.replace("−", "-"))) else math.nan
        except ValueError:
            return math.nan

    return np.array([number(cell) for cell in cells])


def numbers(table: Table, *names: str) -> Floats:
    """A column with a number in every row. Yes and true are 1."""
    name = column(table, *names)
    cells = [TRUTHS.get(cell.casefold(), cell) for cell in texts(table, name)]
    values = as_numbers(cells)
    for row in np.flatnonzero(np.isnan(values)):
        origin = table.origin(table.numbers[row])
        raise InputError(f"{origin}: {name} must be a number, and is {excerpt(cells[row])}.")
    return values
