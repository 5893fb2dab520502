"""SpectralShift, which readies Gated DeltaNet layers for a longer context."""

import math
from collections.abc import Iterable

from torch import Tensor

DECAY_PROJECTION = ".linear_attn.in_proj_a.weight"
FROZEN = (".linear_attn.A_log", ".linear_attn.dt_bias")


def scale_for(old_context: int, new_context: int) -> float:
    return math.sqrt(old_context / new_context)


def shifted(weight: Tensor, scale: float) -> Tensor:
    """Drawn towards its own mean."""
    return weight.mean() + scale * (weight - weight.mean())


def rate_factors(names: Iterable[str], scale: float) -> dict[str, float]:
    """For the weights that do not take the whole learning rate."""
    factors = {DECAY_PROJECTION: scale} | dict.fromkeys(FROZEN, 0.0)
    return {name: factors[end] for name in names for end in factors if name.endswith(end)}
