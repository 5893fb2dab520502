"""The `python-tests` checker, for tasks in the style of HumanEval and MBPP."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence

from etude.checkers.code.base import RIGHT, CodeChecker, cell, wrong
from etude.checkers.code.python_job import job_for, parse, run_job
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

    def tests_of(self, task: Task) -> tuple[str, str]:
        """The setup, and a program that also calls the functions which the tests only define."""
        tests, imports = (spelled_list(cell(task, *names)) for names in (TESTS, ["test_imports"]))
        lines = [tests] if isinstance(tests, str) else tests
        if not (isinstance(lines, list) and lines and all(isinstance(line, str) for line in lines)):
            raise ValueError("it needs Python in a column named test, tests or test_list")
        preamble = [
            *(imports if isinstance(imports, list) else [imports]),
            cell(task, "test_setup_code"),
        ]
        setup, program = "\n".join(str(line) for line in preamble if line), "\n".join(lines)
        body = parse(setup).body + parse(program).body
        for node in body:
            is_suite = isinstance(node, ast.ClassDef) and (
                node.name.startswith("Test") or any("Test" in ast.unparse(b) for b in node.bases)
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
        return setup, "\n".join([program, *calls])

    def choose(self, blocks: Sequence[str], task: Task) -> str:
        """The last that defines what the tests call, and not one that only shows how to use it."""
        if len(blocks) == 1:
            return blocks[0]
        try:
            program = parse("\n".join(self.tests_of(task)))
            wanted = _called(program.body) | {str(cell(task, "entry_point"))}
        except ValueError:  # A row that is only to be answered has no tests.
            wanted = set()
        defined = [set(_DEFINED.findall(block)) for block in blocks]
        ranks = [(bool(names & wanted), bool(names), place) for place, names in enumerate(defined)]
        return blocks[max(ranks)[-1]]

    async def judge(self, code: str, task: Task) -> Verdict:
        entry, start = str(cell(task, "entry_point") or ""), _start(task)
        setup, tests = self.tests_of(task)
        job = job_for(tests, setup=setup, start=start, entry=entry, prompt=task.prompt)
        judged = await run_job(self._sandbox, job, _sources(code, start, entry))
        return RIGHT if judged.trouble is None else wrong(judged.trouble)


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
