"""ProCeedRL: half of each group has a critic that rewinds bad steps, and DAPO learns from all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Annotated

from pydantic import Field
from torch import Tensor

from etude.core.attempt import Attempt, Group, Verdict
from etude.core.errors import InputError
from etude.core.sampling import derive_seed, joined
from etude.core.waiting import together
from etude.strategies.rewinding import THRESHOLD
from etude.strategies.table import make_strategy
from etude.training.credit.relative import standardise
from etude.training.losses.clipped import Clipped
from etude.training.methods.dapo import until_full
from etude.training.seams import Draw, Example, Loss, Method, Setup, Tokens


@dataclass(frozen=True)
class Refined(Loss):
    """For a step that was written with a critic's help. Tokens that the policy is sure of, or
    would never write, weigh least."""

    is_counted = True

    def __call__(self, tokens: Tokens) -> Tensor:
        probability = tokens.logprobs.detach().exp()
        return -(probability * (1 - probability) * tokens.advantages * tokens.logprobs).sum()


def credit_attempt(attempt: Attempt, verdict: Verdict, advantage: float) -> list[Example]:
    refined = attempt.episode.refined if attempt.episode else ()
    turns = [made.sequence for made in attempt.completions]
    own = joined(turn for place, turn in enumerate(turns) if place not in refined)
    helped = [turns[place] for place in refined if verdict.correct]
    return [Example(s, advantage) for s in own] + [Example(s, advantage, Refined()) for s in helped]


def proceed(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float = 0.28,
    rounds: Annotated[int, Field(ge=1, le=100)] = 1,
    threshold: Annotated[int, Field(ge=0, le=10)] = THRESHOLD,
) -> Method:
    """A step that scores `threshold` or less is rewound. `rounds` is as for dapo."""
    if run.samples < 2:
        raise InputError(
            "proceed needs at least 2 --samples: one with the critic, and one without."
        )
    with_critic = make_strategy(f"proceed:{threshold}", run.strategy_context)

    async def halves(draw: Draw) -> list[Group]:
        half = draw.samples // 2
        solver = replace(draw.solver, strategy=with_critic)
        helped = replace(draw, solver=solver, samples=half, seed=derive_seed(draw.seed, "critic"))
        alone = replace(draw, samples=draw.samples - half)
        alone_groups, helped_groups = await together([alone.solve(), helped.solve()])
        return [
            Group(a.task, a.attempts + b.attempts, a.verdicts + b.verdicts)
            for a, b in zip(alone_groups, helped_groups, strict=True)
        ]

    def credit(groups: Sequence[Group]) -> list[Example]:
        batch = [group for group in groups if group.has_signal][: run.prompts_per_step]
        return [
            example
            for group in batch
            for (attempt, verdict), advantage in zip(
                group.judged, standardise(group.scores), strict=True
            )
            for example in credit_attempt(attempt, verdict, advantage)
        ]

    def measure(groups: Sequence[Group]) -> dict[str, float]:
        helped = [(a.episode, v) for g in groups for a, v in g.judged if a.is_helped and a.episode]
        if not helped:
            return {}
        return {
            "helped_accuracy": fmean(verdict.correct for _, verdict in helped),
            "rewinds": fmean(len(episode.refined) for episode, _ in helped),
        }

    rollout = partial(until_full, rounds=rounds, solve=halves)
    return Method(credit, Clipped(clip, clip_high), rollout, after_step=measure)
