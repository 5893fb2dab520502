"""VeriEvol: a task is rewritten into a harder one, whose label the routes must agree on."""

import difflib
import re
from dataclasses import dataclass, replace
from statistics import fmean

from etude.core.attempt import Attempt
from etude.core.errors import InputError
from etude.core.messages import Message, as_dicts
from etude.core.task import Task
from etude.core.waiting import together
from etude.factories.labels import Verifier
from etude.factories.pipeline import Rejected, Row

NEAR_COPY, LONGEST_ANSWER = 0.9, 100
WAYS = {
    "maths": "add a step of calculation that builds on the result",
    "logic": "add a condition that must be combined with the others",
    "knowledge": "make it depend on a second, linked fact",
    "other": "add a step of reasoning",
}
TOPIC = "{}\n\nIs this question about maths, logic, knowledge or other? Reply with one word."
REWRITE = (
    "{}\n\nRewrite this as a harder question: {}. It must have one short, objective answer. "
    "Give the question alone."
)
EXAMPLE = (
    REWRITE.format("A box holds 6 eggs. How many are in 4 boxes?", WAYS["maths"]),
    "A box holds 6 eggs. Ann buys 4 boxes and uses 7 eggs. How many eggs are left?",
)


def _likeness(*texts: str) -> float:
    """By their words. Other numbers make no other question."""
    one, other = (re.findall(r"\w+|[-+*/]", re.sub(r"\d+", "0", text.casefold())) for text in texts)
    return difflib.SequenceMatcher(None, one, other, autojunk=False).ratio()


@dataclass(frozen=True)
class Hardener:
    """`samples` attempts at parent and child measure the model's pass rate on each."""

    verifier: Verifier
    samples: int

    async def _pass_rate(self, task: Task) -> float:
        ask, check = self.verifier.client, self.verifier.check
        replies = await together(
            ask(*task.messages, temperature=1, draw=i) for i in range(self.samples)
        )
        return fmean([(await check(task, Attempt(reply))).correct for reply in replies])

    async def __call__(self, parent: Task, draw: int) -> Row:
        verifier, ask = self.verifier, self.verifier.client
        said = (await ask(TOPIC.format(parent.prompt))).casefold()
        topic = next((name for name in WAYS if name[:4] in said), "other")
        asked = REWRITE.format(parent.prompt, WAYS[topic])
        rewritten = await ask(*EXAMPLE, asked, temperature=0.7, draw=draw)
        question = re.split(r"(?im)^\W*answer\W*:", rewritten)[0].strip()
        if not question:
            raise Rejected("no question")
        child = replace(
            parent, messages=(*parent.messages[:-1], Message.of("user", question)), answers=()
        )
        if (likeness := _likeness(question, parent.prompt)) > NEAR_COPY:
            raise Rejected("a near copy", prompt=question)
        if _likeness(question, EXAMPLE[1]) > max(likeness, 0.5):
            raise Rejected("a copy of the example", prompt=question)
        found = await verifier.answers(child)
        if (answer := await verifier.consensus(child, found)) is None:
            raise Rejected("the routes do not agree", prompt=question, found=found)
        child = replace(child, answers=(answer,))
        try:
            verifier.check.validate(child)
        except InputError:
            answer = ""
        if not 0 < len(answer) <= LONGEST_ANSWER or not await verifier.confirms(child, answer):
            raise Rejected("no short answer", prompt=question, found=found)
        await verifier.require_unrefuted(child, answer)
        rates = {}
        if self.samples:
            before, after = await together(map(self._pass_rate, (parent, child)))
            rates = {"parent_pass_rate": before, "pass_rate": after}
            if after > before:
                raise Rejected("easier", prompt=question, **rates)
            if after == before > 0:
                raise Rejected("no harder", prompt=question, **rates)
        prompt = question if len(child.messages) == 1 else as_dicts(child.messages)
        return {
            "prompt": prompt,
            "answer": answer,
            "topic": topic,
            "labelled_by": ask.name,
            **rates,
        }
