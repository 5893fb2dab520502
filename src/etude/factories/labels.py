"""VeriEvol: a label is trusted when routes that never saw it arrive at it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from etude.checkers.base import Checker
from etude.checkers.code.base import code_blocks
from etude.core.attempt import Attempt, Ballot
from etude.core.messages import Message, with_addition
from etude.core.task import Problem, Task
from etude.core.text import shortened
from etude.core.waiting import together
from etude.factories.pipeline import ModelClient, Rejected, Row
from etude.sandbox.running import Sandbox

TEMPERATURES, TIE_BREAK = (0.2, 0.6), 0.15
SOLVE = "Work it out briefly, and end with a line like: Answer: …"
CODE = "{}\n\nWrite a short Python program that prints the answer."
CODE_EXAMPLE = (
    CODE.format("Ann had 14 boxes of 6 eggs, and 9 eggs broke. How many are whole?"),
    "```python\nprint(14 * 6 - 9)\n```",
)
REFUTE = "Someone answered: {}\nTry to show, briefly, that this is wrong."
RULE = "Given that, is the answer {} right? Reply with yes or no."
SURE = "How sure are you, from 0 to 100? Reply with the number."
SUSPECT = "suspect label"


@dataclass(frozen=True)
class Verifier:
    """
    Attributes:
        routes: `solve` and `code` find an answer by themselves. `refute` attacks what they found.
        confidence: The least that a solver must state, or 0.
    """

    client: ModelClient
    check: Checker
    ballot: Ballot
    sandbox: Sandbox
    routes: Sequence[str]
    confidence: float = 0

    def _read(self, reply: str, task: Task) -> str | None:
        return self.ballot.read(reply, Problem(task.messages, 0, task)) if reply else None

    async def _agree(self, one: str | None, other: str | None, task: Task) -> bool:
        if one is None or other is None:
            return False
        return await self.ballot.agree(one, other, Problem(task.messages, 0, task))

    async def solution(self, task: Task, temperature: float, draw: int) -> str | None:
        asked = with_addition(task.messages, SOLVE)
        reply = await self.client(*asked, temperature=temperature, draw=draw)
        if reply and self.confidence:
            said = re.search(
                r"\d+", await self.client(*asked, Message.of("assistant", reply), SURE)
            )
            if not said or int(said[0]) < 100 * self.confidence:
                return None
        return self._read(reply, task)

    async def _solve(self, task: Task) -> str | None:
        first, second = await together(
            self.solution(task, t, i) for i, t in enumerate(TEMPERATURES)
        )
        if await self._agree(first, second, task):
            return first
        third = await self.solution(task, TIE_BREAK, 2)
        return third if any([await self._agree(third, a, task) for a in (first, second)]) else None

    async def _code(self, task: Task) -> str | None:
        if not (blocks := code_blocks(await self.client(*CODE_EXAMPLE, CODE.format(task.prompt)))):
            return None
        ran = await self.sandbox.run([self.sandbox.python, "-I", "-"], blocks[0])
        last = ran.stdout.strip().rpartition("\n")[2]
        return None if ran.trouble else self._read(shortened(last, 2000), task)

    async def answers(self, task: Task) -> dict[str, str | None]:
        """By route. None of them sees a label."""
        ways = {"solve": self._solve, "code": self._code}
        names = [name for name in ways if name in self.routes]
        return dict(zip(names, await together(ways[n](task) for n in names), strict=True))

    async def consensus(self, task: Task, found: dict[str, str | None]) -> str | None:
        first, *others = found.values()
        return first if all([await self._agree(first, a, task) for a in others]) else None

    async def require_unrefuted(self, task: Task, answer: str) -> None:
        """A second call, which sees only the objection, rules on it."""
        if "refute" in self.routes:
            objection = await self.client(*with_addition(task.messages, REFUTE.format(answer)))
            asked = with_addition(task.messages, f"An objection: {objection}", RULE.format(answer))
            if not re.match(r"(?i)\W*yes\b", await self.client(*asked)):
                raise Rejected("refuted", prompt=task.prompt, answer=answer, objection=objection)

    async def confirms(self, task: Task, answer: str | None) -> bool:
        return answer is not None and (await self.check(task, Attempt(f"Answer: {answer}"))).correct

    async def verify(self, task: Task, row: Row) -> Row:
        """The row as it is, if every route arrives at its label."""
        found = await self.answers(task)
        details = {
            "where": task.origin,
            "prompt": task.prompt,
            "label": task.answer,
            "found": found,
        }
        confirming = [await self.confirms(task, answer) for answer in found.values()]
        if all(confirming):
            await self.require_unrefuted(task, str(task.answer))
            return row
        if await self.consensus(task, found) is not None:
            raise Rejected(SUSPECT, **details)
        if any(confirming):
            raise Rejected("confirmed by one route only", **details)
        raise Rejected("unconfirmed", **details)
