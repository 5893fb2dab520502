"""Paired comparisons. A difference is one task's mean result after, minus before."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from etude.stats.clusters import ClusterSums, covering
from etude.stats.intervals import MOST_RESAMPLED, RESAMPLES, Interval, Z, bootstrap_mean, t_quantile

LEVEL = 0.05
FEW_TASKS = 30
"""Fewer can show only a large difference."""
Z_FOR_POWER = 0.841621
"""For an 80% chance of finding a difference that is there."""


def paired_interval(differences: Sequence[float], span: float = 1.0) -> Interval:
    """The bootstrap, widened where few tasks differ. `span` is the largest possible difference.

    Resampling cannot produce a kind of change that the sample happens to lack, so alone it covers
    too rarely. The interval therefore also takes in that of Bonett and Price, who add one task
    that gains all and one that loses all.
    """
    resampled = bootstrap_mean(differences)
    padded = np.append(differences, [span, -span])
    centre, spread = float(padded.mean()), Z * float(padded.std()) / math.sqrt(len(padded))
    low, high = min(resampled.low, centre - spread), max(resampled.high, centre + spread)
    return Interval(resampled.value, max(low, -span), min(high, span))


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value."""
    from scipy.special import bdtr

    changed = fixed + broken
    return min(1.0, 2 * float(bdtr(min(fixed, broken), changed, 0.5))) if changed else 1.0


def sign_flip_test(differences: Sequence[float]) -> float:
    """The two-sided p-value if before and after could be swapped within any task.

    With one attempt a task this is McNemar's exact test.
    """
    changed = np.array([difference for difference in differences if abs(difference) > 1e-12])
    sizes, counts = np.unique(np.abs(changed).round(12), return_counts=True)
    if len(sizes) < 2:
        return mcnemar(int((changed > 0).sum()), int((changed < 0).sum()))
    if len(sizes) > MOST_RESAMPLED:
        return math.erfc(abs(changed.sum()) / math.sqrt(2 * np.square(changed).sum()))
    draw = np.random.default_rng(0)
    totals = np.zeros(RESAMPLES)
    for size, count in zip(sizes, counts, strict=True):
        totals += size * (2 * draw.binomial(count, 0.5, RESAMPLES) - count)
    return (1 + int((np.abs(totals) >= abs(changed.sum()) - 1e-9).sum())) / (1 + RESAMPLES)


def across_seeds(
    before: ArrayLike, after: ArrayLike, span: float = 1.0, clusters: Sequence[int] | None = None
) -> tuple[Interval, float]:
    """The gain and its p-value, from `[seeds, tasks]` results on each side.

    Tasks and seeds are both samples, so the variance has a part for the tasks and one for each
    side's seeds, with Welch's degrees of freedom. The result is never surer than the tasks alone.
    Tasks with the same number in `clusters` were drawn, and are swapped, together.
    """
    from scipy.special import stdtr

    sides = [np.asarray(side, dtype=float) for side in (before, after)]
    differences = sides[1].mean(0) - sides[0].mean(0)
    drawn = ClusterSums.of(differences, clusters)
    by_tasks, p = paired_interval(differences.tolist(), span), sign_flip_test(drawn.sums.tolist())
    if not drawn.are_single:
        by_tasks = covering(by_tasks, drawn.gain_interval(span))
    by_seeds = [side.mean(1) for side in sides if len(side) > 1]
    parts = [(float(means.var(ddof=1)) / len(means), len(means) - 1.0) for means in by_seeds]
    if (count := len(drawn.sizes)) > 1:
        parts.append((drawn.variance * count / (count - 1), max(1.0, drawn.effective_count - 1)))
    if not by_seeds or not (variance := sum(part for part, _ in parts)):
        return by_tasks, p
    freedom = variance**2 / sum(part**2 / own for part, own in parts)
    gain, spread = by_tasks.value, t_quantile(freedom) * math.sqrt(variance)
    low, high = min(by_tasks.low, gain - spread), max(by_tasks.high, gain + spread)
    p_by_seeds = 2 * float(stdtr(freedom, -abs(gain) / math.sqrt(variance)))
    return Interval(gain, max(low, -span), min(high, span)), max(p, p_by_seeds)


def tasks_needed(differences: Sequence[float]) -> int | None:
    """How many tasks would show a gain of the observed size four times in five. None for none."""
    gain = float(np.mean(differences))
    if abs(gain) < 1e-12:
        return None
    return math.ceil((Z + Z_FOR_POWER) ** 2 * float(np.mean(np.square(differences))) / gain**2)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays within the level."""
    adjusted, largest = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, min(1.0, (len(p_values) - rank) * p_values[place]))
        adjusted[place] = largest
    return adjusted
