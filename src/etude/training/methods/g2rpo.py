"""G²RPO: advantages from ranks, so that kinds of task weigh the same whatever their rewards.

The paper does not give its bounds on length and entropy, so both are off until they are set.
Whether a kind's entropy is out of bounds is judged from its sampled tokens.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import NormalDist, fmean
from typing import Annotated, TypeVar

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.evaluation.scores import entropy_of
from etude.training.credit.relative import examples_of
from etude.training.credit.shaping import length_reward, shaped
from etude.training.losses.clipped import Clipped
from etude.training.seams import Example, Loss, Method, Setup, Tokens

T = TypeVar("T")


def _rising(bounds: Sequence[float]) -> Sequence[float]:
    if sorted(bounds) != list(bounds):
        raise ValueError("the bounds must be in rising order")
    return bounds


Lengths = Annotated[tuple[NonNegativeInt, int, int, int], AfterValidator(_rising)]
Band = Annotated[tuple[NonNegativeFloat, float], AfterValidator(_rising)]


def gaussian_ranks(values: Sequence[float]) -> list[float]:
    """Each value's normal quantile by its rank. Ties get the mean of their quantiles."""
    rounded = [round(value, 6) for value in values]
    quantiles = defaultdict(list)
    for rank, value in enumerate(sorted(rounded)):
        quantiles[value].append(NormalDist().inv_cdf((rank + 0.5) / len(values)))
    means = {value: fmean(tied) if len(quantiles) > 1 else 0.0 for value, tied in quantiles.items()}
    return [means[value] for value in rounded]


def ranked(groups: Sequence[Group]) -> list[Example]:
    """For the groups of one kind: ranks within each group, and then among all of those."""
    first = [gaussian_ranks(group.scores) for group in groups]
    second = iter(gaussian_ranks([rank for ranks in first if any(ranks) for rank in ranks]))
    examples = []
    for group, ranks in zip(groups, first, strict=True):
        advantages = list(islice(second, len(ranks))) if any(ranks) else ranks
        examples += examples_of(group, advantages)
    return examples


@dataclass(frozen=True)
class BeyondBound(Loss):
    """A kind's mean entropy less `bound`, times the advantage: 1 above the band, -1 below it."""

    bound: float
    tokens: int
    needs_entropy = True

    def denominator(self, lengths: Sequence[int]) -> float:
        return self.tokens

    def __call__(self, tokens: Tokens) -> Tensor:
        assert tokens.entropy is not None
        return (tokens.advantages * (tokens.entropy - self.bound)).sum()


def entropy_terms(
    groups: Sequence[Group], band: tuple[float, float], weight: float
) -> list[Example]:
    entropy = entropy_of(groups)
    low, high = band
    if low <= entropy <= high:
        return []
    sign, bound = (1, high) if entropy > high else (-1, low)
    completions = [completion for group in groups for completion in group.completions]
    loss = BeyondBound(bound, sum(len(completion.ids) for completion in completions))
    return [Example(completion.sequence, sign * weight, loss) for completion in completions]


def _for_kind(kind: str, given: T | Mapping[str, T] | None) -> T | None:
    return given.get(kind) if isinstance(given, Mapping) else given


def g2rpo(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float | None = None,
    lengths: Lengths | dict[str, Lengths] | None = None,
    length_weight: NonNegativeFloat = 0.1,
    entropy: Band | dict[str, Band] | None = None,
    entropy_weight: NonNegativeFloat = 1,
) -> Method:
    """`lengths` and `entropy` are bounds for all kinds, or for each by its name."""
    named = {kind for given in (lengths, entropy) if isinstance(given, dict) for kind in given}
    if unknown := named - {task.kind for task in run.tasks}:
        raise InputError(f"--options: no task is of the kind {min(unknown)!r}.")

    def credit_kind(kind: str, groups: list[Group]) -> list[Example]:
        bounds: Lengths | None = _for_kind(kind, lengths)
        band: Band | None = _for_kind(kind, entropy)
        if bounds:
            groups = [shaped(g, lambda n: length_weight * length_reward(n, bounds)) for g in groups]
        examples = ranked(groups)
        if band:
            examples += entropy_terms(groups, band, entropy_weight)
        return examples

    def credit(groups: Sequence[Group]) -> list[Example]:
        kinds = defaultdict(list)
        for group in groups:
            kinds[group.task.kind].append(group)
        return [example for kind in kinds for example in credit_kind(kind, kinds[kind])]

    return Method(credit, Clipped(clip, clip_high, per_attempt=True))
