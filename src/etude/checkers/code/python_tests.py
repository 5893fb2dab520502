"""The `python-tests` checker, for tasks in the style of HumanEval and MBPP."""

import ast
import json
import re
import secrets
import textwrap
import warnings
from collections.abc import Iterator, Sequence

from etude.checkers.code.base import RIGHT, CodeChecker, cell, harness, wrong
from etude.core.attempt import Verdict
from etude.core.task import Task
from etude.core.text import spelled_list

TESTS = ("test", "tests", "test_list")
_DEFINED = re.compile(r"(?m)^(?:def|class) +(\w+)")
_OUTERMOST = re.compile(r"(?:def|class) |#")


def has_python_tests(task: Task) -> bool:
    tests = cell(task, *TESTS)
    return isinstance(tests, str | list) and "assert" in str(tests)


class PythonTests(CodeChecker):
    name = "python-tests"

    def tests_of(self, task: Task) -> str:
        """One program, which calls the functions that the tests only define."""
        tests, imports = (spelled_list(cell(task, *names)) for names in (TESTS, ["test_imports"]))
        lines = [tests] if isinstance(tests, str) else tests
        if not (isinstance(lines, list) and lines and all(isinstance(line, str) for line in lines)):
            raise ValueError("it needs Python in a column named test, tests or test_list")
        setup = [
            *(imports if isinstance(imports, list) else [imports]),
            cell(task, "test_setup_code"),
        ]
        program = "\n".join([*(str(line) for line in setup if line), *lines])
        body = _parse(program).body
        for node in body:
            is_suite = isinstance(node, ast.ClassDef) and (
                node.name.startswith("Test") or "unittest" in program
            )
            if is_suite or isinstance(node, ast.AsyncFunctionDef):
                raise ValueError(
                    "its tests must be asserts or plain functions, not classes or async"
                )
        runs = [node for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
        called = _called(body)
        idle = [n.name for n in body if isinstance(n, ast.FunctionDef) and n.name not in called]
        calls = [f"{name}()" for name in idle if name.startswith("test")]
        if "check" in idle:
            if not str(entry := cell(task, "entry_point") or "").isidentifier():
                raise ValueError(
                    "its tests define check, and it has no entry_point to call that with"
                )
            calls.append(f"check({entry})")
        if not (calls or _called(runs) or any(isinstance(n, ast.Assert) for n in _within(runs))):
            raise ValueError("its tests never run anything")
        return "\n".join([program, *calls])

    def choose(self, blocks: Sequence[str], task: Task) -> str:
        """The last that defines what the tests call, and not one that only shows how to use it."""
        if len(blocks) == 1:
            return blocks[0]
        try:
            wanted = _called(_parse(self.tests_of(task)).body) | {str(cell(task, "entry_point"))}
        except ValueError:  # A row that is only to be answered has no tests.
            wanted = set()
        defined = [set(_DEFINED.findall(block)) for block in blocks]
        ranks = [(bool(names & wanted), bool(names), place) for place, names in enumerate(defined)]
        return blocks[max(ranks)[-1]]

    async def judge(self, code: str, task: Task) -> Verdict:
        password, entry, start = secrets.token_hex(16), cell(task, "entry_point"), _start(task)
        protected = [name for name in _DEFINED.findall(start) if name != entry]
        job = {"sources": _sources(code, start, entry), "tests": self.tests_of(task)}
        given = json.dumps(job | {"helpers": start if protected else "", "protected": protected})
        command = [self._program, "-W", "ignore", "harness.py"]
        ran = await self._sandbox.run(command, password + given, harness("python"))
        if not ran.stdout.startswith("ready "):
            return Verdict.failure(f"the tests could not start: {ran.trouble}")
        if ran.trouble is None and ran.stdout == f"ready {password}":
            return RIGHT
        return wrong(ran.trouble or "it ended before the tests did")


def _start(task: Task) -> str:
    """The prompt, if it is the start of the wanted function. It has imports and helpers too."""
    prompt, entry = cell(task, "prompt"), cell(task, "entry_point")
    text = prompt if isinstance(prompt, str) else task.prompt
    return f"{text.rstrip()}\n" if entry in _DEFINED.findall(text) else ""


def _sources(code: str, start: str, entry: object) -> list[str]:
    """Ways to read the code, of which the first that compiles counts. It may be just a body."""
    if not start:
        return [code]
    if entry in _DEFINED.findall(code):
        return [f"{start}\n{code}", code]
    # A body that was a whole reply has lost the indentation of its first line, and only that.
    bodies = [f"    {code}", textwrap.indent(code, "    ")]
    if any(line[:1].strip() and not _OUTERMOST.match(line) for line in code.split("\n")[1:]):
        bodies.reverse()
    return [start + body for body in bodies]


def _within(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def _called(nodes: Sequence[ast.AST]) -> set[str]:
    calls = (node.func for node in _within(nodes) if isinstance(node, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def _parse(program: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(program)
    except (SyntaxError, MemoryError) as error:
        raise ValueError(f"its tests are not valid Python ({error})") from None
