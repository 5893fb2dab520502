"""CSV and its relatives."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.tasks.columns import Wanted
from etude.tasks.readers.raw import MAX_BYTES, read_text
from etude.tasks.table import HEADER_SEARCH_ROWS, Line, Table, find_header, from_grid

SEPARATORS = ",;\t|"
HEAD = 2**20


def read_delimited(path: Path, wanted: Wanted) -> Table:
    text = read_text(path)
    csv.field_size_limit(MAX_BYTES - 1)

    def likeness(separator: str) -> tuple[int, int]:
        top = islice(_lines(path, text[:HEAD], separator), HEADER_SEARCH_ROWS)
        return find_header(list(top), wanted)[0]

    separator = max("\t" + SEPARATORS if ".tsv" in path.name.lower() else SEPARATORS, key=likeness)
    try:
        grid = list(_lines(path, text, separator, strict=True))
    except InputError:
        if separator != "\t":
            raise
        grid = list(_lines(path, text, separator, quoting=csv.QUOTE_NONE))  # TSV may not quote.
    table = from_grid(grid, wanted, str(path), "line")
    table.separator, table.grid = separator, grid
    return table


def _lines(path: Path, text: str, separator: str, **dialect: Any) -> Iterator[Line]:
    space_before_quotes = bool(re.search(rf'{re.escape(separator)} +"(?!")', text))
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=space_before_quotes, **dialect
    )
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
