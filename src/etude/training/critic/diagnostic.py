"""Puts a critic's values beside what the policy really earns from the same places."""

import random
from statistics import fmean, pstdev
from typing import Any

from etude.core.attempt import Attempt
from etude.core.sampling import Request, Sampling, derive_seed
from etude.core.waiting import together
from etude.engine.worker import compute
from etude.training.critic.model import Critic
from etude.training.seams import Draw

PREFIXES, CONTINUATIONS = 20, 8


async def compare_with_continuations(
    critic: Critic, sampling: Sampling, draw: Draw
) -> dict[str, Any]:
    """Cuts fresh attempts at random places, and finishes each several times."""
    rng, solver = random.Random(draw.seed), draw.solver
    tasks = rng.choices(draw.pool, k=PREFIXES)
    attempts = await together(solver.attempt(t, draw.seed, i, 0) for i, t in enumerate(tasks))
    replies = [attempt.completions[0] for attempt in attempts]
    values = await compute(critic.values, [reply.sequence for reply in replies])
    cuts = [rng.randrange(len(reply.ids)) for reply in replies]

    async def point(i: int) -> dict[str, float] | None:
        seed, prefix = derive_seed(draw.seed, "continuation", i), replies[i].ids[: cuts[i]]
        request = Request(
            tasks[i].messages,
            sampling,
            seed,
            n=CONTINUATIONS,
            prefill=prefix,
            constraint=replies[i].constraint,
        )
        finished = (Attempt(made.text, (made,)) for made in await solver.sampler.sample(request))
        verdicts = await together(solver.check(tasks[i], attempt) for attempt in finished)
        if not (scores := [verdict.score for verdict in verdicts if not verdict.failed]):
            return None
        return {"tokens": cuts[i], "value": values[i][cuts[i]], "reward": fmean(scores)}

    if not (points := [found for found in await together(map(point, range(PREFIXES))) if found]):
        return {}
    rewards = [found["reward"] for found in points]
    summary = {
        "error": fmean((found["value"] - found["reward"]) ** 2 for found in points) ** 0.5,
        "constant_error": pstdev(rewards),
        "spread_in_reply": fmean(map(pstdev, values)),
    }
    return {"critic": {**summary, "points": points}}
