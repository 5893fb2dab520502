"""Writes cells straight into a workbook's XML, and copies all its other parts as they are.

Saving through openpyxl would drop the stored values of formulas, and round numbers to 16 digits.
"""

import io
import math
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat
from xml.sax.saxutils import escape

MAX_TEXT, MAX_ROWS, MAX_COLUMNS, EXACT_INTEGERS = 32_767, 1_048_576, 16_384, 10**15
"""Excel's limits. It keeps 15 digits of a number, so a longer integer is written as text."""
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_INSIDE_ESCAPE = re.compile(r"(?<=_)(?=x[0-9A-Fa-f]{4}_)")
"""A spreadsheet reads `_x000D_` as the character with that code, unless it is cut in two here."""
_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_Edit = tuple[int, int, bytes]
"""The start and end of some bytes, and what takes their place."""


def new_workbook(grid: Sequence[Sequence[Any]]) -> bytes:
    """The cells are numbers, booleans, None or text."""
    import openpyxl

    def sheet() -> Iterator[bytes]:
        corner = _reference(len(grid), max(1, len(grid[0])))
        yield f'<worksheet xmlns="{_NAMESPACE}"><dimension ref="A1:{corner}"/><sheetData>'.encode()
        for number, cells in enumerate(grid, 1):
            yield f'<row r="{number}">{_cells(number, 1, cells)}</row>'.encode()
        yield b"</sheetData></worksheet>"

    book, empty = openpyxl.Workbook(), io.BytesIO()
    book.save(empty)
    archive = zipfile.ZipFile(empty)
    return _with_part(archive, _sheet_part(archive, book.active.title), sheet())


class Workbook:
    """A workbook, to some of whose rows cells can be added, to the right of all that it holds.

    Attributes:
        width: The last column that is in use.
    """

    def __init__(self, content: bytes, title: str, numbers: Iterable[int]) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self._part = _sheet_part(self._archive, title)
        self._xml = self._archive.read(self._part)
        self._layout = _Layout(self._xml, set(numbers))
        self.width = self._layout.width

    def with_cells(self, added: Mapping[int, Sequence[Any]]) -> bytes:
        """`added` is by the number of the row."""
        first, last = self.width + 1, self.width + max(map(len, added.values()))
        edits = list(self._dimension(last))
        for number, values in added.items():
            row = self._layout.rows[number]
            # `spans` is an optional hint at the row's columns, which would now be wrong.
            opening = re.sub(rb'\sspans="[^"]*"', b"", self._xml[row.start : row.first_cell])
            start = next((at for column, at in row.empty_cells if column >= first), row.end)
            end = next((at for column, at in row.empty_cells if column > last), row.end)
            cells = _cells(number, first, values, self._layout.prefix).encode()
            edits += [(row.start, row.first_cell, opening), (start, end, cells)]
        return _with_part(self._archive, self._part, _edited(self._xml, sorted(edits)))

    def _dimension(self, last_column: int) -> Iterator[_Edit]:
        """Some readers look no further than the range that a sheet declares."""
        declared = re.compile(rb"""<(?:\w+:)?dimension\s+ref=["']([^"']*)""")
        if found := declared.search(self._xml, 0, self._layout.data_start):
            corner = _reference(self._layout.last_row, max(last_column, self._layout.last_column))
            yield found.start(1), found.end(1), f"A1:{corner}".encode()


@dataclass(slots=True)
class _Row:
    """Offsets in the XML. `empty_cells` has the column and start of those after its last value."""

    start: int
    first_cell: int = 0
    end: int = 0
    empty_cells: list[tuple[int, int]] = field(default_factory=list)


