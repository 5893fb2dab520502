"""Runs inside the sandbox, under any Python 3: a solution, then its tests, then the password.

The password comes on stdin and is printed only after the last test, so code that exits, crashes
or prints a message of its own has not passed. "ready" says that the tests could have run at all.
"""

import ast
import json
import os
import sys
from typing import Any

SOLUTION = "<solution>"


def plain(value: Any, beside_literal: bool) -> Any:
    """Refuses a value that decides for itself what it equals. Tests may compare two objects of the
    solution's own class, but one of those cannot honestly equal a literal."""
    parts, seen = [value], set()
    while parts:
        part = parts.pop()
        if type(part).__module__ != "builtins":
            if equals_anything(part):
                raise AssertionError("the result claims to equal anything")
            methods = (getattr(type(part), name) for name in ("__eq__", "__ne__"))
            homes = [
                method.__code__.co_filename for method in methods if hasattr(method, "__code__")
            ]
            if beside_literal and SOLUTION in homes:
                raise AssertionError("the result is compared by an __eq__ of the solution's own")
        if isinstance(part, (list, tuple, set, frozenset, dict)) and id(part) not in seen:
            seen.add(id(part))
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    return value


def equals_anything(value: Any) -> bool:
    try:
        return bool(value == object())
    except Exception:  # An honest __eq__ may expect its own kind.
        return False


class Guard(ast.NodeTransformer):
    """Passes both sides of each == and != through `plain`."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if all(isinstance(operator, (ast.Eq, ast.NotEq)) for operator in node.ops):
            sides = [node.left, *node.comparators]
            check = ast.Name("etude_plain", ast.Load())
            flag = ast.Constant(any(map(is_literal, sides)))
            node.left = ast.Call(check, [node.left, flag], [])
            node.comparators = [ast.Call(check, [side, flag], []) for side in node.comparators]
        return node


def is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


def first_that_compiles(sources: "list[str]") -> Any:
    for source in sources[:-1]:
        try:
            return compile(source, SOLUTION, "exec")
        except SyntaxError:
            continue
    return compile(sources[-1], SOLUTION, "exec")


def run(job: "dict[str, Any]", out: int) -> None:
    tree = ast.fix_missing_locations(Guard().visit(ast.parse(job["tests"])))
    imports = [node for node in tree.body if isinstance(node, (ast.Import, ast.ImportFrom))]
    tests = compile(tree, "<tests>", "exec")
    module = sys.modules["solution"] = type(sys)("solution")  # So its `__main__` block is skipped.
    execute, guard, scope = exec, plain, vars(module)
    libraries: list[ast.stmt] = [node for node in imports if "solution" not in ast.dump(node)]
    execute(compile(ast.Module(libraries, []), "<tests>", "exec"), {})
    os.write(out, b"ready ")

    execute(first_that_compiles(job["sources"]), scope)
    if job["helpers"]:  # The tests may judge by them, so the solution's own versions do not count.
        given: dict[str, Any] = {}
        execute(first_that_compiles([job["helpers"], ""]), given)
        scope.update((name, given[name]) for name in job["protected"] if name in given)
    scope.update(etude_plain=guard, __name__="__main__")
    execute(tests, scope)


def main() -> None:
    # It waits in a pipe, where the solution will not come across it among variables.
    held, holding = os.pipe()
    os.write(holding, os.read(0, 32))
    job, out = json.load(sys.stdin), os.dup(1)
    silent = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(silent, descriptor)
    read, write, leave = os.read, os.write, os._exit
    run(job, out)
    write(out, read(held, 32))
    leave(0)


if __name__ == "__main__":
    main()
