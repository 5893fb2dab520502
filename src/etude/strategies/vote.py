"""The commonest answer of several attempts, or the one that a scorer likes best."""

import math
from statistics import fmean

from etude.core.attempt import Attempt, Strategy
from etude.core.errors import InputError, RequestFailed
from etude.core.sampling import Sampler
from etude.core.task import Problem, Task
from etude.core.waiting import together
from etude.strategies.context import StrategyContext
from etude.strategies.polling import Poll, chosen, reseeded


def vote(context: StrategyContext, single: Strategy, size: int) -> Strategy:
    """It draws in waves, each the smallest that could decide. The winner is that of a full vote."""

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        poll, made = Poll(context.ballot, problem), list[Attempt]()
        while (left := size - len(made)) and not poll.is_decided(left):
            wave = next((k for k in range(1, left) if poll.is_decided(left - k, k)), left)
            places = range(len(made), len(made) + wave)
            made += await together(single(reseeded(problem, i), sampler) for i in places)
            for attempt in made[-wave:]:
                await poll.add(attempt)
        return chosen((poll.leading or made)[0], made, share=len(poll.leading) / len(made))

    return answer


def best_of(context: StrategyContext, single: Strategy, size: int) -> Strategy:
    """With no scorer, by the mean log-probability of the tokens. The first of equals wins."""

    async def score(attempt: Attempt, problem: Problem) -> float:
        if attempt.truncated or attempt.trouble:
            return -math.inf
        if context.scorer is not None:
            verdict = await context.scorer(Task("", problem.messages), attempt)
            if verdict.failed:
                raise RequestFailed(f"the scorer failed: {verdict.reason}")
            return verdict.score
        if not (logprobs := [p for made in attempt.completions for p in made.logprobs]):
            raise InputError("best-of needs a --scorer, or --logprobs from the endpoint.")
        return fmean(logprobs)

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        made = await together(single(reseeded(problem, i), sampler) for i in range(size))
        scores = await together(score(attempt, problem) for attempt in made)
        return chosen(made[scores.index(max(scores))], made)

    return answer
