"""The supervised loss."""

from dataclasses import dataclass

from torch import Tensor

from etude.training.seams import Loss, Tokens


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """The mean over the step's tokens of minus the log-probability, weighted by the advantage."""

    def __call__(self, tokens: Tokens) -> Tensor:
        return -(tokens.advantages * tokens.logprobs).sum()
