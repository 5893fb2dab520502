"""The small requests of a strategy that is a program, in which the model only fills in steps."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

from etude.checkers.exact import final_answer, normalise
from etude.constraints import spans
from etude.constraints.lark import literal
from etude.core.constraint import Constraint
from etude.core.messages import Message
from etude.core.sampling import Completion, Request, Sampler, derive_seed, unconstrained
from etude.core.task import Problem
from etude.core.thinking import without_thinking
from etude.strategies.context import StrategyContext

LONGEST_LINE = 80
_LINE = rf"/[^\s][^\n]{{0,{LONGEST_LINE - 1}}}/"


class Step(NamedTuple):
    """What a model is shown, and what it should reply."""

    messages: tuple[Message, ...]
    reply: str


@runtime_checkable
class Teachable(Protocol):
    """A strategy that can be taught from a written solution."""

    async def teach(self, problem: Problem, replies: Sequence[Message]) -> list[Step]:
        """The steps that it would take to follow `replies`. Raises `ValueError` if it cannot."""


def option_in(reply: str, options: Sequence[str]) -> str | None:
    """The one that the reply is, or else the only one that its marked answer or first line has."""
    if reply in options:
        return reply
    said = normalise((final_answer(reply) or reply).partition("\n")[0])
    by_words = {normalise(option): option for option in reversed(options)}
    if said in by_words:
        return by_words[said]
    longest_first = "|".join(map(re.escape, sorted(by_words, key=len, reverse=True)))
    named = set(re.findall(rf"(?<!\w)(?:{longest_first})(?!\w)", said.rpartition(" > ")[2]))
    return by_words[named.pop()] if len(named) == 1 else None


class Stepper:
    """Asks for one step after another. A local model is held to the form of each."""

    def __init__(self, context: StrategyContext, sampler: Sampler, seed: int) -> None:
        self._context, self._sampler, self._seed = context, unconstrained(sampler), seed
        self.completions: list[Completion] = []

    async def choice(self, messages: tuple[Message, ...], options: Sequence[str]) -> str | None:
        """None if the reply is none of them. With one option, nothing is asked."""
        if len(options) == 1:
            return options[0]
        longest = max(len(option.encode()) for option in options)
        grammar = " | ".join(map(literal, options))
        return option_in(await self._ask(messages, grammar, longest), options)

    async def line(self, messages: tuple[Message, ...], copied_from: str = "") -> str:
        """A few words, which are a run of those of `copied_from` if that is given."""
        words = spans.runs_of_words(copied_from)
        reply = await self._ask(messages, f"{words} & {_LINE}" if words else _LINE, LONGEST_LINE)
        return reply.partition("\n")[0].strip()

    async def text(self, messages: tuple[Message, ...]) -> str:
        return await self._ask(messages, None, 0)

    async def _ask(self, messages: tuple[Message, ...], terminal: str | None, longest: int) -> str:
        sampling, constraint = replace(self._context.sampling, min_tokens=0), None
        if terminal is not None and self._context.can_constrain():
            constraint = Constraint(f"start: STEP\nSTEP: {terminal}\n")
            # --max-tokens is for the answer, and the grammar ends a step.
            sampling = replace(sampling, max_tokens=max(sampling.max_tokens, longest + 1))
        seed = derive_seed(self._seed, len(self.completions))
        (made,) = await self._sampler.sample(
            Request(messages, sampling, seed, constraint=constraint)
        )
        self.completions.append(made)
        return without_thinking(made.text).strip()
