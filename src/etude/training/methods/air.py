"""A reward for being right and cheap, inspired by AIR, whose own formula is not public.

Nothing is paid for using a tool, so the model keeps one only where it makes answers right.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeFloat

from etude.core.attempt import Group
from etude.training.credit.relative import centre, examples_of
from etude.training.losses.clipped import Clipped
from etude.training.seams import Example, Method, Setup


def rewards(right: Sequence[bool], costs: Sequence[float], weight: float) -> list[float]:
    paid = [cost for cost, is_right in zip(costs, right, strict=True) if is_right]
    least = min(paid, default=0)
    spread = max(paid, default=0) - least
    return [
        1 - weight * (cost - least) / (spread or 1) if is_right else 0.0
        for cost, is_right in zip(costs, right, strict=True)
    ]


def air(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float | None = None,
    kl: float = 0,
    weight: Annotated[float, Field(ge=0, lt=1)] = 0.2,
    call_cost: NonNegativeFloat = 50,
) -> Method:
    """`weight` is what a group's costliest right attempt loses. `call_cost` is in tokens."""

    def credit(group: Group) -> list[Example]:
        costs = [
            sum(len(made.ids) + call_cost * len(made.calls) for made in attempt.completions)
            for attempt, _ in group.judged
        ]
        right = [verdict.correct for _, verdict in group.judged]
        # Dividing by the spread would blow up a small difference in cost.
        return examples_of(group, centre(rewards(right, costs, weight)))

    return Method(
        lambda groups: [e for g in groups for e in credit(g)], Clipped(clip, clip_high, kl=kl)
    )
