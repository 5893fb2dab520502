"""GRPO, and the methods that change only its advantage or its loss."""

from typing import Annotated

from pydantic import Field

from etude.training.credit.relative import centre, leave_one_out, standardise, within_groups
from etude.training.losses.clipped import Capped, Clipped, mean_ratio, product_ratio
from etude.training.seams import Method, Setup


def grpo_token(
    run: Setup, *, clip: float = 0.2, clip_high: float | None = None, kl: float = 0
) -> Method:
    """GRPO's advantage, with the mean over the step's tokens instead of over each attempt's."""
    return Method(within_groups(standardise), Clipped(clip, clip_high, kl=kl))


def grpo(run: Setup, *, clip: float = 0.2, clip_high: float | None = None, kl: float = 0) -> Method:
    """Every attempt weighs the same, so a long wrong one is punished less for each token."""
    return Method(within_groups(standardise), Clipped(clip, clip_high, kl=kl, per_attempt=True))


def dr_grpo(
    run: Setup, *, clip: float = 0.2, clip_high: float | None = None, kl: float = 0
) -> Method:
    """Divides by neither the spread of the scores nor the length of the replies."""
    loss = Clipped(clip, clip_high, kl=kl, fixed_length=run.sampling.max_tokens)
    return Method(within_groups(centre), loss, keeps_scale=True)


def rloo(run: Setup, *, clip: float = 0.2, clip_high: float | None = None) -> Method:
    """An attempt is one action, and its baseline is the mean of the others."""
    loss = Clipped(clip, clip_high, product_ratio, per_attempt=True)
    return Method(within_groups(leave_one_out), loss, keeps_scale=True)


def gspo(run: Setup, *, clip: float = 3e-4, clip_high: float = 4e-4, kl: float = 0) -> Method:
    """One ratio for each attempt. That moves far less than a token's, hence the narrow range."""
    loss = Clipped(clip, clip_high, mean_ratio, kl=kl, per_attempt=True)
    return Method(within_groups(standardise), loss)


def cispo(run: Setup, *, cap: Annotated[float, Field(ge=1)] = 5, kl: float = 0) -> Method:
    """`cap` is the largest ratio itself, not its distance from 1."""
    return Method(within_groups(standardise), Capped(cap, kl=kl))
