"""Losses on pairs. The examples alternate: a chosen reply, and then its rejected one."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import logsigmoid

from etude.core.sampling import TokenSequence
from etude.training.seams import Loss, Tokens


class PairLoss(Loss):
    together = 2

    @abstractmethod
    def margins(self, tokens: Tokens) -> Tensor:
        """By how much each pair is ranked rightly."""

    def denominator(self, lengths: Sequence[int]) -> float:
        return len(lengths) / 2

    def __call__(self, tokens: Tokens) -> Tensor:
        return -logsigmoid(self.margins(tokens)).sum()

    def measure(self, tokens: Tokens) -> dict[str, Tensor]:
        """A margin can grow while the chosen reply becomes less likely, so both are recorded."""
        sums = tokens.sums(tokens.logprobs)
        return {
            "margin": self.margins(tokens),
            "chosen_logprob": sums[0::2],
            "rejected_logprob": sums[1::2],
        }


@dataclass(frozen=True, eq=False)
class Dpo(PairLoss):
    start: Mapping[TokenSequence, float]
    """Each reply's summed log-probability under the starting weights."""
    beta: float = 0.1

    def margins(self, tokens: Tokens) -> Tensor:
        start = tokens.logprobs.new_tensor([self.start[sequence] for sequence in tokens.sequences])
        moved = tokens.sums(tokens.logprobs) - start
        return self.beta * (moved[0::2] - moved[1::2])


@dataclass(frozen=True)
class Simpo(PairLoss):
    beta: float = 2.0
    gamma: float = 1.0

    def margins(self, tokens: Tokens) -> Tensor:
        means = tokens.sums(tokens.logprobs) / tokens.lengths
        return self.beta * (means[0::2] - means[1::2]) - self.gamma
