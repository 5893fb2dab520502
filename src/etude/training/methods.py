"""The methods, by name."""

from collections.abc import Callable

from etude.training.credit.relative import standardise, within_groups
from etude.training.losses.clipped import ClippedTokenMean
from etude.training.seams import Method


def grpo_token(*, clip: float = 0.2, clip_high: float | None = None, kl: float = 0.0) -> Method:
    """GRPO's advantage, with the mean over the step's tokens instead of over each attempt's."""
    loss = ClippedTokenMean(clip, clip if clip_high is None else clip_high, kl)
    return Method(within_groups(standardise), loss)


METHODS: dict[str, Callable[..., Method]] = {"grpo-token": grpo_token}
