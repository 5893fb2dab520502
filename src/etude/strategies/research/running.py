"""Runs a research program in a process of its own, and serves its requests within a budget."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from etude.core.citations import Cited, as_no_citations, check_citations
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message
from etude.core.sampling import Completion, Sampler, derive_seed
from etude.core.task import Problem
from etude.sandbox.conversation import Ended, Kernels
from etude.strategies.context import StrategyContext
from etude.strategies.steps import Stepper
from etude.tools.library import Library, Passage

HARNESS = Path(__file__).with_name("harness.py")
MOST_EVENTS, MOST_CHOICES, LONGEST_QUERY, LONGEST_CHOICE = 10_000, 1000, 2000, 2000
SANDBOXED = "A program has no network, and none of your files, packages or environment variables."


class ProgramFailed(InputError):
    """A research program broke, or went over a limit."""


@dataclass(frozen=True)
class Budget:
    searches: int = 50
    calls: int = 100
    minutes: float = 60


class _Search(BaseModel):
    kind: Literal["search"]
    query: str
    sentences: bool


class _Call(BaseModel):
    kind: Literal["llm"]
    prompt: str = Field(min_length=1)
    max_tokens: int | None = Field(ge=1)
    choices: list[Annotated[str, Field(min_length=1, max_length=LONGEST_CHOICE)]] = Field(
        max_length=MOST_CHOICES
    )


class _Yielded(BaseModel):
    type: str
    message: str = ""
    report: str | None = None

    @property
    def is_final(self) -> bool:
        return self.type == "report" and self.report is not None


class _Event(BaseModel):
    kind: Literal["event"]
    event: _Yielded


class _Error(BaseModel):
    kind: Literal["error"]
    cause: str
    line: int
    is_outside: bool


class _End(BaseModel):
    kind: Literal["end"]


_Sent = _Search | _Call | _Event | _Error | _End
_SENT: TypeAdapter[_Sent] = TypeAdapter(Annotated[_Sent, Field(discriminator="kind")])


class ProgramRun:
    """
    Attributes:
        passages: Those that were retrieved. Each is cited by its place here, from 1.
        spent: How many requests of each kind were made.
    """

    def __init__(
        self,
        context: StrategyContext,
        library: Library,
        sampler: Sampler,
        budget: Budget,
        on_event: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._context, self._library, self._sampler = context, library, sampler
        self._budget, self._on_event = budget, on_event
        self.passages: list[Passage] = []
        self.completions: list[Completion] = []
        self.spent = Counter[str]()

    async def run(self, program: str, problem: Problem, kernels: Kernels) -> Cited:
        command = [kernels.sandbox.python, "-I", "-u", "harness.py"]
        try:
            async with (
                asyncio.timeout(60 * self._budget.minutes),
                kernels.open(command, {"harness.py": HARNESS}) as kernel,
            ):
                answer: Any = {"program": program, "question": problem.messages[-1].text}
                while True:
                    sent = _read(await kernel.ask(json.dumps(answer)))
                    if isinstance(sent, _Event) and sent.event.is_final:
                        retrieved = range(1, len(self.passages) + 1)
                        return check_citations(sent.event.report or "", retrieved)
                    answer = await self._serve(sent, problem, kernels.sandbox.isolated)
        except TimeoutError:
            limit = f"{self._budget.minutes:g} minutes (--minutes)"
            raise ProgramFailed(f"The program went over its {limit}.") from None
        except Ended as error:
            raise ProgramFailed(
                f"The program was stopped between two requests: {error}. Does it loop?"
            ) from None
        except OSError as error:
            raise EtudeError(f"The sandbox failed: {error}.") from None

    async def _serve(self, sent: _Sent, problem: Problem, is_isolated: bool) -> object:
        self.spent[sent.kind] += 1
        match sent:
            case _Search():
                self._require_within(sent.kind, self._budget.searches, "searches (--max-searches)")
                return await self._search(sent.query[:LONGEST_QUERY], of_sentences=sent.sentences)
            case _Call():
                self._require_within(sent.kind, self._budget.calls, "model calls (--max-calls)")
                return await self._ask(sent, problem)
            case _Event():
                self._require_within(sent.kind, MOST_EVENTS, "events")
                self._on_event(sent.event.message or sent.event.type)
                return None
            case _Error():
                where = f" in line {sent.line}" if sent.line else ""
                advice = f" {SANDBOXED}" if sent.is_outside and is_isolated else ""
                raise ProgramFailed(f"The program failed{where}. {sent.cause}.{advice}")
        raise ProgramFailed('The program ended without yielding {"type": "report", "report": …}.')

    def _require_within(self, kind: str, most: int, what: str) -> None:
        if self.spent[kind] > most:
            raise ProgramFailed(f"The program went over its {most:,} {what}. Does it loop?")

    async def _search(self, query: str, *, of_sentences: bool) -> list[dict[str, Any]]:
        if not query.strip():
            return []
        if of_sentences:
            found = await asyncio.to_thread(self._library.find_sentences, query)
        else:
            passages = await asyncio.to_thread(self._library.find, query)
            found = [(passage, passage.text) for passage in passages]
        for passage, _ in found:
            if passage not in self.passages:
                self.passages.append(passage)
        return [
            {
                "id": self.passages.index(passage) + 1,
                "document": passage.document,
                "title": as_no_citations(passage.title),
                "text": as_no_citations(text),
            }
            for passage, text in found
        ]

    async def _ask(self, call: _Call, problem: Problem) -> str:
        usual = self._context.sampling
        most = min(call.max_tokens or usual.max_tokens, usual.max_tokens)
        if self._context.thinks:  # A program's limit is meant for the answer alone.
            most = usual.max_tokens
        context = replace(self._context, sampling=replace(usual, max_tokens=most))
        stepper = Stepper(context, self._sampler, derive_seed(problem.seed, self.spent[call.kind]))
        messages = (*problem.messages[:-1], Message.of("user", context.inert(call.prompt)))
        if call.choices:
            reply = await stepper.choice(messages, list(dict.fromkeys(call.choices))) or ""
        else:
            reply = await stepper.text(messages)
        self.completions += stepper.completions
        return reply


def _read(line: bytes) -> _Sent:
    try:
        return _SENT.validate_json(line)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "message"
        raise ProgramFailed(
            f"The program's {where} cannot be used: {fault['msg'].lower()}. "
            'It must yield dictionaries like {"type": "progress", "message": "…"}, and call '
            "search and llm with text."
        ) from None
