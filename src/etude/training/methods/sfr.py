"""SFR-DeepResearch: REINFORCE whose advantage is divided by an episode's number of turns."""

import random
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from etude.core.attempt import Attempt, Group
from etude.strategies.sfr import CONTEXT
from etude.training.credit.relative import examples_of, standardise
from etude.training.credit.selecting import only, rng_for
from etude.training.losses.clipped import Clipped
from etude.training.seams import Example, Method, Setup

MOST_TO_ONE = 4


def is_sound(attempt: Attempt) -> bool:
    calls = (call for completion in attempt.completions for call in completion.calls)
    return not attempt.truncated and all(call.name for call in calls)


def balanced(right: Sequence[bool], rng: random.Random) -> list[int]:
    """Drops at random from the larger side. A group of one kind stays whole."""
    sides = [[i for i, is_right in enumerate(right) if is_right == side] for side in (True, False)]
    fewer, more = sorted(sides, key=len)
    most = min(len(more), MOST_TO_ONE * len(fewer)) if fewer else len(more)
    return sorted(fewer + rng.sample(more, most))


def credit_group(group: Group) -> list[Example]:
    group = only(group, (i for i, (attempt, _) in enumerate(group.judged) if is_sound(attempt)))
    group = only(group, balanced([v.correct for v in group.verdicts], rng_for(group)))
    pairs = zip(standardise(group.scores), group.attempts, strict=True)
    per_turn = [advantage / len(attempt.completions) for advantage, attempt in pairs]
    return examples_of(group, per_turn)


def sfr(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float | None = None,
    kl: float = 0,
    context: Annotated[int, Field(ge=256, lt=10**7)] = CONTEXT,
) -> Method:
    """`context` is the most tokens of a step's prompt and reply."""
    return Method(
        lambda groups: [example for group in groups for example in credit_group(group)],
        Clipped(clip, clip_high, kl=kl),
        strategy=f"sfr:{context}",
    )
