"""Writes rows to a file, in the format that its name asks for. Text never becomes a formula."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.paths import as_path

Rows = Sequence[Mapping[str, Any]]
MAX_CELL = 32_767
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?%?")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def writer_for(path: Path) -> Callable[[Path, Rows], None]:
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]


def check_target(target: Path, sources: Iterable[str] = ()) -> None:
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: --out must be a file in a folder that exists.")
    paths = (as_path(source) for source in sources)
    if target.exists() and any(path.exists() and target.samefile(path) for path in paths):
        raise InputError(f"--out would overwrite {target}, which is being read. Choose another.")


def free_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Names for added columns. One that is taken gets a prefix, so nothing is overwritten."""
    used = {name.strip().casefold() for name in taken}

    def free(name: str) -> str:
        return free(f"etude_{name}") if name in used else name

    return [free(name) for name in wanted]


def inert(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return _json(value)
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula and not _NUMBER.fullmatch(value) else value


def write_grid(path: Path, grid: Iterable[Sequence[Any]], separator: str) -> None:
    # Excel reads UTF-8 only after a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(grid)


def put_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    if isinstance(value, int | float | None):
        sheet.cell(row, column, value)
    else:
        text = _json(value) if isinstance(value, list | dict) else str(value)
        sheet.cell(row, column, _NOT_IN_XML.sub("\ufffd", text)[:MAX_CELL]).data_type = "s"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _grid(rows: Rows) -> list[list[Any]]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [list(names), *([row.get(name) for name in names] for row in rows)]


def _write_json(path: Path, rows: Rows) -> None:
    path.write_text(_json(rows) + "\n", encoding="utf-8", errors="backslashreplace")


def _write_lines(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_json(row) + "\n" for row in rows)


def _delimited(separator: str) -> Callable[[Path, Rows], None]:
    return lambda path, rows: write_grid(path, ([*map(inert, r)] for r in _grid(rows)), separator)


def _write_workbook(path: Path, rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook()
    for number, cells in enumerate(_grid(rows), 1):
        for column, value in enumerate(cells, 1):
            put_cell(book.active, number, column, value)
    book.save(path)


def _write_parquet(path: Path, rows: Rows) -> None:
    import pyarrow
    import pyarrow.parquet

    def column(values: list[Any]) -> Any:
        try:
            return pyarrow.array(values)
        except (pyarrow.ArrowException, OverflowError):  # Mixed types, which only text can hold.
            return pyarrow.array([v if isinstance(v, str | None) else _json(v) for v in values])

    columns = {name: column(values) for name, *values in zip(*_grid(rows), strict=True)}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


_WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".json": _write_json,
    ".jsonl": _write_lines,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}
