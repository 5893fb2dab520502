"""CSV and its relatives."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.tasks.columns import Wanted
from etude.tasks.readers.raw import MAX_BYTES, read_text
from etude.tasks.table import (
    HEADER_SEARCH_ROWS,
    Line,
    Table,
    check_rows,
    find_header,
    from_grid,
    may_have_too_many_rows,
)

SEPARATORS = ",;\t|"
HEAD = 2**20


def read_delimited(path: Path, wanted: Wanted) -> Table:
    text = read_text(path, keep_line_ends=True)
    csv.field_size_limit(MAX_BYTES - 1)

    def likeness(separator: str) -> tuple[int, bool, int]:
        """Without known names, the lines' being equally wide tells more than their width."""
        top = list(islice(_lines(path, text[:HEAD], separator), HEADER_SEARCH_ROWS))
        roles, width = find_header(top, wanted)[0]
        is_even = width > 1 and len({len(cells) for _, cells in top if cells}) == 1
        return roles, is_even and not roles, width

    separator = max("\t" + SEPARATORS if ".tsv" in path.name.lower() else SEPARATORS, key=likeness)
    if may_have_too_many_rows(text):
        check_rows(str(path), _count_rows(path, text, separator, wanted))
    grid = (
        _tabbed(path, text)
        if separator == "\t"
        else list(_lines(path, text, separator, strict=True))
    )
    table = from_grid(grid, wanted, str(path), "line")
    table.separator, table.grid = separator, grid
    table.has_returns = "\r" in text and any("\r" in cell for _, cells in grid for cell in cells)
    return table


def _count_rows(path: Path, text: str, separator: str, wanted: Wanted) -> int:
    """Those below the header, without keeping any."""
    filled = (line for line in _lines(path, text, separator) if "".join(line[1]).strip())
    if not (top := list(islice(filled, HEADER_SEARCH_ROWS))):
        return 0
    index = find_header(top, wanted)[1]
    return sum(cells != top[index][1] for _, cells in chain(top[index + 1 :], filled))


def _tabbed(path: Path, text: str) -> list[Line]:
    """Spreadsheets quote their TSV, and programs often do not: a quote is then just a character."""
    plain = list(_lines(path, text, "\t", quoting=csv.QUOTE_NONE))
    try:
        quoted = list(_lines(path, text, "\t", strict=True))
    except InputError:
        return plain
    widths = {len(cells) for _, cells in plain if cells}
    swallows_rows = len(quoted) < len(plain) and len(widths) == 1 and widths != {1}
    return plain if swallows_rows else quoted


def _without_padding(text: str, separator: str) -> str:
    """Without the spaces before a quoted cell. Those before any other cell are its own."""
    mark = re.escape(separator)
    if not re.search(rf'{mark} +"', text):
        return text
    cell = r'"(?:[^"]++|"")*+"'
    padded = rf' ++(?="(?!")){cell}(?=[{mark}\r\n]|\Z)'
    return re.sub(rf"(?<![^{mark}\r\n])(?:{cell}|{padded})", lambda m: m[0].lstrip(" "), text)


def _lines(path: Path, text: str, separator: str, **dialect: Any) -> Iterator[Line]:
    if dialect.get("quoting") != csv.QUOTE_NONE:
        text = _without_padding(text, separator)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, **dialect)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: a quote is misplaced or never closed ({error}). "
            'Put quotes around the whole cell, and write "" for a quote inside it.'
        ) from None
