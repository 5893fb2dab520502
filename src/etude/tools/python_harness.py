"""Runs inside the sandbox, on the standard library alone: a notebook's kernel, in small.

Each line that comes in is code, as JSON. Each line that goes out is what it printed, and whether
it ran without an error.
"""

import ast
import contextlib
import json
import os
import sys
import tempfile
import traceback

LONGEST = 200_000


def run(code: str, names: dict[str, object]) -> bool:
    try:
        tree = ast.parse(code, "<code>")
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        exec(compile(tree, "<code>", "exec"), names)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), "<code>", "eval"), names)
            if value is not None:
                print(repr(value))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return True
        print(traceback.format_exception_only(type(error), error)[-1], file=sys.__stdout__)
        return False
    return True


def main() -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    names: dict[str, object] = {"__name__": "__main__"}
    for line in requests:
        with tempfile.TemporaryFile() as output:
            for descriptor in (1, 2):
                os.dup2(output.fileno(), descriptor)
            is_fine = run(json.loads(line), names)
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            size = output.seek(0, os.SEEK_END)
            head = os.pread(output.fileno(), LONGEST // 2, 0)
            tail = os.pread(output.fileno(), LONGEST // 2, max(len(head), size - LONGEST // 2))
        print(
            json.dumps([(head + tail).decode(errors="replace"), is_fine]), file=replies, flush=True
        )


if __name__ == "__main__":
    main()
