"""One search with the question itself, and then one reply."""

import json
from dataclasses import replace

from etude.core.attempt import Attempt, Strategy
from etude.core.env import EnvFailed
from etude.core.errors import EtudeError
from etude.core.messages import Message, ToolCall
from etude.core.sampling import Sampler
from etude.core.task import Problem
from etude.strategies.context import StrategyContext
from etude.strategies.once import once

TOOL = "search"


def retrieve(context: StrategyContext) -> Strategy:
    reply = once(context.sampling)

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        assert context.env_factory is not None
        *earlier, question = problem.messages
        call = ToolCall(TOOL, json.dumps({"query": question.text}))
        env = context.env_factory.env(problem)
        try:
            found = await env.react(Message("assistant", (), (call,)))
        except EnvFailed as error:
            raise EtudeError(f"Retrieval failed: {error}.") from None
        finally:
            await env.close()
        if found.failed_calls:
            raise EtudeError(f"The tool {TOOL} refused a query. {found.messages[0].text}")
        passages = context.inert(found.messages[0].text)
        asked = question.with_text(f"{passages}\n\n{question.text}")
        return await reply(replace(problem, messages=(*earlier, asked)), sampler)

    return answer
