"""Runs inside the sandbox, under any Python 3: a solution, then its tests, then the password.

The password comes on stdin and is printed only after the last test, so code that exits, crashes
or prints a message of its own has not passed.
"""

import ast
import json
import os
import sys
from typing import Any

SOLUTION = "<solution>"


def plain(value: Any) -> Any:
    """Refuses a value that decides for itself what it equals."""
    parts, seen = [value], set()
    while parts:
        part = parts.pop()
        for name in ("__eq__", "__ne__"):
            if not hasattr(getattr(type(part), name), "__objclass__") and part == object():
                raise AssertionError("the result claims to equal anything")
            code = getattr(getattr(type(part), name), "__code__", None)
            if code is not None and code.co_filename == SOLUTION:
                raise AssertionError("the result is compared by an __eq__ of the solution's own")
        if isinstance(part, (list, tuple, set, frozenset, dict)) and id(part) not in seen:
            seen.add(id(part))
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    return value


class Guard(ast.NodeTransformer):
    """Passes whatever a test compares with a literal through `plain`."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        if any(map(is_literal, sides)):
            check = ast.Name("etude_plain", ast.Load())
            node.left, *node.comparators = (
                side if is_literal(side) else ast.Call(check, [side], []) for side in sides
            )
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


def run(job: "dict[str, Any]") -> None:
    tests = compile(
        ast.fix_missing_locations(Guard().visit(ast.parse(job["tests"]))), "<tests>", "exec"
    )
    module = sys.modules["solution"] = type(sys)("solution")  # So no `__main__` block runs.
    execute, guard, scope = exec, plain, vars(module)
    execute(first_that_compiles(job["sources"]), scope)
    scope["etude_plain"] = guard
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
    run(job)
    write(out, read(held, 32))
    leave(0)


if __name__ == "__main__":
    main()
