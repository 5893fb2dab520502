"""SPIRAL: parallel traces and their fusion, both trained on the fusion's reward alone.

The formulas follow second-hand accounts of the paper's marginal set advantage.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Annotated

from pydantic import Field

from etude.core.attempt import Attempt, Group
from etude.core.errors import InputError
from etude.core.sampling import Completion, Constrained, Request, derive_seed
from etude.core.task import Problem
from etude.core.waiting import together
from etude.strategies.fuse import PATHS, fusion_prompt
from etude.strategies.table import MAX_PATHS
from etude.training.credit.relative import centre
from etude.training.losses.clipped import Clipped
from etude.training.seams import Draw, Example, Method, Setup


def deal(traces: int, sets: int, size: int, rng: random.Random) -> list[list[int]]:
    """Sets in random order, from one shuffled deck after another, so that all traces are used
    equally often, to within one."""
    deck: list[int] = []
    hands = []
    for _ in range(sets):
        hand, deck = deck[:size], deck[size:]
        if len(hand) < size:
            deck = rng.sample(range(traces), traces)
            drawn = [trace for trace in deck if trace not in hand][: size - len(hand)]
            hand, deck = hand + drawn, [trace for trace in deck if trace not in drawn]
        hands.append(rng.sample(hand, size))
    return hands


def credit_group(group: Group) -> list[Example]:
    """An attempt's completions are its set's traces and then the fusion. Attempts share them."""
    sets: dict[tuple[int, ...], list[tuple[Completion, float]]] = defaultdict(list)
    for attempt, verdict in group.judged:
        *traces, fusion = attempt.completions
        sets[tuple(map(id, traces))].append((fusion, verdict.score))
    fusion_examples = []
    by_trace = defaultdict(list)  # The advantages of the sets that hold it.
    set_scores = [fmean(score for _, score in fused) for fused in sets.values()]
    for (trace_ids, fused), set_advantage in zip(sets.items(), centre(set_scores), strict=True):
        for trace_id in trace_ids:
            by_trace[trace_id].append(set_advantage)
        advantages = centre([score for _, score in fused])
        for (fusion, _), advantage in zip(fused, advantages, strict=True):
            fusion_examples.append(Example(fusion.sequence, advantage))
    trace_examples = [
        Example(completion.sequence, fmean(by_trace[id(completion)]))
        for completion in group.completions
        if id(completion) in by_trace
    ]
    return trace_examples + fusion_examples


def spiral(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float | None = None,
    kl: float = 0,
    sets: Annotated[int, Field(ge=2, le=64)] = 4,
    paths: Annotated[int, Field(ge=1, le=MAX_PATHS)] = PATHS,
    fusions: Annotated[int, Field(ge=1, le=64)] = 4,
) -> Method:
    """`--samples` traces form `sets` sets of `paths`, and each is fused `fusions` times."""
    if paths >= run.samples:
        raise InputError(
            f"spiral needs more --samples ({run.samples}) than the {paths} traces in a set, or all "
            "sets are the same. Raise --samples, or give a lower --options paths=N."
        )

    async def sample_group(draw: Draw, place: int) -> Group:
        task = draw.tasks[place]
        seed = derive_seed(draw.seed, place, task.id)
        constraint = run.strategy_context.constraint_for(Problem(task.messages, seed, task))
        sample = Constrained(draw.solver.sampler, constraint).sample
        traces = await sample(
            Request(task.messages, run.sampling, seed, min(draw.samples, sets * paths))
        )

        async def fuse(number: int, hand: Sequence[int]) -> list[Attempt]:
            held = [traces[index] for index in hand]
            prompt = fusion_prompt(task.messages, [trace.text for trace in held])
            made = await sample(Request(prompt, run.sampling, derive_seed(seed, number), fusions))
            return [Attempt(fusion.text, (*held, fusion)) for fusion in made]

        hands = enumerate(deal(len(traces), sets, paths, random.Random(seed)))
        by_set = await together(fuse(number, hand) for number, hand in hands)
        attempts = [attempt for fused in by_set for attempt in fused]
        verdicts = await together(draw.solver.check(task, attempt) for attempt in attempts)
        return Group(task, tuple(attempts), tuple(verdicts))

    return Method(
        lambda groups: [example for group in groups for example in credit_group(group)],
        Clipped(clip, clip_high, kl=kl),
        rollout=lambda draw: together(sample_group(draw, i) for i in range(len(draw.tasks))),
        strategy=f"fuse:{paths}",
    )
