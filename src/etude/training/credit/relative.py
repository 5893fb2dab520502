"""Credit for doing better than the other attempts at the same task."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from etude.core.attempt import Group
from etude.training.seams import Credit, Example


def centre(scores: Sequence[float]) -> list[float]:
    """Each score less the mean. Equal scores give exactly 0, whatever their mean rounds to."""
    if len(set(scores)) < 2:
        return [0.0] * len(scores)
    mean = fmean(scores)
    return [score - mean for score in scores]


def standardise(scores: Sequence[float]) -> list[float]:
    """GRPO's advantage."""
    spread = stdev(scores) if len(scores) > 1 else 0.0
    return [advantage / (spread + 1e-4) for advantage in centre(scores)]


def leave_one_out(scores: Sequence[float]) -> list[float]:
    """Each score less the mean of the others."""
    return [advantage * len(scores) / max(1, len(scores) - 1) for advantage in centre(scores)]


def examples_of(group: Group, advantages: Sequence[float]) -> list[Example]:
    """Credits every sampled id of an attempt. One on which the checker failed is left out."""
    examples = []
    for (attempt, _), advantage in zip(group.judged, advantages, strict=True):
        sequences = attempt.sequences
        lengths = tuple(len(sequence.targets) for sequence in sequences)
        for place, sequence in enumerate(sequences):
            examples.append(Example(sequence, advantage, among=lengths, place=place))
    return examples


def within_groups(advantages: Callable[[Sequence[float]], list[float]]) -> Credit:
    """Makes a method's credit of a function from one group's scores to their advantages."""
    return lambda groups: [e for g in groups for e in examples_of(g, advantages(g.scores))]
