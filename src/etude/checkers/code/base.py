"""What the checkers that run code share."""

import re
import textwrap
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.run_on import before_run_on
from etude.core.task import Task, column_key
from etude.core.thinking import without_thinking
from etude.sandbox.running import Sandbox

MAX_CODE = 200_000
_FENCED = re.compile(r"```(?:[ \t]*([\w+#.-]*)[ \t]*\n)?(.*?)(?:```|\Z)", re.DOTALL)
_NOT_CODE = ("text", "txt", "plaintext", "output", "console", "json")
_SHELLS = ("bash", "sh", "shell")


def code_blocks(reply: str) -> list[str]:
    """The fenced blocks that are likeliest to be the program: those that name a language, or else
    those that name none, or else a shell's. With no fence, the reply is the code."""
    text = without_thinking(reply.replace("\r\n", "\n")).strip()
    if not (fenced := _FENCED.findall(text)):
        return [text] if text else []
    ranked = defaultdict(list)
    for tag, code in fenced:
        if not tag and "\n" not in code:
            code = re.sub(r"(?i)^(?:sql|python) ", "", code)
        if code.strip() and tag.lower() not in _NOT_CODE:
            rank = 2 if tag.lower() in _SHELLS else 0 if tag else 1
            ranked[rank].append(textwrap.dedent(code).strip("\n"))
    return ranked[min(ranked, default=0)]


def cell(task: Task, *names: str) -> Any:
    """The first of these columns that the row has filled, or None."""
    row = {column_key(name): value for name, value in task.fields.items()}
    values = (row[name] for name in names if name in row)
    found = (value.tolist() if hasattr(value, "tolist") else value for value in values)
    # NaN, which is how pandas leaves a cell blank, is unequal to itself.
    return next((value for value in found if value not in (None, "") and value == value), None)


class CodeChecker(Checker):
    """Code that crashes, hangs or goes over a limit is wrong, and no failure of the checker."""

    name: ClassVar[str]

    def __init__(self, sandbox: Sandbox, program: str | None = None) -> None:
        self._sandbox, self._program = sandbox, program or sandbox.python

    @abstractmethod
    def tests_of(self, task: Task) -> Any:
        """Raises `ValueError` if the row has none, or they cannot be read."""

    @abstractmethod
    async def judge(self, code: str, task: Task) -> Verdict: ...

    def choose(self, blocks: Sequence[str], task: Task) -> str:
        return blocks[-1]

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        if not (blocks := code_blocks(before_run_on(attempt.reply, task.prompt))):
            return Verdict(0.0, Outcome.NO_ANSWER, reason="the reply holds no code")
        if len(code := self.choose(blocks, task)) > MAX_CODE:
            return wrong(f"the code has over {MAX_CODE:,} characters")
        try:
            return await self.judge(code, task)
        except OSError as error:
            return Verdict.failure(f"the code could not be run: {error}")

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        return await self(task, Attempt(attempt.reply))

    def validate(self, task: Task) -> None:
        try:
            self.tests_of(task)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{task.origin}: for the {self.name} checker, {error}.") from None

    async def __aenter__(self) -> Self:
        await self._sandbox.require(self._program)
        return self


RIGHT = Verdict(1.0, Outcome.RIGHT)


def wrong(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.WRONG, reason=reason)
