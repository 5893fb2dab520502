"""Writes rows to a file, in the format that its name asks for. Text never becomes a formula."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.tasks import xlsx
from etude.tasks.images import as_file, is_pil

Rows = Sequence[Mapping[str, Any]]
SEPARATORS = {".csv": ",", ".tsv": "\t"}
JSON_SUFFIXES = (".json", ".jsonl")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?%?")
_SURROGATE = re.compile("[\ud800-\udfff]")


def writer_for(path: Path) -> Callable[[Path, Rows], None]:
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]


def require_faithful(target: Path, rows: Rows, origin: Callable[[int], str], added: int) -> None:
    """Refuses rows that the format of `target` could only hold by changing them.

    `origin` names a row by its index, and `added` columns are yet to come.
    """
    suffix = target.suffix.lower()
    names = dict.fromkeys(name for row in rows for name in row)
    if suffix == ".xlsx" and (len(rows) >= xlsx.MAX_ROWS or len(names) + added > xlsx.MAX_COLUMNS):
        raise InputError(
            f"Cannot write {target}: a sheet holds at most {xlsx.MAX_ROWS:,} rows and "
            f"{xlsx.MAX_COLUMNS:,} columns. Give --out another format."
        )
    for name in names:
        if obstacle := _obstacle(name, suffix):
            raise InputError(f"Cannot write {target}: a column's name {obstacle}.")
    for index, row in enumerate(rows):
        for name, value in row.items():
            if obstacle := _obstacle(value, suffix):
                raise InputError(
                    f"Cannot write {target}: in {origin(index)}, the column {name!r} {obstacle}."
                )


def _obstacle(value: Any, suffix: str) -> str | None:
    """Why a file of this format cannot hold the value."""
    if isinstance(value, int | float | None):
        return None
    try:
        text = value if isinstance(value, str) else _json(value, _refusing_bytes)
    except _HoldsBytes:
        return None if suffix == ".parquet" else "holds bytes or an image. Give --out a .parquet"
    except (TypeError, ValueError, RecursionError):
        return "is nested too deeply, or has keys that are not text"
    advice = "Give --out a .jsonl file"
    if suffix not in JSON_SUFFIXES and _SURROGATE.search(text):
        return f"holds half of a surrogate pair, which is not Unicode text. {advice}"
    if suffix == ".xlsx" and len(text) > xlsx.MAX_TEXT:
        return f"has {len(text):,} characters, and a cell holds {xlsx.MAX_TEXT:,}. {advice}"
    if suffix == ".xlsx" and (found := xlsx.NOT_IN_XML.search(text)):
        return f"has the control character U+{ord(found[0]):04X}, which a cell cannot. {advice}"
    return None


class _HoldsBytes(Exception):
    pass


def _refusing_bytes(value: Any) -> Any:
    if isinstance(value, bytes | bytearray) or is_pil(value):
        raise _HoldsBytes
    return _for_json(value)


def free_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Names for added columns. One that is taken gets a prefix, so nothing is overwritten."""
    used = {name.strip().casefold() for name in taken}
    names = []
    for name in wanted:
        while name.strip().casefold() in used:
            name = f"etude_{name}"
        used.add(name.strip().casefold())
        names.append(name)
    return names


def inert(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula and not _NUMBER.fullmatch(value) else value


def as_cell(value: Any) -> Any:
    """A number, a boolean, None or text. A nested value becomes JSON."""
    if isinstance(value, str | int | float | None):
        return value
    value = _plain(value)
    if isinstance(value, list | tuple | dict):
        return _json(value)
    return value if isinstance(value, int | float | None) else str(value)


def _plain(value: Any) -> Any:
    """Python's own type for one of NumPy's, pandas' or Pillow's."""
    if is_pil(value):
        return as_file(value)
    if isinstance(value, list) and any(map(is_pil, value)):
        return list(map(_plain, value))
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ in ("datetime64", "timedelta64"):  # `tolist` can give a bare count.
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _for_json(value: Any) -> Any:
    plain = _plain(value)
    return str(value) if plain is value else plain


def _json(value: Any, default: Callable[[Any], Any] = _for_json) -> str:
    return json.dumps(value, ensure_ascii=False, default=default)


def grid_of(rows: Rows) -> list[list[Any]]:
    """With the header first."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [list(names), *([as_cell(row.get(name)) for name in names] for row in rows)]


def write_grid(path: Path, grid: Iterable[Sequence[Any]], separator: str) -> None:
    # Excel reads UTF-8 only after a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(grid)


def _write_json(path: Path, rows: Rows) -> None:
    path.write_text(_json(rows) + "\n", encoding="utf-8", errors="backslashreplace")


def _write_lines(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_json(row) + "\n" for row in rows)


def _delimited(separator: str) -> Callable[[Path, Rows], None]:
    def write(path: Path, rows: Rows) -> None:
        write_grid(path, ([*map(inert, cells)] for cells in grid_of(rows)), separator)

    return write


def _write_workbook(path: Path, rows: Rows) -> None:
    path.write_bytes(xlsx.new_workbook(grid_of(rows)))


def _write_parquet(path: Path, rows: Rows) -> None:
    import pyarrow
    import pyarrow.parquet

    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: parquet_column([_plain(row.get(name)) for row in rows]) for name in names}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def parquet_column(values: list[Any]) -> Any:
    """Of the values' own type if they come back the same from a file, and else of JSON text."""
    import pyarrow
    import pyarrow.parquet

    try:
        column, file = pyarrow.array(values), pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.table({"values": column}), file)
        read = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.getvalue())).read()
        if all(map(_is_same, values, read["values"].to_pylist())):
            return column
    except (pyarrow.ArrowException, OverflowError, OSError, TypeError, ValueError):
        pass  # Mixed types, an empty object, or nesting deeper than Parquet's readers allow.
    present = (None if _is_nan(value) else as_cell(value) for value in values)
    return pyarrow.array([v if isinstance(v, str | None) else _json(v) for v in present])


def _is_same(one: Any, other: Any) -> bool:
    one = _plain(one)
    if isinstance(one, list | tuple) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key]) for key in one)
    return bool(one == other) or (_is_nan(one) and _is_nan(other))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


_WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".json": _write_json,
    ".jsonl": _write_lines,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}
