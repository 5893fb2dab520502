"""95% intervals. The unit is always the task, since samples of one task are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Z = 1.959964
RESAMPLES = 10_000


@dataclass(frozen=True)
class Interval:
    """An estimate and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def wilson(right: float, n: int) -> Interval:
    share = right / n
    centre = share + Z**2 / (2 * n)
    spread = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    low, high = ((centre + sign * spread) / (1 + Z**2 / n) for sign in (-1, 1))
    return Interval(share, max(0.0, min(low, share)), min(1.0, max(high, share)))


def bootstrap_mean(values: Sequence[float]) -> Interval:
    """The percentile bootstrap, seeded. For a paired gain, give each task's difference."""
    distinct, counts = np.unique(np.asarray(values, dtype=float), return_counts=True)
    draw, n = np.random.default_rng(0), len(values)
    # Drawing how often each distinct value recurs costs the same for any number of tasks.
    block = max(1, 2**22 // len(distinct))
    means = [
        draw.multinomial(n, counts / n, min(block, RESAMPLES - start)) @ distinct / n
        for start in range(0, RESAMPLES, block)
    ]
    low, high = np.percentile(np.concatenate(means), [2.5, 97.5])
    return Interval(float(counts @ distinct / n), float(low), float(high))
