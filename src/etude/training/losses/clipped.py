"""Policy losses that limit how far one batch can move the model.

Methods differ in three choices, which combine freely: the ratio, the limit and the mean.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.core.errors import InputError
from etude.training.seams import Loss, Tokens

Ratio = Callable[[Tokens], Tensor]


def token_ratio(tokens: Tokens) -> Tensor:
    """Each token's importance ratio: its probability now, over that when it was sampled."""
    return (tokens.logprobs - tokens.old_logprobs).exp()


def product_ratio(tokens: Tokens) -> Tensor:
    """The whole attempt as one action. A long one's ratio could overflow, hence the limit. Where
    it is several sequences, each estimates the ratio from its own tokens."""
    scale = tokens.attempt_lengths / tokens.lengths
    return tokens.spread(
        (scale * tokens.sums(tokens.logprobs - tokens.old_logprobs)).clamp(max=20).exp()
    )


def mean_ratio(tokens: Tokens) -> Tensor:
    """The geometric mean of an attempt's token ratios."""
    return tokens.spread(
        (tokens.sums(tokens.logprobs - tokens.old_logprobs) / tokens.lengths).exp()
    )


def k3(logprobs: Tensor, start_logprobs: Tensor) -> Tensor:
    """An estimate of the KL divergence from the starting weights that is never negative."""
    difference = logprobs - start_logprobs
    return torch.expm1(-difference) + difference


@dataclass(frozen=True, kw_only=True)
class PolicyLoss(Loss):
    """A policy-gradient loss for each token. By default the mean over the step's tokens."""

    kl: float = 0.0
    """The weight of a KL penalty for leaving the starting model."""
    per_attempt: bool = False
    """The mean within each attempt, and then over the attempts."""
    fixed_length: int | None = None
    """Divide as if every attempt were this long."""

    @abstractmethod
    def per_token(self, tokens: Tokens) -> Tensor:
        """The loss of each trained token."""

    @property
    def needs_start(self) -> bool:
        """Whether it reads `start_logprobs`, as its KL penalty does."""
        return self.kl > 0

    def denominator(self, lengths: Sequence[int]) -> float:
        if self.per_attempt:
            return len(lengths)
        return len(lengths) * self.fixed_length if self.fixed_length else sum(lengths)

    def __call__(self, tokens: Tokens) -> Tensor:
        loss = self.per_token(tokens)
        if loss.shape != tokens.logprobs.shape:
            raise InputError(f"{type(self).__name__}.per_token must give one value for each token.")
        if tokens.start_logprobs is not None:
            # Without the ratio, even where it is 1, the gradient would be that of the opposite KL.
            loss = loss + self.kl * token_ratio(tokens) * k3(tokens.logprobs, tokens.start_logprobs)
        if self.per_attempt:
            loss = loss / tokens.spread(tokens.attempt_lengths)
        return loss.sum()


@dataclass(frozen=True)
class Clipped(PolicyLoss):
    """PPO's loss: a token that has moved far enough the right way gets no more gradient."""

    clip: float = 0.2
    """How far the ratio may leave 1."""
    clip_high: float | None = None
    """Another limit for ratios above 1."""
    ratio: Ratio = token_ratio
    """`token_ratio`, `mean_ratio`, `product_ratio` or a function like them."""

    def per_token(self, tokens: Tokens) -> Tensor:
        return -torch.minimum(*self._objectives(tokens))

    def measure(self, tokens: Tokens) -> dict[str, Tensor]:
        unclipped, clipped = self._objectives(tokens)
        return {"clipped_share": (clipped < unclipped)[tokens.advantages != 0]}

    def _objectives(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        ratio = self.ratio(tokens)
        clipped = ratio.clamp(1 - self.clip, 1 + (self.clip_high or self.clip))
        return ratio * tokens.advantages, clipped * tokens.advantages


@dataclass(frozen=True)
class Capped(PolicyLoss):
    """CISPO's loss: a token's weight is capped, but it keeps its gradient."""

    cap: float = 5.0
    """The largest ratio that a token is weighted by."""

    def per_token(self, tokens: Tokens) -> Tensor:
        weight = token_ratio(tokens).clamp(max=self.cap).detach()
        return -weight * tokens.advantages * tokens.logprobs

    def measure(self, tokens: Tokens) -> dict[str, Tensor]:
        return {"clipped_share": (token_ratio(tokens) > self.cap)[tokens.advantages != 0]}
