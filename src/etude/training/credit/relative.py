"""Credit for doing better than the other attempts at the same task."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from etude.core.attempt import Group
from etude.core.sampling import TokenSequence
from etude.training.seams import Credit, Example


def standardise(scores: Sequence[float]) -> list[float]:
    """GRPO's advantage. Equal scores give exactly 0, whatever their mean rounds to."""
    if len(set(scores)) < 2:
        return [0.0] * len(scores)
    mean, spread = fmean(scores), stdev(scores)
    return [(score - mean) / (spread + 1e-4) for score in scores]


def within_groups(advantages: Callable[[Sequence[float]], list[float]]) -> Credit:
    """Credits every sampled id of an attempt. One on which the checker failed is left out."""

    def credit(groups: Sequence[Group]) -> list[Example]:
        examples = []
        for group in groups:
            judged = [
                a for a, v in zip(group.attempts, group.verdicts, strict=True) if not v.failed
            ]
            for attempt, advantage in zip(judged, advantages(group.scores), strict=True):
                examples += [
                    Example(TokenSequence.of_reply(made.prompt_ids, made.ids), advantage)
                    for made in attempt.completions
                ]
        return examples

    return credit
