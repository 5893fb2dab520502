"""Judging replies with a built-in checker, without a task file."""

import asyncio

from helpers import task

from etude.checkers.specs import build_checker, parse_specs
from etude.core.attempt import Attempt


def _judged(checker, prompt, cases):
    async def judge():
        async with build_checker(parse_specs(checker)) as check:
            return [await check(task(prompt, answer), Attempt(reply)) for answer, reply in cases]

    return asyncio.run(judge())


def verdicts(checker, prompt, answer, replies):
    return _judged(checker, prompt, [(answer, reply) for reply in replies])


def misjudged(checker, prompt, answer, **replies_by_outcome):
    """Each reply that does not get the outcome under which it is listed, or that is paid though
    it is not right. Those under `unpaid` may be wrong, or have no answer."""
    return misjudged_rows(checker, prompt, {answer: replies_by_outcome})


def misjudged_rows(checker, prompt, by_answer):
    cases = [
        (answer, reply, name)
        for answer, by_outcome in by_answer.items()
        for name, replies in by_outcome.items()
        for reply in replies
    ]
    found = _judged(checker, prompt, [(answer, reply) for answer, reply, _ in cases])
    allowed = {"unpaid": ("wrong", "no_answer")}
    return [
        (answer, reply, verdict.outcome.value, verdict.extracted)
        for (answer, reply, name), verdict in zip(cases, found, strict=True)
        if verdict.outcome.value not in allowed.get(name, (name,))
        or verdict.score != (name == "right")
    ]
