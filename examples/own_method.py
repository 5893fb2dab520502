"""Try: etude train --method examples/own_method.py:rare_wins --options beta=0.5"""

from dataclasses import dataclass
from statistics import fmean

from etude.experimental import Method, PolicyLoss, token_ratio, within_groups


def by_success_rate(scores):
    """A rare success earns more than a common one."""
    mean = fmean(scores or [0])
    return [(score - mean) / mean if mean > 0 else 0.0 for score in scores]


@dataclass(frozen=True)
class SoftLimit(PolicyLoss):
    """A quadratic penalty on the ratio, in place of clipping."""

    beta: float

    def per_token(self, tokens):
        ratio = token_ratio(tokens)
        return -ratio * tokens.advantages + self.beta * tokens.advantages.abs() * (ratio - 1) ** 2


def rare_wins(run, *, beta: float = 1.0):
    return Method(credit=within_groups(by_success_rate), loss=SoftLimit(beta))
