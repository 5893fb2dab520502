"""The `python-tests` checker, for tasks in the style of HumanEval and MBPP."""

import ast
import json
import re
import secrets
import textwrap
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from etude.checkers.code.base import RIGHT, CodeChecker, cell, wrong
from etude.core.attempt import Verdict
from etude.core.task import Task

TESTS = ("test", "tests", "test_list")


@cache
def _harness() -> bytes:
    return (files(__package__) / "python_harness.py").read_bytes()


def has_python_tests(task: Task) -> bool:
    tests = cell(task, *TESTS)
    return isinstance(tests, str | list) and "assert" in str(tests)


class PythonTests(CodeChecker):
    name = "python-tests"

    def tests_of(self, task: Task) -> str:
        """One program, which calls the functions that the tests only define."""
        tests = cell(task, *TESTS)
        if isinstance(tests, str) and tests.lstrip().startswith("["):
            tests = _literal(tests)
        lines = [tests] if isinstance(tests, str) else tests
        if not (isinstance(lines, list) and lines and all(isinstance(line, str) for line in lines)):
            raise ValueError("it needs Python in a column named test, tests or test_list")
        program = "\n".join([str(cell(task, "test_setup_code") or ""), *lines])
        tree = _parse(program)
        called = {
            n.func.id
            for n in ast.walk(tree)
            if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)
        }
        idle = [
            n.name for n in tree.body if isinstance(n, ast.FunctionDef) and n.name not in called
        ]
        calls = [f"{name}()" for name in idle if name.startswith("test")]
        if "check" in idle:
            if not str(entry := cell(task, "entry_point") or "").isidentifier():
                raise ValueError(
                    "its tests define check, and it has no entry_point to call that with"
                )
            calls.append(f"check({entry})")
        runs = [node for node in tree.body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
        if not calls and not any(
            isinstance(n, ast.Assert | ast.Expr) for r in runs for n in ast.walk(r)
        ):
            raise ValueError("its tests never run anything")
        if "unittest" in program and any(isinstance(node, ast.ClassDef) for node in tree.body):
            raise ValueError("its tests must be plain asserts or functions, not unittest classes")
        return "\n".join([program, *calls])

    def choose(self, blocks: Sequence[str], task: Task) -> str:
        """Not a later block that only shows how to use it."""
        wanted = re.escape(str(cell(task, "entry_point") or ""))
        defining = [block for block in blocks if re.search(rf"(?m)^(?:def|class) {wanted}", block)]
        return (defining or blocks)[-1]

    async def judge(self, code: str, task: Task) -> Verdict:
        password = secrets.token_hex(16)
        job = json.dumps({"sources": _sources(code, task), "tests": self.tests_of(task)})
        command = [self._program, "-W", "ignore", "harness.py"]
        ran = await self._sandbox.run(command, password + job, {"harness.py": _harness()})
        if ran.trouble is None and ran.stdout == password:
            return RIGHT
        return wrong(ran.trouble or "it ended before the tests did")


def _sources(code: str, task: Task) -> list[str]:
    """Ways to read the code, of which the first that compiles counts. A prompt that is the start
    of a function is kept, for its imports and helpers, and the code may be just the body."""
    entry, start = cell(task, "entry_point"), f"{task.prompt}\n"
    definition = re.compile(rf"(?m)^def {re.escape(str(entry))}\(")
    if not (entry and definition.search(start)):
        return [code]
    if definition.search(code):
        return [f"{start}\n{code}", code]
    return [start + body for body in (textwrap.indent(code, "    "), f"    {code}")][
        :: -1 if _is_ragged(code) else 1
    ]


def _is_ragged(body: str) -> bool:
    """Whether its first line has lost the indentation that the others have."""
    return all(line.startswith("    ") for line in body.split("\n")[1:] if line.strip())


def _parse(program: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(program)
    except (SyntaxError, MemoryError) as error:
        raise ValueError(f"its tests are not valid Python ({error})") from None


def _literal(text: str) -> object:
    """A list in a CSV cell, as JSON or Python writes one."""
    try:
        return json.loads(text)
    except ValueError:
        statements = _parse(text.strip()).body
        return (
            ast.literal_eval(statements[0].value) if isinstance(statements[0], ast.Expr) else None
        )
