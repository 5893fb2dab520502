"""Answers with the regions that a mask selector picks."""

from etude.core.attempt import Attempt, Strategy
from etude.core.errors import InputError
from etude.core.sampling import Sampler
from etude.core.selection import RegionsRequest
from etude.core.task import Problem
from etude.strategies.context import StrategyContext


def panorama(context: StrategyContext) -> Strategy:
    if context.attached != "panorama":
        raise InputError(
            "The strategy panorama needs a local model from etude distill --method panorama."
        )

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        request = RegionsRequest(problem.messages, context.sampling, problem.seed)
        (completion,) = await sampler.sample(request)
        return Attempt(completion.text, (completion,))

    return answer
