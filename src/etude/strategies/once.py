"""The simplest strategy: ask once."""

from etude.core.attempt import Attempt, Strategy
from etude.core.sampling import Request, Sampler, Sampling
from etude.core.task import Problem


def once(sampling: Sampling) -> Strategy:
    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        (completion,) = await sampler.sample(Request(problem.messages, sampling, problem.seed))
        return Attempt(completion.text, (completion,))

    return answer
