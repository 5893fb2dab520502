"""Reads files and Python objects into tables."""

import csv
import datetime
import gzip
import io
import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.text import describe
from etude.tasks.columns import Wanted
from etude.tasks.table import HEADER_SEARCH_ROWS, Line, Table, find_header, from_grid, is_blank

MAX_BYTES = 2**31
"""Of one file, after any decompression."""
SEPARATORS = ",;\t|"


def read_file(path: Path, wanted: Wanted) -> Table:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.exists():
        raise InputError(f"The file {path} does not exist.")
    if path.is_dir() or suffix not in _READERS:
        raise InputError(f"{path} is not a kind of file that etude reads: {', '.join(_READERS)}.")
    try:
        if not (size := path.stat().st_size):
            raise InputError(f"{path} is empty.")
        _check_size(path, size)
        return _READERS[suffix](path, wanted)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None


def read_objects(items: Any, source: str, unit: str = "item") -> Table:
    """From mappings, (prompt, answer) pairs or bare prompts; or a Dataset or a DataFrame."""
    if hasattr(items, "to_dict") and hasattr(items, "iloc"):
        items = items.to_dict("records")
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise InputError(
            f"{source} must be a file, a list of rows or one split of a data set, "
            f"not a {type(items).__name__}."
        )
    # A datasets.ClassLabel holds an index, and its name is the answer.
    features = getattr(items, "features", None) or {}
    classes = {name: f.names for name, f in features.items() if hasattr(f, "int2str")}
    table = Table(source, unit)
    for number, item in enumerate(items, 1):
        row = _as_row(item, table.origin(number))
        for name, names in classes.items():
            row[name] = None if row[name] is None or row[name] < 0 else names[row[name]]
        table.add(number, row)
    return table


def _as_row(item: Any, origin: str) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if isinstance(item, str):
        return {"prompt": item}
    if isinstance(item, list) and item and all(isinstance(part, Mapping) for part in item):
        return {"messages": item}
    if isinstance(item, tuple | list) and len(item) == 2:
        return {"prompt": item[0], "answer": item[1]}
    raise InputError(f"{origin} is not an object with named fields.")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES / 2**30:g} GiB, which is the limit.")


def _read_text(path: Path) -> str:
    """With `\\n` for every line end, and without a Markdown code fence around it."""
    data = bytearray()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while block := file.read(2**24):
            data += block
            _check_size(path, len(data))
    text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return text[text.index("\n") : text.rindex("\n```")]
    return text


def _read_delimited(path: Path, wanted: Wanted) -> Table:
    text = _read_text(path)
    csv.field_size_limit(MAX_BYTES - 1)

    def lines(part: str, separator: str, quoting: Any, *, strict: bool) -> Iterator[Line]:
        reader = csv.reader(
            io.StringIO(part),
            delimiter=separator,
            skipinitialspace=True,
            strict=strict,
            quoting=quoting,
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

    def likeness(separator: str) -> tuple[int, int]:
        top = islice(
            lines(text[: 2**20], separator, csv.QUOTE_MINIMAL, strict=False), HEADER_SEARCH_ROWS
        )
        return find_header(list(top), wanted)[0]

    separator = max("\t" + SEPARATORS if ".tsv" in path.name.lower() else SEPARATORS, key=likeness)
    try:
        grid = list(lines(text, separator, csv.QUOTE_MINIMAL, strict=True))
    except InputError:
        if separator != "\t":
            raise
        grid = list(
            lines(text, separator, csv.QUOTE_NONE, strict=True)
        )  # Plain TSV has no quoting.
    return from_grid(grid, wanted, str(path), "line")


def _read_json(path: Path, wanted: Wanted) -> Table:
    """One value a line, or one array, or an object that holds one array or one array a column."""
    text = _read_text(path)
    decode, skip = json.JSONDecoder().raw_decode, re.compile(r"\S").search
    values, line, counted, end = [], 1, 0, 0
    while start := skip(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = decode(text, counted)
        except ValueError as error:
            reason = getattr(error, "msg", "a number is too long")
            if text.startswith("//", counted):
                reason = "JSON has no comments"
            elif text[counted : getattr(error, "pos", 0)].rstrip().endswith(","):
                reason += ", after a comma"
            place = (
                line
                if ".jsonl" in path.name.lower() and text[counted] == "{"
                else getattr(error, "lineno", line)
            )
            raise InputError(f"{path}, line {place}, is not valid JSON: {reason}.") from None
        values.append((line, value))

    if len(values) == 1 and (records := _records(values[0][1], wanted)) is not None:
        return read_objects(records, str(path), "record")
    table = Table(str(path), "line")
    for line, value in values:
        table.add(line, _as_row(value, table.origin(line)))
    return table


def _records(value: Any, wanted: Wanted) -> list[Any] | None:
    """The rows of a file that is one JSON value, or None if that value is itself a row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    lists = [item for item in value.values() if isinstance(item, list) and item]
    tables = [i for i in lists if isinstance(i[0], dict) and wanted.roles_in(i[0])]
    if len(tables) == 1 and not any(isinstance(value.get(k), str) for k in ("prompt", "question")):
        return tables[0]
    is_columns = len(lists) == len(value) and len({len(item) for item in lists}) == 1
    if is_columns and not any(isinstance(item[0], dict) for item in lists):
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    return None


def _read_parquet(path: Path, wanted: Wanted) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_size(path, sum(group.total_byte_size for group in groups))
            rows = (row for batch in file.iter_batches() for row in batch.to_pylist())
            return read_objects(rows, str(path), "row")
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file. {describe(error)}") from None


def _read_workbook(path: Path, wanted: Wanted) -> Table:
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
            _check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).filelist))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheet = max(visible, key=roles)
            table = from_grid(lines(sheet), wanted, str(path), "row")
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable xlsx workbook. {describe(error)}") from None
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


_READERS: dict[str, Callable[[Path, Wanted], Table]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".txt": _read_delimited,
    ".json": _read_json,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_workbook,
}
