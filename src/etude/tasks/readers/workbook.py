"""Excel workbooks."""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from etude.core.errors import InputError
from etude.core.text import describe
from etude.tasks.columns import Wanted
from etude.tasks.readers.number_formats import Moment, shown_moment, shown_number
from etude.tasks.readers.raw import check_size
from etude.tasks.table import HEADER_SEARCH_ROWS, Line, Table, find_header, from_grid, is_blank


def read_workbook(path: Path, wanted: Wanted) -> Table:
    import openpyxl

    def roles(sheet: Any) -> int:
        return find_header(list(islice(_Sheet(sheet).lines(), HEADER_SEARCH_ROWS)), wanted)[0][0]

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).filelist))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            chosen = max(visible, key=lambda sheet: (roles(sheet), sheet is book.active))
            sheet = _Sheet(chosen)
            table = from_grid(sheet.lines(), wanted, str(path), "row")
            table.sheet = chosen.title
            table.shown = {
                n: sheet.shown[i] for i, n in enumerate(table.columns) if i in sheet.shown
            }
            if sheet.valueless:
                _find_unsaved(file, table, sheet)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable xlsx workbook. {describe(error)}") from None
    if len(visible) > 1:
        table.notes.append(f"{path}: only the sheet {table.sheet!r} is read.")
    return table


class _Sheet:
    """
    Attributes:
        shown: By column index and row number, the text of each formatted number or date.
        valueless: The row number and column index of each cell that is there and has no value.
        filled: The numbers of the rows that have any.
    """

    def __init__(self, sheet: Any) -> None:
        self._sheet = sheet
        self.shown: dict[int, dict[int, Any]] = defaultdict(dict)
        self.valueless: set[tuple[int, int]] = set()
        self.filled: set[int] = set()

    def lines(self) -> Iterator[Line]:
        for number, row in _rows(self._sheet):
            values: dict[int, Any] = {}
            for cell in row:
                index = cell.column - 1
                if not is_blank(cell.value):
                    values[index] = _stored(cell)
                    if (text := _shown(cell)) is not None:
                        self.shown[index][number] = text
                elif cell.value is not None:
                    values[index] = cell.value
                elif cell.data_type == "n":  # A formula that gave empty text has another type.
                    self.valueless.add((number, index))
            if not all(map(is_blank, values.values())):
                self.filled.add(number)
                yield number, [values.get(index) for index in range(max(values) + 1)]


def _rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Only the cells that the file holds, however far apart they lie."""
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # Some programs record them wrongly.
    for number, row in enumerate(sheet.iter_rows(), 1):
        if row:
            yield number, [cell for cell in row if cell is not EMPTY_CELL]


def _find_unsaved(file: IO[bytes], table: Table, sheet: _Sheet) -> None:
    """A program that writes formulas does not compute them. Only a second pass, which reads
    formulas, tells such a cell from an empty one that has a format."""
    import openpyxl

    left_out = sheet.filled - set(table.numbers)  # The header, and any titles or totals.
    for number, row in _rows(openpyxl.load_workbook(file, read_only=True)[table.sheet]):
        for cell in row:
            index = cell.column - 1
            if cell.data_type != "f" or (number, index) not in sheet.valueless:
                continue
            if not table.rows:
                raise table.unsaved_formula(number)
            if number > table.header and number not in left_out and index < len(table.columns):
                name = table.columns[index]
                table.unsaved.setdefault(name, number)
                table.shown.setdefault(name, {})[number] = "= a formula"  # So it counts as filled.


def _stored(cell: Any) -> Any:
    """A cell's value, unrounded, with what its format adds to its meaning."""
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        if cell.number_format.endswith("%"):
            return f"{value * 100:.13g}%"
        if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
            return str(value).zfill(len(cell.number_format))
    return value


def _shown(cell: Any) -> str | None:
    value = cell.value
    if isinstance(value, Moment):
        return shown_moment(value, cell.number_format)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return shown_number(value, cell.number_format)
    return None
