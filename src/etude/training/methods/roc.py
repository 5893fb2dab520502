"""GRPO-RoC: sample twice as many, and keep the cleanest successes. The penalty is no reward."""

import random
from collections.abc import Sequence
from dataclasses import replace

from etude.core.attempt import Attempt, Group
from etude.training.credit.relative import standardise, within_groups
from etude.training.credit.selecting import only, rng_for
from etude.training.losses.clipped import Clipped
from etude.training.seams import Method, Setup

AT_LEAST = 2
"""Of successes and of failures, where there are so many."""


def penalty(attempt: Attempt) -> float:
    """For failed calls, and for answers that are repeated or not marked."""
    episode = attempt.episode
    failing = episode.failed_calls / episode.calls if episode and episode.calls else 0.5
    text = "".join(completion.text for completion in attempt.completions)
    opened, closed = text.count("<answer>"), text.count("</answer>")
    answers = opened or text.count("\\boxed{")
    if not answers or opened != closed:
        return failing + 1
    return failing + min(1, (answers - 1) / len(attempt.completions))


def chosen(
    right: Sequence[bool], penalties: Sequence[float], size: int, rng: random.Random
) -> list[int]:
    """Failures keep their share, and are drawn at random."""
    indices = rng.sample(range(len(right)), len(right))
    failures = [index for index in indices if not right[index]]
    successes = sorted((index for index in indices if right[index]), key=penalties.__getitem__)
    least = min(AT_LEAST, size // 2)
    wanted = max(round(len(failures) * size / len(right)), least, size - len(successes))
    failures = failures[: min(wanted, size - min(least, len(successes)))]
    return sorted(failures + successes[: size - len(failures)])


def grpo_roc(run: Setup, *, clip: float = 0.2, clip_high: float = 0.28) -> Method:
    def kept(group: Group) -> Group:
        right = [verdict.correct for _, verdict in group.judged]
        penalties = [penalty(attempt) for attempt, _ in group.judged]
        return only(group, chosen(right, penalties, run.samples, rng_for(group)))

    return Method(
        lambda groups: within_groups(standardise)([kept(g) for g in groups if g.has_signal]),
        Clipped(clip, clip_high),
        rollout=lambda draw: replace(draw, samples=2 * draw.samples).solve(),
    )
