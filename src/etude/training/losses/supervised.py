"""The supervised loss."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from etude.training.seams import Tokens


@dataclass(frozen=True)
class CrossEntropy:
    """The mean over the step's tokens of minus the log-probability, weighted by the advantage."""

    needs_start = False

    def denominator(self, lengths: Sequence[int]) -> float:
        return sum(lengths)

    def __call__(self, tokens: Tokens) -> Tensor:
        return -(tokens.advantages * tokens.logprobs).sum()
