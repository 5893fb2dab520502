"""Retrieval as a program: a search with the question, any further ones with the model's words, and
then one reply. With one search it is plain RAG."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from etude.core.attempt import Attempt
from etude.core.env import Ending, EnvFailed, Episode
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message, ToolCall, with_addition
from etude.core.sampling import Request, Sampler
from etude.core.task import Problem
from etude.core.waiting import uninterrupted
from etude.strategies.context import StrategyContext
from etude.strategies.steps import Step, Stepper
from etude.tools.library import SEARCH, passages_in

SEARCHES = 2
QUERY = "Search: "
"""Begins each line of a written solution that is a search."""
# A trained model depends on this wording.
ASKING = "Do not answer yet. Which name from the text above should be looked up next?"


class _Retrieval:
    """The searches of one attempt. Each passage is shown once."""

    def __init__(self, context: StrategyContext, problem: Problem) -> None:
        assert context.env_factory is not None
        self._context, self._problem = context, problem
        self.env = context.env_factory.env(problem)
        self.transcript: list[Message] = []
        self._passages: dict[str, None] = {}

    async def search(self, query: str) -> None:
        arguments = json.dumps({"query": query}, ensure_ascii=False)
        call = Message(
            "assistant", (), (ToolCall(SEARCH, arguments, f"call_{len(self.transcript)}"),)
        )
        found = await self.env.react(call)
        (result,) = found.messages
        if found.failed_calls and not self.transcript:
            raise EtudeError(f"The tool {SEARCH} refused a query. {result.text}")
        new = [each for each in passages_in(result.text) if each not in self._passages]
        self.transcript += [
            call,
            result if found.failed_calls else result.with_text("\n\n".join(new)),
        ]
        if not found.failed_calls:
            self._passages |= dict.fromkeys(new)

    @property
    def prompt(self) -> tuple[Message, ...]:
        return self._context.with_findings(self._problem.messages, list(self._passages))


class Hops:
    def __init__(self, context: StrategyContext, searches: int) -> None:
        tools = context.env_factory.tools if context.env_factory else ()
        if all(tool.name != SEARCH for tool in tools):
            name = "retrieve" if searches == 1 else "hops"
            raise InputError(
                f"The strategy {name} needs a search tool, as from --tools search:FOLDER."
            )
        self._context, self._searches = context, searches

    async def __call__(self, problem: Problem, sampler: Sampler) -> Attempt:
        found = _Retrieval(self._context, problem)
        stepper = Stepper(self._context, sampler, problem.seed)
        try:
            await found.search(problem.messages[-1].text)
            for _ in range(self._searches - 1):
                prompt = found.prompt
                asked = with_addition(prompt, ASKING)
                await found.search(await stepper.line(asked, copied_from=prompt[-1].text))
        except EnvFailed as error:
            broken = Episode("", tuple(found.transcript), Ending.BROKEN, trouble=str(error))
            return Attempt("", tuple(stepper.completions), broken)
        finally:
            await uninterrupted(found.env.close())
        (made,) = await sampler.sample(Request(found.prompt, self._context.sampling, problem.seed))
        ending = Ending.TOKENS if Attempt("", (made,)).ends_mid_reply else Ending.DONE
        episode = Episode("", (*found.transcript, replace(made.message, ids=())), ending)
        return Attempt(made.text, (*stepper.completions, made), episode)

    async def teach(self, problem: Problem, replies: Sequence[Message]) -> list[Step]:
        """From a chat that calls search, or from lines of `Search: WORDS` and then the answer."""
        lines, queries = replies[-1].text.splitlines(), _queries_in(replies)
        while lines and lines[0].casefold().startswith(QUERY.casefold()):
            queries.append(lines.pop(0)[len(QUERY) :].strip())
        question = problem.messages[-1].text
        queries = [query for query in queries if query != question]
        if len(queries) >= self._searches:
            raise ValueError(f"its searches need --strategy hops:{len(queries) + 1}")
        if not (answer := "\n".join(lines).strip()):
            raise ValueError("it ends in no answer")
        found, steps = _Retrieval(self._context, problem), []
        try:
            await found.search(question)
            for query in queries:
                steps.append(Step(with_addition(found.prompt, ASKING), query))
                await found.search(query)
        except EnvFailed as error:
            raise EtudeError(f"Retrieval failed: {error}.") from None
        finally:
            await uninterrupted(found.env.close())
        return [*steps, Step(found.prompt, answer)]


def _queries_in(replies: Sequence[Message]) -> list[str]:
    queries = []
    for call in (call for reply in replies for call in reply.calls):
        if call.name != SEARCH:
            raise ValueError(f"it calls {call.name!r:.40}, which needs --strategy act")
        with suppress(KeyError):
            queries.append(str(call.values()["query"]))
    return queries
