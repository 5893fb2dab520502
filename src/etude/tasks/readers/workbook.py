"""Excel workbooks."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.text import describe
from etude.tasks.columns import Wanted
from etude.tasks.readers.raw import check_size
from etude.tasks.table import HEADER_SEARCH_ROWS, Line, Table, find_header, from_grid, is_blank


def read_workbook(path: Path, wanted: Wanted) -> Table:
    import openpyxl

    def lines(sheet: Any) -> Iterator[Line]:
        sheet.reset_dimensions()  # Some programs record them wrongly.
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_shown(cell) for cell in row]
            if not all(map(is_blank, cells)):
                yield number, cells

    def roles(sheet: Any) -> int:
        return find_header(list(islice(lines(sheet), HEADER_SEARCH_ROWS)), wanted)[0][0]

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).filelist))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheet = max(visible, key=lambda sheet: (roles(sheet), sheet is book.active))
            table = from_grid(lines(sheet), wanted, str(path), "row")
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable xlsx workbook. {describe(error)}") from None
    table.sheet = sheet.title
    if len(visible) > 1:
        table.notes.append(f"{path}: only the sheet {sheet.title!r} is read.")
    return table


def _shown(cell: Any) -> Any:
    """A cell's value as the spreadsheet shows it, where that differs in meaning."""
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        if cell.number_format.endswith("%"):
            return f"{value * 100:.13g}%"
        if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
            return str(value).zfill(len(cell.number_format))
    return value
