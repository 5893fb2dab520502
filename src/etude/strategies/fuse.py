"""Several attempts in parallel, and then one reply that has read them all."""

import random
from collections.abc import Sequence

from etude.core.attempt import Attempt, Strategy
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.parallel import PathsRequest, SummaryRequest
from etude.core.sampling import Completion, Request, Sampler, derive_seed
from etude.core.task import Problem
from etude.strategies.context import StrategyContext
from etude.strategies.polling import alone, answer_in, as_stated, poll_of

PATHS = 4
INSTRUCTION = "These attempts may be wrong. Weigh them, and give your own answer."


def fusion_prompt(messages: tuple[Message, ...], traces: Sequence[str]) -> tuple[Message, ...]:
    """The last message, with the traces after it."""
    shown = [f"Attempt {number}:\n{trace.strip()}" for number, trace in enumerate(traces, 1)]
    text = "\n\n".join([messages[-1].text, *shown, INSTRUCTION])
    return (*messages[:-1], messages[-1].with_text(text))


def fuse(context: StrategyContext, paths: int = PATHS) -> Strategy:
    """Only the fusion is ever greedy. If it gives no answer, the paths vote."""

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        request = Request(problem.messages, context.varied.sampling, problem.seed, paths)
        traces = await sampler.sample(request)
        texts = random.Random(problem.seed).sample([trace.text for trace in traces], paths)
        texts = context.fitting(texts, problem.messages, INSTRUCTION)
        prompt = fusion_prompt(problem.messages, texts)
        seed = derive_seed(problem.seed, "fusion")
        (fusion,) = await sampler.sample(Request(prompt, context.sampling, seed))
        return await _concluded(traces, fusion, context, problem)

    return answer


def parathinker(context: StrategyContext, paths: int = PATHS) -> Strategy:
    """As `fuse`, but the last reply attends to the paths, and has no prompt of its own."""
    if context.attached != "parathinker":
        raise InputError(
            "The strategy parathinker needs a local model from etude distill --method parathinker. "
            "Any other can use fuse."
        )

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        request = PathsRequest(problem.messages, context.varied.sampling, problem.seed, paths)
        traces = await sampler.sample(request)
        seed, ids = derive_seed(problem.seed, "fusion"), tuple(trace.ids for trace in traces)
        (summary,) = await sampler.sample(
            SummaryRequest(problem.messages, context.sampling, seed, paths=ids)
        )
        return await _concluded(traces, summary, context, problem)

    return answer


async def _concluded(
    traces: Sequence[Completion], fusion: Completion, context: StrategyContext, problem: Problem
) -> Attempt:
    poll = await poll_of(list(map(alone, traces)), context.ballot, problem)
    leading = poll.leading
    falls_back = bool(leading) and answer_in(alone(fusion), context.ballot, problem) is None
    notes = {
        "first_vote": as_stated(leading[0]) if leading else "",
        "fallback_share": float(falls_back),
    }
    last = leading[0].completions[0] if falls_back else fusion
    others = [made for made in (*traces, fusion) if made is not last]
    return Attempt(last.text, (*others, last), notes=notes)
