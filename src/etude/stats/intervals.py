"""95% intervals. The unit is the task, since samples of one task are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Z = 1.959964
RESAMPLES = 10_000
MOST_RESAMPLED = 2000
"""With more distinct values, the normal approximation is as good, and far cheaper."""


@dataclass(frozen=True)
class Interval:
    """An estimate and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def wilson(right: float, n: float, z: float = Z) -> Interval:
    share = right / n
    centre = share + z**2 / (2 * n)
    spread = z * math.sqrt(max(0.0, share * (1 - share)) / n + z**2 / (4 * n**2))
    low, high = ((centre + sign * spread) / (1 + z**2 / n) for sign in (-1, 1))
    return Interval(share, max(0.0, min(low, share)), min(1.0, max(high, share)))


def clustered_share(shares: Sequence[float], attempts: int) -> Interval:
    """From each task's share of right attempts: Wilson's interval at the effective sample size.

    That size is the number of tasks where a task's attempts always agree, and rises towards the
    number of attempts as they become independent.
    """
    values, n = np.asarray(shares, dtype=float), len(shares)
    mean = float(values.mean())
    if n < 2 or np.isin(values, (0, 1)).all():
        return wilson(mean * n, n)
    size = min(attempts, n * mean * (1 - mean) / max(float(values.var(ddof=1)), 1e-12))
    size = max(n, size)
    return wilson(mean * size, size, t_quantile(n - 1))


def t_quantile(freedom: float) -> float:
    """Student's counterpart of `Z`."""
    from scipy.special import stdtrit  # It is slow to import, and `grade` does not need it.

    return float(stdtrit(freedom, 0.975))


def bootstrap_mean(values: Sequence[float]) -> Interval:
    """The percentile bootstrap, seeded."""
    distinct, counts = np.unique(np.asarray(values, dtype=float), return_counts=True)
    draw, n = np.random.default_rng(0), len(values)
    if len(distinct) > MOST_RESAMPLED:
        return mean_interval(values)
    # Drawing how often each distinct value recurs costs the same for any number of tasks.
    block = max(1, 2**22 // len(distinct))
    means = [
        draw.multinomial(n, counts / n, min(block, RESAMPLES - start)) @ distinct / n
        for start in range(0, RESAMPLES, block)
    ]
    low, high = np.percentile(np.concatenate(means), [2.5, 97.5])
    return Interval(float(counts @ distinct / n), float(low), float(high))


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's, for a measure with no natural bounds. One value is taken to be all noise."""
    mean, n = float(np.mean(values)), len(values)
    half = t_quantile(n - 1) * float(np.std(values, ddof=1)) / n**0.5 if n > 1 else abs(mean)
    return Interval(mean, mean - half, mean + half)


def difference(first: Interval, second: Interval) -> Interval:
    """The second less the first, for two estimates that are not paired (Newcombe 1998)."""
    value = second.value - first.value
    below = math.hypot(second.value - second.low, first.high - first.value)
    above = math.hypot(second.high - second.value, first.value - first.low)
    return Interval(value, value - below, value + above)
