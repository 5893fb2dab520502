"""Writes a table again with columns added. In its own format, its layout is kept too."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.tasks.table import Table
from etude.tasks.writers import free_names, inert, put_cell, write_grid, writer_for

Cells = Sequence[str | float | None]


def annotated_rows(
    table: Table, names: Sequence[str], added: Sequence[Cells]
) -> list[dict[str, Any]]:
    names = free_names(names, table.names())
    pairs = zip(table.rows, added, strict=True)
    return [row | dict(zip(names, cells, strict=True)) for row, cells in pairs]


def annotate(
    table: Table, names: Sequence[str], added: Sequence[Cells], target: Path, path: Path
) -> None:
    """Writes to `path` in the format of `target`. `added` has the new cells of each row."""
    suffix, names = target.suffix.lower(), free_names(names, table.names())
    by_number = {table.header: names} | dict(zip(table.numbers, added, strict=True))
    if suffix != Path(table.source).suffix.lower():
        writer_for(target)(path, annotated_rows(table, names, added))
    elif table.separator is not None:
        _copy_grid(table, table.separator, by_number, path)
    elif table.sheet is not None:
        _copy_workbook(table, by_number, path)
    elif suffix == ".parquet":
        _copy_parquet(table, names, added, path)
    else:
        writer_for(target)(path, annotated_rows(table, names, added))


def _copy_grid(table: Table, separator: str, added: Mapping[int, Cells], path: Path) -> None:
    width = max(len(cells) for number, cells in table.grid if number in added)
    grid = (
        [*cells, *[""] * (width - len(cells)), *map(inert, added[number])]
        if number in added
        else cells
        for number, cells in table.grid
    )
    write_grid(path, grid, separator)


def _copy_workbook(table: Table, added: Mapping[int, Cells], path: Path) -> None:
    import openpyxl

    with Path(table.source).open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file)
    sheet = book[table.sheet]
    width = max(cell.column for row in sheet.iter_rows() for cell in row if cell.value is not None)
    width = max([width, *(merged.max_col for merged in sheet.merged_cells.ranges)])
    for number, cells in added.items():
        for column, value in enumerate(cells, width + 1):
            put_cell(sheet, number, column, value)
    book.save(path)


def _copy_parquet(table: Table, names: Sequence[str], added: Sequence[Cells], path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    data = pyarrow.parquet.read_table(table.source)
    for name, values in zip(names, zip(*added, strict=True), strict=True):
        is_number = any(isinstance(value, float) for value in values)
        data = data.append_column(
            name, pyarrow.array(values, None if is_number else pyarrow.string())
        )
    pyarrow.parquet.write_table(data, path)
