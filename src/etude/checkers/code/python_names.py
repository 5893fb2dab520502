"""Which of the names in a task's tests are the reply's to define, and which must not be."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator

_BUILTINS = frozenset(vars(builtins))
_NEVER_WANTED = {
    *("print", "input", "open", "eval", "exec", "globals", "locals", "vars", "dir"),
    *("isinstance", "issubclass", "callable", "getattr", "hasattr"),
}
_WRAPPERS = {
    **dict.fromkeys(("isclose", "fabs"), "math"),
    **dict.fromkeys(("Counter", "OrderedDict", "deque"), "collections"),
}
"""Tests may put a result through these, and count on the reply to have imported them."""
_VALUES = {
    **dict.fromkeys(("sqrt", "inf", "pi"), "math"),
    **dict.fromkeys(("date", "datetime", "timedelta"), "datetime"),
    "Decimal": "decimal",
    "defaultdict": "collections",
}
"""The same holds for these, with which tests write their inputs and expected values."""
_ALIASES = {"np": "numpy", "pd": "pandas"}
_NO_IMPORT = {"antigravity", "this"}
_STATEMENTS = ast.Assert | ast.Expr | ast.Assign


def bound_in(tree: ast.AST) -> set[str]:
    """In any scope."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def used_in(*nodes: ast.AST) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _calls(node: ast.AST) -> Iterator[tuple[str, ast.Call]]:
    for inner in ast.walk(node):
        if isinstance(inner, ast.Call) and isinstance(inner.func, ast.Name):
            yield inner.func.id, inner


def implied_imports(tests: ast.Module, free: set[str], entry: str) -> dict[str, str]:
    """The import for each name that the tests use as a library's, and never import."""
    free = free - {entry}
    attributes = [node for node in ast.walk(tests) if isinstance(node, ast.Attribute)]
    owners = {id(node.value) for node in attributes}
    bare = {n.id for n in ast.walk(tests) if isinstance(n, ast.Name) and id(n) not in owners}
    imports = {}
    for name in sorted(free - bare - _NO_IMPORT):
        if name in sys.stdlib_module_names or name in _ALIASES:
            # `queue.push(1)` or `datetime.now()` shows that the name is not the module's.
            needed = {n.attr for n in attributes if getattr(n.value, "id", None) == name}
            imports[name] = (
                f"try:\n import {_ALIASES.get(name, name)} as {name}\nexcept ImportError:\n pass\n"
                f"else:\n if not all(hasattr({name}, n) for n in {sorted(needed)}): del {name}"
            )
    for name, call in _calls(tests):
        if name in free and name in _WRAPPERS and used_in(*call.args) - _BUILTINS - {name}:
            imports[name] = f"from {_WRAPPERS[name]} import {name}"
    asserts = [used_in(node) for node in ast.walk(tests) if isinstance(node, ast.Assert)]
    tested = free - imports.keys() - _VALUES.keys()
    results = tested | bound_in(tests) | {entry}
    for name in sorted(free & bare & _VALUES.keys()):
        if (entry or tested) and all(names & results for names in asserts if name in names):
            imports[name] = f"from {_VALUES[name]} import {name}"
    return imports


def meant_for_reply(tests: ast.Module, public: set[str]) -> set[str]:
    """What the tests define for the reply's use. `public` are the words of the prompt.

    A variable or function that the tests read may hold the answers, whatever the prompt says.
    """
    names = (node for node in ast.walk(tests) if isinstance(node, ast.Name))
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    classes = {node.name for node in tests.body if isinstance(node, ast.ClassDef)}
    for node in tests.body:
        if isinstance(node, ast.Assign) and re.match(
            r"[\w.]*namedtuple\(", ast.unparse(node.value)
        ):
            classes |= bound_in(node)
    return {
        name
        for name in bound_in(tests) & public
        if name not in read or name in classes or re.fullmatch(r"[A-Z][A-Z\d_]+", name)
    }


def looked_up_in(tests: str) -> list[str]:
    names = re.findall(r"""["'](\w+)["'] in (?:globals|locals|dir)\(\)""", tests)
    return sorted(set(names) - _BUILTINS)


def wanted_builtins(tests: ast.Module, own: set[str]) -> list[str]:
    """The builtin's name, if that is what the wanted function is called, as in `sum(10, 15) == 6`.

    `own` are the other names that the tests take from the reply. With none, the tests would test
    nothing of it, so the builtin that they apply most directly to their inputs is meant.
    """
    statements = [node for node in ast.walk(tests) if isinstance(node, _STATEMENTS)]
    if own:  # Then only a builtin that is tested by itself, and never used on a result.
        apart = [each for each in statements if used_in(each) <= _BUILTINS]
        elsewhere = used_in(*(each for each in statements if each not in apart))
        statements = [each for each in apart if isinstance(each, ast.Assert)]
    else:
        elsewhere = set()
    excluded = _NEVER_WANTED | elsewhere | bound_in(tests)
    votes: dict[str, int] = {}
    for statement in statements:
        if name := _subject(statement, excluded):
            votes[name] = votes.get(name, 0) + 1
    if not votes:
        return []
    wanted = {max(votes, key=votes.__getitem__)}
    for name in votes:  # Another is wanted too if every use of it tests it alone.
        uses = [each for each in statements if name in used_in(each)]
        if all(isinstance(each, ast.Assert) and used_in(each) == {name} for each in uses):
            wanted.add(name)
    return sorted(wanted)


def _subject(statement: ast.stmt, excluded: set[str]) -> str | None:
    """A function before a type, an inner call before an outer, and the left side first."""
    ranked = []
    for name, call in _calls(statement):
        inside = [node for argument in call.args for node in ast.walk(argument)]
        reads_elsewhere = any(isinstance(node, ast.Attribute) for node in inside) or (
            used_in(*call.args) & _NEVER_WANTED
        )
        if name in _BUILTINS and name not in excluded and not reads_elsewhere:
            is_converter = name in ("set", "list", "tuple", "dict", "int", "float", "str", "range")
            wraps = any(isinstance(node, ast.Call) for node in inside)
            ranked.append((is_converter, wraps, call.lineno, call.col_offset, name))
    return min(ranked)[-1] if ranked else None


def free_in(tests: ast.AST) -> set[str]:
    return used_in(tests) - bound_in(tests) - _BUILTINS
