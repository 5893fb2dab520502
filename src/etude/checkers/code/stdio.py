"""The `stdio` and `command` checkers: a program must print what is expected for each input."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from etude.checkers.code.base import RIGHT, CodeChecker, cell, wrong
from etude.core.attempt import Verdict
from etude.core.errors import InputError
from etude.core.task import Task
from etude.core.text import excerpt
from etude.sandbox.running import Sandbox

PLACE, FILE = "{file}", "solution"
MAX_CASES = 1000


class Stdio(CodeChecker):
    """With no `command`, the program is in Python."""

    name = "stdio"

    def __init__(self, sandbox: Sandbox, command: str | None = None) -> None:
        try:
            words = [sandbox.python] if command is None else shlex.split(command)
        except ValueError as error:
            raise InputError(f"Cannot read the checker's command {command!r}: {error}.") from None
        if not words:
            raise InputError("The checker needs a program, as in 'command:tclsh {file}'.")
        super().__init__(sandbox, words[0])
        words += [] if any(PLACE in word for word in words) else [PLACE]
        self._file = FILE + next(word for word in words if PLACE in word).partition(PLACE)[2]
        if not self._file.replace(".", "").isalnum():  # No suffix follows it, but a shell's text.
            self._file = FILE
        self._command = [word.replace(PLACE, FILE) for word in words]

    def tests_of(self, task: Task) -> list[tuple[str, str, str]]:
        """Each case's input, expected output, and code to put after the program."""
        cases = cell(task, "tests", "test_cases", "input_output")
        if cases is None and task.answers:
            cases = [
                {
                    "input": cell(task, "stdin"),
                    "output": task.answer,
                    "driver": cell(task, "driver"),
                }
            ]
        if isinstance(cases, str):
            cases = json.loads(cases)
        if isinstance(cases, Mapping) and cases.keys() >= {"inputs", "outputs"}:
            pairs = zip(cases["inputs"], cases["outputs"], strict=True)
            cases = [{"input": given, "output": wanted} for given, wanted in pairs]
        if not (
            isinstance(cases, list) and all(isinstance(c, Mapping) and "output" in c for c in cases)
        ):
            raise ValueError('it needs an answer, or tests like [{"input": "1 2", "output": "3"}]')
        found = [(_text(c.get("input")), _text(c["output"]), _text(c.get("driver"))) for c in cases]
        if len(found) > MAX_CASES:
            raise ValueError(f"it has more than {MAX_CASES:,} tests, which is the limit")
        if not any(expected.strip() for _, expected, _ in found):
            raise ValueError("no test expects any output, so an empty program would pass")
        return found

    async def judge(self, code: str, task: Task) -> Verdict:
        for number, (given, expected, driver) in enumerate(self.tests_of(task), 1):
            source = f"{code}\n{driver}\n".encode(errors="replace")
            ran = await self._sandbox.run(self._command, given, {self._file: source})
            if ran.trouble:
                return wrong(f"on test {number}, {ran.trouble}")
            if _lines(ran.stdout) != _lines(expected):
                return wrong(f"on test {number}, it printed {excerpt(ran.stdout)}")
        return RIGHT


def _text(value: Any) -> str:
    """A list of texts is lines. Any other value that is no text is given as JSON."""
    if isinstance(value, list) and value and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return (
        "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
    )


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.strip().splitlines()]
