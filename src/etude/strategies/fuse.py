"""Several attempts in parallel, and then one reply that has read them all."""

from collections.abc import Sequence
from dataclasses import replace

from etude.core.attempt import Attempt, Strategy
from etude.core.messages import Message
from etude.core.sampling import Request, Sampler, Sampling, derive_seed
from etude.core.task import Problem

PATHS = 4
INSTRUCTION = "These attempts may be wrong. Weigh them, and give your own answer."


def fusion_prompt(messages: tuple[Message, ...], traces: Sequence[str]) -> tuple[Message, ...]:
    """The last message, with the traces after it."""
    shown = [f"Attempt {number}:\n{trace.strip()}" for number, trace in enumerate(traces, 1)]
    text = "\n\n".join([messages[-1].text, *shown, INSTRUCTION])
    return (*messages[:-1], Message.of(messages[-1].role, text))


def fuse(sampling: Sampling, paths: int = PATHS) -> Strategy:
    """Greedy traces would all be the same, so only the fusion is ever greedy."""
    varied = replace(sampling, temperature=sampling.temperature or 1.0)

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        traces = await sampler.sample(Request(problem.messages, varied, problem.seed, paths))
        prompt = fusion_prompt(problem.messages, [trace.text for trace in traces])
        (fusion,) = await sampler.sample(
            Request(prompt, sampling, derive_seed(problem.seed, "fusion"))
        )
        return Attempt(fusion.text, (*traces, fusion))

    return answer
