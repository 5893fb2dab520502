"""Methods beside their baselines, with 95% intervals over the independent unit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from etude.stats.intervals import Interval, mean_interval, wilson
from etude.stats.paired import paired_interval

Floats = NDArray[np.float64]
Pooled = Callable[[Floats], float]
"""A score from the sum of the units' counts, such as their confusion matrices."""
RESAMPLES, ROUNDING = 1000, 1e-12
FEWEST_UNITS = 5
"""With fewer, no difference is called clear."""


@dataclass(frozen=True)
class Score:
    """`difference` is from the strongest baseline, which itself has none."""

    method: str
    is_baseline: bool
    value: float
    low: float
    high: float
    difference: Interval | None


@dataclass(frozen=True)
class Comparison:
    """`scores` has the best first, and `n` counts the `unit`."""

    title: str
    unit: str
    n: int
    scores: list[Score]
    verdict: str

    def __getitem__(self, method: str) -> Score:
        return {score.method: score for score in self.scores}[method]


def compare(
    title: str,
    unit: str,
    own: Mapping[str, ArrayLike],
    baselines: Mapping[str, ArrayLike],
    *,
    is_error: bool = False,
    lowest: float = 0.0,
    pooled: Pooled | None = None,
    widening: float = 1.0,
) -> Comparison:
    """From each method's value for each unit. The verdict is about the first of `own`.

    An error has no upper bound, and less is better. Any other score lies from `lowest` to 1.
    `widening` stretches the intervals of a `pooled` score.
    """
    values = {name: np.asarray(each, dtype=float) for name, each in {**own, **baselines}.items()}
    sign, highest = (-1, np.inf) if is_error else (1, 1.0)

    def interval(first: Floats, less: Floats | None = None) -> Interval:
        least, most = (lowest, highest) if less is None else (lowest - highest, highest - lowest)
        if pooled is not None:
            drawn = _resampled(pooled, first, less)
            if len(first) < FEWEST_UNITS:
                return Interval(drawn.value, least, most)
            low, high = (
                drawn.value + widening * (end - drawn.value) for end in (drawn.low, drawn.high)
            )
            return Interval(drawn.value, max(least, low), min(most, high))
        are_binary = (
            np.isin([first, first if less is None else less], (0, 1)).all() and not is_error
        )
        if less is not None:
            differences = (first - less).tolist()
            gain = paired_interval(differences) if are_binary else mean_interval(differences)
            return Interval(gain.value, max(least, gain.low), min(most, gain.high))
        if are_binary:
            return wilson(float(first.sum()), len(first))
        mean = mean_interval(first.tolist())
        return Interval(mean.value, max(lowest, mean.low), min(highest, mean.high))

    found = {name: interval(each) for name, each in values.items()}
    strongest = max(baselines, key=lambda name: sign * found[name].value)
    scores = [
        Score(
            method=name,
            is_baseline=name in baselines,
            **vars(found[name]),
            difference=None if name == strongest else interval(each, values[strongest]),
        )
        for name, each in values.items()
    ]
    gain, n = scores[0].difference, len(values[strongest])
    assert gain is not None
    words = "does not clearly differ from"
    if n >= FEWEST_UNITS and (gain.low > ROUNDING or gain.high < -ROUNDING):
        words = "beats" if sign * gain.value > 0 else "loses to"
    verdict = f"{scores[0].method} {words} the strongest baseline, {strongest}."
    scores.sort(key=lambda score: (-sign * score.value, not score.is_baseline))
    return Comparison(title, unit, n, scores, verdict[0].upper() + verdict[1:])


def _resampled(pooled: Pooled, first: Floats, less: Floats | None) -> Interval:
    """The percentile bootstrap, seeded."""

    def score(times: NDArray[Any]) -> float:
        value = pooled(np.tensordot(times, first, 1))
        return value if less is None else value - pooled(np.tensordot(times, less, 1))

    n, draw = len(first), np.random.default_rng(0)
    drawn = [score(draw.multinomial(n, np.full(n, 1 / n))) for _ in range(RESAMPLES)]
    low, high = np.percentile(drawn, [2.5, 97.5])
    return Interval(score(np.ones(n)), float(low), float(high))


def by_unit(values: ArrayLike, units: ArrayLike) -> Floats:
    """The mean of each unit's values."""
    places = np.unique(units, return_inverse=True)[1]
    return np.asarray(np.bincount(places, np.asarray(values, float)) / np.bincount(places))


def rank_biserial(positive: Floats, negative: Floats) -> tuple[float, float]:
    """The effect, which is above 0 if `positive` are larger, and Mann and Whitney's p-value."""
    u, p = stats.mannwhitneyu(positive, negative)
    return float(2 * u / (len(positive) * len(negative)) - 1), float(np.nan_to_num(p, nan=1))


def spearman(first: Floats, second: Floats, without: Floats | None = None) -> tuple[float, float]:
    """With its p-value, after regressing the ranks of `without` out of both."""
    known = np.ones((len(first), 1))
    if without is not None:
        known = np.column_stack([known, stats.rankdata(without)])
    ranks = np.column_stack([stats.rankdata(first), stats.rankdata(second)])
    rest = ranks - known @ np.linalg.lstsq(known, ranks)[0]
    if rest.std(0).min() < 1e-9:
        return np.nan, np.nan
    rho, freedom = float(np.corrcoef(rest.T)[0, 1]), len(first) - 1 - known.shape[1]
    t = abs(rho) * np.sqrt(freedom / max(1e-12, 1 - rho**2))
    return rho, float(2 * stats.t.sf(t, freedom))


def q_values(p_values: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's. A test that could not be made, whose p is NaN, has 1."""
    return [float(q) for q in stats.false_discovery_control(np.nan_to_num(p_values, nan=1))]
