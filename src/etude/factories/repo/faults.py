"""Rules that alter a function. Each gives its new text, and the line that was touched."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from etude.factories.repo.functions import File, SourceFunction

SWAPS: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "-"),
    ast.Sub: ("-", "+"),
    ast.Mult: ("*", "/"),
    ast.Div: ("/", "*"),
    ast.FloorDiv: ("//", "%"),
    ast.Mod: ("%", "//"),
    ast.Pow: ("**", "*"),
    ast.Lt: ("<", ">="),
    ast.LtE: ("<=", "<"),
    ast.Gt: (">", "<="),
    ast.GtE: (">=", ">"),
    ast.Eq: ("==", "!="),
    ast.NotEq: ("!=", "=="),
    ast.Is: ("is", "is not"),
    ast.IsNot: ("is not", "is"),
    ast.In: ("in", "not in"),
    ast.NotIn: ("not in", "in"),
    ast.And: ("and", "or"),
    ast.Or: ("or", "and"),
}
ORDERED = (ast.Sub, ast.Div, ast.FloorDiv, ast.Pow, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
DROPPED = (ast.Assign, ast.AugAssign, ast.For, ast.While, ast.If)
REPEATS = 200

Edit = tuple[int, int, str]


@dataclass(frozen=True)
class Fault:
    rule: str
    line: int
    text: str


def _operands(node: ast.AST) -> tuple[ast.expr, ast.AST, ast.expr] | None:
    match node:
        case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
            return left, operator, right
        case ast.Compare(left, [comparison, *_], [right, *_]):
            return left, comparison, right
        case ast.BoolOp(connective, [left, right, *_]):
            return left, connective, right
    return None


def _exchanged(file: File, one: tuple[int, int], other: tuple[int, int]) -> list[Edit]:
    return [(*one, file.text[slice(*other)]), (*other, file.text[slice(*one)])]


def _block(file: File, nodes: list[ast.stmt]) -> tuple[int, int]:
    return file.span(nodes[0])[0], file.span(nodes[-1])[1]


def _edits(file: File, node: ast.stmt | ast.expr) -> Iterator[tuple[str, list[Edit]]]:
    if (parts := _operands(node)) and type(parts[1]) in SWAPS:
        left, right, (old, new) = file.span(parts[0]), file.span(parts[2]), SWAPS[type(parts[1])]
        yield "operator", [(left[1], right[0], file.text[left[1] : right[0]].replace(old, new, 1))]
        if isinstance(parts[1], ORDERED) and not isinstance(node, ast.AugAssign):
            yield "operands", _exchanged(file, left, right)
    if isinstance(node, ast.Constant) and isinstance(value := node.value, int | float):
        other = (not value) if isinstance(value, bool) else value + 1
        yield "constant", [(*file.span(node), repr(other))]
    if isinstance(node, ast.If) and node.orelse and file.source(node.orelse[0])[:4] != "elif":
        yield "arms", _exchanged(file, _block(file, node.body), _block(file, node.orelse))
    if isinstance(node, ast.IfExp):
        yield "arms", _exchanged(file, file.span(node.body), file.span(node.orelse))


def _nodes(function: SourceFunction) -> Iterator[ast.AST]:
    """Not those within f-strings, whose positions are unreliable."""
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.JoinedStr):
            waiting += ast.iter_child_nodes(node)


def defects(function: SourceFunction) -> Iterator[Fault]:
    file, blocks = function.file, [function.body]
    for node in _nodes(function):
        if isinstance(node, ast.stmt | ast.expr):
            for rule, edits in _edits(file, node):
                yield Fault(rule, node.lineno, function.spliced(*edits))
        if isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
            blocks.append(node.body)
    for one, other in (pair for block in blocks for pair in pairwise(block)):
        if isinstance(one, DROPPED):
            without = function.spliced((file.span(one)[0], file.span(other)[0], ""))
            yield Fault("dropped", one.lineno, without)
        if all(isinstance(each, ast.Assign | ast.AugAssign) for each in (one, other)):
            swapped = function.spliced(*_exchanged(file, file.span(one), file.span(other)))
            yield Fault("order", one.lineno, swapped)


def emptied(function: SourceFunction) -> Fault:
    """Comments above the first statement go too, since they may spell it out."""
    file, first = function.file, function.body[0]
    start, end = _block(file, function.body)
    lines = file.text[:start].split("\n")[:-1]
    while not lines[-1].strip() or lines[-1].lstrip().startswith("#"):
        lines.pop()
    body = f"\n{file.indent(first)}raise NotImplementedError"
    return Fault("emptied", first.lineno, function.spliced((len("\n".join(lines)), end, body)))


def slowdowns(function: SourceFunction) -> Iterator[Fault]:
    """A value is worked out many times over. The original is the known faster version."""
    file = function.file
    for node in function.body:
        if isinstance(node, ast.Assign | ast.Return) and isinstance(
            node.value, ast.BinOp | ast.Call
        ):
            repeated = f"[{file.source(node.value)} for _ in range({REPEATS})][-1]"
            yield Fault(
                "repeated", node.lineno, function.spliced((*file.span(node.value), repeated))
            )