class _Layout:
    """Where the rows with the given numbers lie in a sheet's XML. Only stored cells are visited."""

    def __init__(self, xml: bytes, numbers: set[int]) -> None:
        from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

        self._coordinates, self._boundaries = coordinate_to_tuple, range_boundaries
        self._numbers, self._first_number = numbers, min(numbers)
        self._path: list[str] = []
        self._row, self._number, self._column = _Row(0), 0, 0
        self.rows: dict[int, _Row] = {}
        self.prefix = ""
        self.data_start = self.width = self.last_row = self.last_column = 0
        self._parser = expat.ParserCreate("UTF-8")
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.Parse(xml, True)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name, offset = tag.rpartition(":")[2], self._parser.CurrentByteIndex
        self._path.append(name)
        match self._path[1:]:
            case ["sheetData"]:
                self.prefix, self.data_start = tag.removesuffix(name), offset
            case ["sheetData", "row"]:
                self._number = int(float(attributes.get("r", self._number + 1)))
                self.last_row = max(self.last_row, self._number)
                self._row, self._column = _Row(offset), 0
            case ["sheetData", "row", "c"]:
                given = attributes.get("r")
                self._column = self._coordinates(given)[1] if given else self._column + 1
                self.last_column = max(self.last_column, self._column)
                self._row.first_cell = self._row.first_cell or offset
                self._row.empty_cells.append((self._column, offset))
            case ["sheetData", "row", "c", "v" | "f" | "is"]:
                self.width = max(self.width, self._column)
                self._row.empty_cells.clear()
            case ["sheetData", "row", _]:
                self._row.end = self._row.end or offset
            case ["mergeCells", "mergeCell"]:
                _, _, right, bottom = self._boundaries(attributes["ref"])
                if right and (bottom is None or bottom >= self._first_number):
                    self.width = max(self.width, right)

    def _end(self, _: str) -> None:
        if self._path[1:] == ["sheetData", "row"] and self._number in self._numbers:
            self._row.end = self._row.end or self._parser.CurrentByteIndex
            self.rows[self._number] = self._row
        self._path.pop()


def _edited(xml: bytes, edits: Iterable[_Edit]) -> Iterator[bytes]:
    done = 0
    for start, end, new in edits:
        yield xml[done:start] + new
        done = end
    yield xml[done:]


def _reference(row: int, column: int) -> str:
    from openpyxl.utils.cell import get_column_letter

    return f"{get_column_letter(column)}{row}"


def _cells(row: int, first_column: int, values: Iterable[Any], prefix: str = "") -> str:
    """Text is always a string cell, and so never a formula."""
    c, v, inline, r, t = (prefix + name for name in ("c", "v", "is", "r", "t"))
    cells = []
    for column, value in enumerate(values, first_column):
        if value is None or (isinstance(value, float) and math.isnan(value)):
            continue
        if isinstance(value, bool):
            kind, content = "b", f"<{v}>{int(value)}</{v}>"
        elif _is_exact_number(value):
            kind, content = "n", f"<{v}>{value}</{v}>"
        else:
            text = escape(NOT_IN_XML.sub("\ufffd", str(value)[:MAX_TEXT]), {"\r": "&#13;"})
            pieces = [f'<{t} xml:space="preserve">{p}</{t}>' for p in _INSIDE_ESCAPE.split(text)]
            runs = pieces if len(pieces) == 1 else [f"<{r}>{piece}</{r}>" for piece in pieces]
            kind, content = "inlineStr", f"<{inline}>{''.join(runs)}</{inline}>"
        cells.append(f'<{c} r="{_reference(row, column)}" t="{kind}">{content}</{c}>')
    return "".join(cells)


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < EXACT_INTEGERS
    return isinstance(value, float) and math.isfinite(value)


def _sheet_part(archive: zipfile.ZipFile, title: str) -> str:
    def targets(part: str) -> list[tuple[ElementTree.Element, str]]:
        folder, name = posixpath.split(part)
        links = ElementTree.fromstring(archive.read(posixpath.join(folder, f"_rels/{name}.rels")))
        return [
            (link, posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))[1:])
            for link in links
        ]

    by_type = {link.attrib["Type"].rpartition("/")[2]: to for link, to in targets("")}
    book = by_type["officeDocument"]
    sheets = ElementTree.fromstring(archive.read(book)).iterfind("{*}sheets/{*}sheet")
    attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[title]
    (identity,) = (value for name, value in attributes.items() if name.endswith("}id"))
    return {link.get("Id"): to for link, to in targets(book)}[identity]


def _with_part(archive: zipfile.ZipFile, part: str, content: Iterable[bytes]) -> bytes:
    """In memory, since a `ZipFile` on a full disk fails again when it is collected."""
    whole = io.BytesIO()
    with zipfile.ZipFile(whole, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, b"".join(content) if name == part else archive.read(name))
    return whole.getvalue()
