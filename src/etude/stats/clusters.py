"""Intervals and tests for tasks that come in clusters, such as the questions on one document.

Every task still weighs the same, but the cluster is the unit that was drawn. No interval here is
narrower than the one for independent tasks, and it equals that where each is a cluster of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from etude.stats.intervals import Interval, Z, t_quantile, wilson


@dataclass(frozen=True)
class ClusterSums:
    """The sum of each cluster's values, and its number of tasks."""

    sums: NDArray[np.float64]
    sizes: NDArray[np.float64]

    @classmethod
    def of(cls, values: ArrayLike, ids: Sequence[int] | None) -> Self:
        numbers = np.asarray(values, dtype=float)
        if ids is None:
            return cls(numbers, np.ones(len(numbers)))
        places = np.unique(ids, return_inverse=True)[1]
        return cls(np.bincount(places, numbers).astype(float), np.bincount(places).astype(float))

    @property
    def are_single(self) -> bool:
        return bool(self.sizes.max() == 1)

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.sizes.sum())

    @property
    def effective_count(self) -> float:
        """Kish's: the number of clusters if they are of one size, and less if some outweigh."""
        return float(self.sizes.sum() ** 2 / np.square(self.sizes).sum())

    @property
    def variance(self) -> float:
        """Of the mean, by the cluster-robust estimator with no correction for few clusters."""
        return float(np.square(self.sums - self.sizes * self.mean).sum() / self.sizes.sum() ** 2)

    @property
    def quantile(self) -> float:
        return t_quantile(max(1.0, self.effective_count - 1))

    def share_interval(self) -> Interval:
        """Wilson's, at the sample size that the spread between clusters implies."""
        mean, count = self.mean, self.effective_count
        if len(self.sizes) < 2 or np.isin(self.sums / self.sizes, (0, 1)).all():
            return wilson(mean * count, count, Z)
        variance = self.variance * len(self.sizes) / (len(self.sizes) - 1)
        size = min(float(self.sizes.sum()), mean * (1 - mean) / max(variance, 1e-12))
        size = max(count, size)
        return wilson(mean * size, size, self.quantile)

    def mean_interval(self) -> Interval:
        """Student's. One cluster is taken to be all noise."""
        mean, count = self.mean, len(self.sizes)
        half = abs(mean)
        if count > 1:
            half = self.quantile * math.sqrt(self.variance * count / (count - 1))
        return Interval(mean, mean - half, mean + half)

    def gain_interval(self, span: float) -> Interval:
        """Student's, after adding one cluster that gains and one that loses, as Bonett and Price
        add tasks. They move as far as any cluster did, and at least half as far as one could."""
        if len(self.sizes) < 2:
            return Interval(self.mean, -span, span)
        size = float(self.sizes.sum()) / self.effective_count
        moved = size * max(span / 2, float(np.abs(self.sums / self.sizes).max()))
        padded = ClusterSums(
            np.append(self.sums, [moved, -moved]), np.append(self.sizes, [size] * 2)
        )
        half = self.quantile * math.sqrt(padded.variance)
        return Interval(self.mean, max(padded.mean - half, -span), min(padded.mean + half, span))


def covering(interval: Interval, other: Interval) -> Interval:
    """`interval`, widened to take in `other`."""
    return Interval(interval.value, min(interval.low, other.low), max(interval.high, other.high))
