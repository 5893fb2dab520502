"""Rows with named cells, and how to find them in a grid that a person laid out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.task import column_key as key
from etude.core.text import count
from etude.tasks.columns import Wanted
from etude.tasks.readers.raw import plain_line_ends

HEADER_SEARCH_ROWS = 30
MAX_ROWS = 5_000_000
_TOTALS = {"total", "totals", "sum", "grand_total", "subtotal"}

Line = tuple[int, Sequence[Any]]


@dataclass
class Table:
    source: str
    unit: str
    """What `numbers` count: lines, rows or records."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    header: int = 0
    """The number of the header's line or row. With the next three, it lets a file be copied."""
    separator: str | None = None
    grid: Sequence[Line] = ()
    sheet: str | None = None
    columns: list[str] = field(default_factory=list)
    """The names in the header, by position."""
    has_returns: bool = False
    """Whether a cell of a delimited file has line ends other than `\\n`."""
    shown: dict[str, dict[int, Any]] = field(default_factory=dict)
    """By column and number, what a person sees where that is not the stored value: a formatted
    number, or the name of a class."""
    unsaved: dict[str, int] = field(default_factory=dict)
    """By column, the number of the first row with a formula whose value is not stored."""
    pads_objects: bool = False
    """Whether an object has null for each key that only other rows' objects have, as in Arrow."""
    json_columns: frozenset[str] = frozenset()
    """Those that Arrow stored as JSON, whose nulls are their own."""
    hidden: frozenset[str] = frozenset()
    """Columns whose content has columns of its own now. They stay in the rows, for checkers."""
    folder: Path | None = None
    """From which the paths of images are read, if not the present one."""

    @property
    def is_grid(self) -> bool:
        """Whether it is from a delimited file or a workbook."""
        return bool(self.columns)

    def add(self, number: int, row: dict[str, Any]) -> None:
        check_rows(self.source, len(self.rows) + 1)
        self.rows.append(row)
        self.numbers.append(number)

    def extend(self, shard: "Table") -> None:
        """With the rows of `shard`, which are numbered on from these."""
        check_rows(self.source, len(self.rows) + len(shard.rows))
        numbers = {own: new for new, own in enumerate(shard.numbers, len(self.rows) + 1)}
        if shard.unsaved:
            raise shard.unsaved_formula(min(shard.unsaved.values()))
        for name, shown in shard.shown.items():
            kept = {numbers[own]: cell for own, cell in shown.items() if own in numbers}
            self.shown.setdefault(name, {}).update(kept)
        self.numbers += range(len(self.rows) + 1, len(self.rows) + len(shard.rows) + 1)
        self.rows += shard.rows
        self.notes += shard.notes
        self.folder = self.folder or shard.folder
        self.has_returns |= shard.has_returns
        self.pads_objects |= shard.pads_objects
        self.json_columns |= shard.json_columns

    def names(self) -> list[str]:
        names = dict.fromkeys(chain.from_iterable(self.rows))
        return [name for name in names if name not in self.hidden]

    def pads(self, name: str) -> bool:
        return self.pads_objects and name not in self.json_columns

    def with_column(self, name: str, cells: Sequence[Any]) -> "Table":
        rows = [row | {name: cell} for row, cell in zip(self.rows, cells, strict=True)]
        return replace(self, rows=rows, shown={n: s for n, s in self.shown.items() if n != name})

    def hiding(self, name: str) -> "Table":
        return replace(self, hidden=self.hidden | {name})

    def noting(self, note: str) -> "Table":
        return replace(self, notes=[*self.notes, f"{self.source}: {note}"])

    def cells(self, name: str) -> Iterator[Any]:
        """A column's, as shown."""
        shown = self.shown.get(name, {})
        for number, row in zip(self.numbers, self.rows, strict=True):
            yield shown.get(number, row.get(name))

    def as_shown(self, number: int, row: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
        shown = {n: self.shown[n][number] for n in names if number in self.shown.get(n, ())}
        return row | shown if shown else row

    def unsaved_formula(self, number: int) -> InputError:
        return InputError(
            f"{self.origin(number)} has a formula whose value is not stored in the file. "
            "Open and save it in a spreadsheet, which computes the values."
        )

    def origin(self, number: int) -> str:
        return f"{self.source}, {self.unit} {number}"


def check_rows(source: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{source} has more than {MAX_ROWS:,} rows, which is the limit.")


def may_have_too_many_rows(text: str) -> bool:
    """Then a reader counts them first, since to hold them all would take gigabytes."""
    return max(text.count("\n"), text.count("\r")) >= MAX_ROWS


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(lines: Sequence[Line], wanted: Wanted) -> tuple[tuple[int, int], int]:
    """How much the likeliest header looks like one, and its index. Titles may stand above it."""
    best, best_index = (0, 0), 0
    for index, (_, cells) in enumerate(lines):
        width = sum(not is_blank(cell) for cell in cells)
        roles = wanted.roles_in(cells)
        if (roles, width) > best:
            best, best_index = (roles, width), index
        if roles >= max(2, len(wanted.names())):
            break
    return best, best_index


def from_grid(grid: Iterable[Line], wanted: Wanted, source: str, unit: str) -> Table:
    table = Table(source, unit)
    lines = (line for line in grid if not all(map(is_blank, line[1])))
    top = list(islice(lines, HEADER_SEARCH_ROWS))
    if not top:
        return table
    index = find_header(top, wanted)[1]
    table.header = top[index][0]
    header = ["" if cell is None else plain_line_ends(str(cell)).strip() for cell in top[index][1]]
    while not header[-1]:
        header.pop()
    names = [name or f"column {i + 1}" for i, name in enumerate(header)]
    repeated = [name for name in names if names.count(name) > 1]
    if wanted.roles_in(repeated):
        raise InputError(f"{source} has two columns named {repeated[0]!r}.")
    names = [f"{n} ({i + 1})" if n in names[:i] else n for i, n in enumerate(names)]
    table.columns, repeats = names, 0
    if index:
        table.notes.append(
            f"{source}: the header is on {unit} {top[index][0]}; all above is left out."
        )

    for number, cells in chain(top[index + 1 :], lines):
        if not all(map(is_blank, cells[len(names) :])):
            raise InputError(
                f"{table.origin(number)} has more cells than the header. Name every column, and "
                "put quotes around any text that holds the separator."
            )
        row = dict(zip(names, chain(cells, [None] * len(names)), strict=False))
        if list(cells[: len(header)]) == header:  # Files that were joined repeat their header.
            repeats += 1
        else:
            table.add(number, row)
    if repeats:
        table.notes.append(f"{source}: left out {count(repeats, unit)} equal to the header.")
    if wanted.needs_answer and table.rows and _is_totals_row(table.rows[-1]):
        table.rows.pop()
        table.notes.append(f"{table.origin(table.numbers.pop())} is a totals row, and is left out.")
    return table


def _is_totals_row(row: dict[str, Any]) -> bool:
    words = [c for c in row.values() if isinstance(c, str) and any(map(str.isalpha, c))]
    return len(words) == 1 and key(words[0]).rstrip(":") in _TOTALS
