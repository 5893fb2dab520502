"""Reads the triples of a knowledge graph, from any kind of table."""

from collections.abc import Sequence
from typing import Any

from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import column_key
from etude.tasks.cells import as_text, is_empty
from etude.tasks.columns import Wanted
from etude.tasks.readers.files import read_file
from etude.tasks.table import Table

COLUMNS = {
    "subject": ("subject", "head", "source", "from", "s", "h"),
    "relation": (
        "relation",
        "predicate",
        "property",
        "relationship",
        "edge",
        "rel",
        "type",
        "label",
        "p",
        "r",
    ),
    "object": ("object", "tail", "target", "to", "value", "o", "t"),
}
_Row = tuple[int, Sequence[Any]]


def read_triples(file: str, progress: Progress) -> list[tuple[str, str, str]]:
    """From columns with the usual names, or else from a table of exactly three."""
    every_name = [name for names in COLUMNS.values() for name in names]
    table = read_file(as_path(file), Wanted(answer_column=every_name, needs_answer=False))
    by_key = {column_key(name): name for name in table.columns or table.names()}
    named = [next((by_key[n] for n in names if n in by_key), None) for names in COLUMNS.values()]
    # A row of facts may hold one such word, but hardly "relation", or two of them.
    is_header = sum(map(bool, named)) == 2 or column_key(named[1]) in ("relation", "predicate")
    if is_header and len(by_key) == len(COLUMNS):
        others = (name for name in by_key.values() if name not in named)
        named = [name or next(others) for name in named]
    if all(named):
        rows = _rows_in(table, [str(name) for name in named])
    else:
        rows = _unnamed_rows(table, progress)
    triples = []
    for number, cells in rows:
        for role, cell in zip(COLUMNS, cells, strict=True):
            if is_empty(cell):
                raise InputError(f"{table.origin(number)} has no {role}.")
        subject, relation, target = (" ".join(as_text(cell).split()) for cell in cells)
        triples.append((subject, relation, target))
    if not triples:
        raise InputError(f"{file} holds no triples.")
    return triples


def _rows_in(table: Table, names: Sequence[str]) -> list[_Row]:
    cells = zip(*map(table.cells, names), strict=True)
    return list(zip(table.numbers, cells, strict=True))


def _unnamed_rows(table: Table, progress: Progress) -> list[_Row]:
    """The first is a header if its middle cell is no other row's relation."""
    names = table.columns or table.names()
    if len(names) != len(COLUMNS):
        raise InputError(
            f"{table.source} is no table of triples. It needs three columns, or columns named "
            "subject, relation and object."
        )
    if not table.is_grid:
        return _rows_in(table, names)
    rows = [(table.header, names), *_rows_in(table, names)]
    if table.grid:  # Any row may have been taken for the header, and those above it left out.
        lines = [(n, [*cells, "", ""][:3]) for n, cells in table.grid if "".join(cells).strip()]
        first = next((place for place, (_, cells) in enumerate(lines) if any(cells[1:])), 0)
        rows = [*lines[first:]]
    relations = [str(cells[1]).strip() for _, cells in rows]
    if len(rows) > 1 and relations[0] not in relations[1:]:
        progress.note(
            f"{table.origin(rows[0][0])} is taken for a header, since no other row has the "
            f"relation {relations[0]!r}. If it is a fact, put a header above it."
        )
        return rows[1:]
    return rows
