"""The functions of a repository, and where each stands in its file."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from itertools import accumulate

from etude.checkers.code.repo import Function, parsed
from etude.projects.project import Gap
from etude.projects.snapshot import Tree

_NO_SOURCE = re.compile(
    r"(?i)(^|/)((\w+[_-])?tests?([_-]\w+)?|testing|docs?|examples?|benchmarks?)/"
    r"|(^|/)(test_[^/]*|[^/]*_tests?|tests?|conftest|setup|noxfile|sitecustomize)\.py$"
)


def sources_in(tree: Tree) -> list[str]:
    found = []
    for name, content in tree.items():
        with suppress(SyntaxError, UnicodeError):
            if name.endswith(".py") and not _NO_SOURCE.search(name) and decode_source(content):
                found.append(name)
    return found


@dataclass(frozen=True)
class File:
    path: str
    text: str

    @cached_property
    def _lines(self) -> list[tuple[int, str]]:
        lines = self.text.split("\n")
        return list(zip(accumulate((len(x) + 1 for x in lines), initial=0), lines, strict=False))

    def _offset(self, number: int, column: int) -> int:
        start, line = self._lines[number - 1]
        return start + len(line.encode()[:column].decode())  # ast counts bytes.

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        end = self._offset(node.end_lineno, node.end_col_offset)
        return self._offset(node.lineno, node.col_offset), end

    def source(self, node: ast.stmt | ast.expr) -> str:
        return self.text[slice(*self.span(node))]

    def indent(self, node: ast.stmt) -> str:
        return self._lines[node.lineno - 1][1][: node.col_offset]


@dataclass(frozen=True)
class SourceFunction:
    """A function or a method. `name` has its class in it."""

    file: File
    node: Function
    name: str

    @property
    def title(self) -> str:
        return f"{self.file.path}:{self.name}"

    @property
    def body(self) -> list[ast.stmt]:
        """Without the docstring."""
        has_docstring = ast.get_docstring(self.node) is not None
        return self.node.body[1:] if has_docstring else self.node.body

    @property
    def lines(self) -> range:
        """Of its body."""
        return range(self.body[0].lineno, (self.node.end_lineno or 0) + 1)

    @property
    def original(self) -> str:
        return self.file.source(self.node)

    def spliced(self, *edits: tuple[int, int, str]) -> str:
        """Its text with these parts of the file replaced. All else stays as it was typed, or the
        formatting would give the place away."""
        start, text = self.file.span(self.node)[0], self.original
        for left, right, new in sorted(edits, reverse=True):
            text = text[: left - start] + new + text[right - start :]
        return text

    def gap(self, text: str) -> Gap:
        return Gap(self.file.path, *self.file.span(self.node), text, self.node.name)

    def shown(self, text: str) -> str:
        """At the margin. The lines of a string stay as they are, unless it is a docstring."""
        nodes = list(ast.walk(parsed(text)))
        loose = [node.value for node in nodes if isinstance(node, ast.Expr)]
        strings = [
            n for n in nodes if isinstance(n, ast.Constant | ast.JoinedStr) and n not in loose
        ]
        inside = {line for n in strings for line in range(n.lineno, n.end_lineno or 0)}
        indent, lines = self.file.indent(self.node), enumerate(text.split("\n"))
        code = "\n".join(line if i in inside else line.removeprefix(indent) for i, line in lines)
        return f"```python\n{code}\n```"


def functions_in(file: File) -> Iterator[SourceFunction]:
    def within(nodes: list[ast.stmt], prefix: str) -> Iterator[SourceFunction]:
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                yield from within(node.body, f"{prefix}{node.name}.")
            elif isinstance(node, Function):
                function = SourceFunction(file, node, prefix + node.name)
                if function.body and function.body[0].lineno > node.lineno:
                    yield function

    return within(parsed(file.text).body, "")
