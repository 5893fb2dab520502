"""DAPO: a higher upper clip, dynamic sampling, the token mean and a penalty for overlong replies.

If the batch is not full after the last round, this trains on what there is.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from etude.core.attempt import Group
from etude.core.sampling import derive_seed
from etude.training.credit.relative import standardise, within_groups
from etude.training.credit.shaping import overlong_penalty, shaped
from etude.training.losses.clipped import Clipped
from etude.training.seams import Draw, Example, Method, Rollout, Setup


async def until_full(draw: Draw, rounds: int, solve: Rollout = Draw.solve) -> list[Group]:
    """Samples further tasks until as many groups have signal as the step had tasks."""
    groups, wanted = await solve(draw), len(draw.tasks)
    for number in range(1, rounds):
        if (missing := wanted - sum(group.has_signal for group in groups)) <= 0:
            break
        seed = derive_seed(draw.seed, "round", number)
        tasks = random.Random(seed).choices(draw.pool, k=min(wanted, 2 * missing))
        groups += await solve(replace(draw, tasks=tasks, seed=seed))
    return groups


def dapo(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float = 0.28,
    rounds: Annotated[int, Field(ge=1, le=100)] = 10,
    overlong_share: Annotated[float, Field(ge=0, le=1)] = 0.2,
) -> Method:
    limit = run.sampling.max_tokens
    penalty = partial(overlong_penalty, limit=limit, buffer=overlong_share * limit)

    def batch(groups: Sequence[Group]) -> list[Group]:
        """By the checker's scores, since the penalty makes a group of wrong attempts vary too."""
        return [group for group in groups if group.has_signal][: run.prompts_per_step]

    def credit(groups: Sequence[Group]) -> list[Example]:
        return within_groups(standardise)([shaped(group, penalty) for group in batch(groups)])

    return Method(
        credit,
        Clipped(clip, clip_high),
        rollout=partial(until_full, rounds=rounds),
        after_step=lambda groups: {"filled_share": len(batch(groups)) / run.prompts_per_step},
    )
