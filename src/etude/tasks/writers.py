"""Writes rows to a file, in the format that its name asks for."""

import csv
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.core.errors import InputError

Rows = Sequence[Mapping[str, Any]]
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?%?")


def writer_for(path: Path) -> Callable[[Path, Rows], None]:
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _write_json(path: Path, rows: Rows) -> None:
    path.write_text(_json(rows) + "\n", encoding="utf-8", errors="backslashreplace")


def _write_lines(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_json(row) + "\n" for row in rows)


def _inert(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return _json(value)
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula and not _NUMBER.fullmatch(value) else value


def _delimited(separator: str) -> Callable[[Path, Rows], None]:
    def write(path: Path, rows: Rows) -> None:
        names = list(dict.fromkeys(name for row in rows for name in row))
        # Excel reads UTF-8 only after a byte-order mark.
        with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, delimiter=separator)
            writer.writerow(map(_inert, names))
            writer.writerows([_inert(row.get(name)) for name in names] for row in rows)

    return write


_WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".json": _write_json,
    ".jsonl": _write_lines,
}
