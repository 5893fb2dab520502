"""Agents answer alone, revise after reading one another, and vote."""

from etude.core.attempt import Attempt, Strategy
from etude.core.messages import Message
from etude.core.sampling import Request, Sampler, derive_seed
from etude.core.task import Problem
from etude.core.thinking import without_thinking
from etude.core.waiting import together
from etude.strategies.context import StrategyContext
from etude.strategies.polling import alone, as_stated, chosen, poll_of

REVISE = "Others answered as above. They may be wrong, and so may you. Give your answer again."


def debate(context: StrategyContext, agents: int, rounds: int) -> Strategy:
    """Each sees only the round before, so the order of speaking does not matter."""
    sampling = context.varied.sampling

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        async def revise(agent: int, texts: list[str]) -> Attempt:
            peers = [f"Another answer:\n{text}" for i, text in enumerate(texts) if i != agent]
            talk = (
                Message.of("assistant", texts[agent]),
                Message.of("user", "\n\n".join([*peers, REVISE])),
            )
            seed = derive_seed(problem.seed, len(history), agent)
            (made,) = await sampler.sample(Request(problem.messages + talk, sampling, seed))
            return alone(made)

        first = await sampler.sample(Request(problem.messages, sampling, problem.seed, agents))
        history = [list(map(alone, first))]
        for _ in range(rounds):
            said = [without_thinking(attempt.reply).strip() for attempt in history[-1]]
            texts = context.fitting(said, problem.messages, REVISE)
            history.append(await together(revise(agent, texts) for agent in range(agents)))
        opening = await poll_of(history[0], context.ballot, problem)
        closing = await poll_of(history[-1], context.ballot, problem)
        return chosen(
            (closing.leading or history[-1])[0],
            [attempt for attempts in history for attempt in attempts],
            first_vote=as_stated((opening.leading or history[0])[0]),
            rounds=[list(map(as_stated, attempts)) for attempts in history],
        )

    return answer
