"""The cells of a table's column whose heading announces private values."""

from collections.abc import Iterator

import regex

from etude.factories.docs.private import addresses, births, credentials, identifiers
from etude.factories.docs.private.spans import Found

_HEADINGS = {
    module.KIND: regex.compile(rf"\W*(?:{module.LABEL})\W*")
    for module in (credentials, births, identifiers, addresses)
}
_CELLS = {mark: regex.compile(rf'(?:^|(?<=[{mark}]))(?:"[^"]*"|[^{mark}])*') for mark in "|\t;,"}
LONGEST_HEADING = 30


def _columns(line: str) -> tuple[str, int, dict[int, str]] | None:
    """If it is a line of headings: their separator, their number, and the private ones' kinds."""
    mark = next((mark for mark in _CELLS if mark in line), None)
    if mark is None or (mark in ";," and f"{mark} " in line):
        return None
    cells = [cell.strip() for cell in _CELLS[mark].findall(line)]
    if any(len(cell) > LONGEST_HEADING or regex.search(r"\d", cell) for cell in cells):
        return None
    kinds = {
        place: kind
        for place, cell in enumerate(cells)
        for kind, heading in _HEADINGS.items()
        if heading.fullmatch(cell)
    }
    return (mark, len(cells), kinds) if kinds else None


def find(text: str) -> Iterator[Found]:
    columns = None
    for line in regex.finditer(r"(?m)^[^\r\n]*", text):
        cells = list(_CELLS[columns[0]].finditer(line[0])) if columns else []
        if columns is None or len(cells) != columns[1]:
            columns = _columns(line[0])
            continue
        for place, kind in columns[2].items():
            value = cells[place][0].strip()
            if regex.search(r"\w" if kind == credentials.KIND else r"\d", value):
                start = line.start() + cells[place].start() + cells[place][0].index(value)
                yield Found(start, start + len(value), kind)
