"""Intervals and tests where tasks come in groups."""

import numpy as np
import pytest

from etude.stats import intervals
from etude.stats.calibration import certify
from etude.stats.clusters import ClusterSums
from etude.stats.paired import across_seeds

TRIALS = 300
SLACK = 2.5 * (0.05 * 0.95 / TRIALS) ** 0.5
SIZES = [[40] * 3, [10] * 10, [4] * 50, [60, 20] + [1] * 20]


@pytest.fixture(autouse=True)
def quick_bootstrap(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 200)


def ids_of(sizes):
    return np.repeat(range(len(sizes)), sizes)


def test_tasks_on_their_own_are_as_without_clusters():
    before, after = np.random.default_rng(0).integers(0, 2, (2, 2, 50))
    assert across_seeds(before, after, 1, range(50)) == across_seeds(before, after)


@pytest.mark.parametrize("groups", [1, 2, 3, 4, 5])
def test_very_few_groups_show_nothing(groups):
    tasks = 40 * groups
    gain, p = across_seeds([[0] * tasks], [[1] * tasks], 1, ids_of([40] * groups))
    assert gain.low < 0 and p > 0.05


def test_a_modest_gain_in_each_of_ten_groups_is_found():
    gain, p = across_seeds([[0] * 100], [([1] * 2 + [0] * 8) * 10], 1, ids_of([10] * 10))
    assert gain.low > 0 and p < 0.05


def test_a_few_groups_guarantee_no_error_rate():
    scores, right = [1.0] * 320, [True] * 320
    assert certify(scores, right, [0], 0.05) == 0
    assert certify(scores, right, [0], 0.05, ids_of([40] * 8)) is None


@pytest.mark.slow
@pytest.mark.parametrize("sizes", SIZES)
def test_intervals_cover(sizes):
    draw, ids, shares, gains = np.random.default_rng(0), ids_of(sizes), 0, 0
    for _ in range(TRIALS):
        before, after = (draw.binomial(1, draw.beta(a, 1, len(sizes))[ids]) for a in (1, 3))
        share = ClusterSums.of(after, ids).share_interval()
        gain, _ = across_seeds([before], [after], 1, ids)
        shares += share.low <= 0.75 <= share.high
        gains += gain.low <= 0.25 <= gain.high
    assert min(shares, gains) / TRIALS >= 0.95 - SLACK
