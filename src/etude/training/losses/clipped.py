"""The clipped policy loss, with an optional KL penalty."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.training.seams import Tokens


def k3(logprobs: Tensor, start_logprobs: Tensor) -> Tensor:
    """An estimate of the KL divergence from the starting weights that is never negative."""
    difference = logprobs - start_logprobs
    return torch.expm1(-difference) + difference


@dataclass(frozen=True)
class ClippedTokenMean:
    clip_low: float = 0.2
    clip_high: float = 0.2
    kl: float = 0.0

    @property
    def needs_start(self) -> bool:
        return self.kl > 0

    def denominator(self, lengths: Sequence[int]) -> float:
        return sum(lengths)

    def __call__(self, tokens: Tokens) -> Tensor:
        ratio = (tokens.logprobs - tokens.old_logprobs).exp()
        clipped = ratio.clamp(1 - self.clip_low, 1 + self.clip_high)
        loss = -torch.minimum(ratio * tokens.advantages, clipped * tokens.advantages)
        if tokens.start_logprobs is not None:
            # Without the ratio, even where it is 1, the gradient would be that of the opposite KL.
            loss = loss + self.kl * ratio * k3(tokens.logprobs, tokens.start_logprobs)
        return loss.sum()
