"""Worked values, and seeded simulations of what the intervals and tests promise."""

import numpy as np
import pytest
from pytest import approx

from etude.stats import intervals
from etude.stats.intervals import clustered_share
from etude.stats.paired import across_seeds, mcnemar, paired_interval, sign_flip_test, tasks_needed
from etude.stats.pass_at_k import pass_at_k

TRIALS = 600
SLACK = 2.5 * (0.05 * 0.95 / TRIALS) ** 0.5


@pytest.fixture(autouse=True)
def quick_bootstrap(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 1000)


def test_pass_at_k():
    assert [pass_at_k(10, 3, k) for k in (1, 2, 5, 8)] == approx([0.3, 0.5333, 0.9167, 1], abs=1e-4)
    with pytest.raises(ValueError, match="at least 11"):
        pass_at_k(10, 3, 11)


def test_mcnemar():
    assert [mcnemar(10, 2), mcnemar(209, 152), mcnemar(0, 0)] == approx(
        [0.0386, 0.00315, 1], abs=1e-4
    )
    assert sign_flip_test([1] * 10 + [-1] * 2 + [0] * 50) == mcnemar(10, 2)


def test_the_sign_flip_test_against_enumeration():
    """Of the 16 ways to sign these, 6 sum to 1.5 or more in size."""
    assert sign_flip_test([1, 0.5, 0.25, -0.25]) == approx(6 / 16, abs=0.02)


def test_many_distinct_differences_are_not_resampled():
    differences = np.random.default_rng(0).normal(size=200_000)
    differences += 1.96 * differences.std() / len(differences) ** 0.5 - differences.mean()
    assert sign_flip_test(differences) == approx(0.05, abs=1e-3)
    assert paired_interval(differences, 10).low == approx(0, abs=1e-4)


def test_tasks_needed():
    assert tasks_needed([1] * 15 + [-1] * 10 + [0] * 75) == 785  # 2.8016² x 0.25 / 0.05²
    assert tasks_needed([1, -1]) is None


def test_repeating_every_sample_does_not_narrow_an_interval():
    shares = [1, 0, 1, 1, 0] * 6
    assert clustered_share(shares, 8 * 30) == clustered_share(shares, 30)


def test_no_change_still_has_an_interval():
    gain = paired_interval([0] * 50)
    assert gain.low < gain.value == 0 < gain.high


@pytest.mark.parametrize(
    ("tasks", "samples", "shape"),
    [(30, 1, (2, 2)), (200, 1, (9, 1)), (30, 8, (0.3, 0.3)), (100, 4, (0.2, 2)), (50, 8, (40, 40))],
)
def test_accuracy_intervals_cover(tasks, samples, shape):
    draw, truth, covered = np.random.default_rng(0), shape[0] / sum(shape), 0
    for _ in range(TRIALS):
        shares = draw.binomial(samples, draw.beta(*shape, tasks)) / samples
        found = clustered_share(shares, tasks * samples)
        covered += found.low <= truth <= found.high
    assert 0.95 - SLACK <= covered / TRIALS <= 0.99


@pytest.mark.parametrize(
    ("tasks", "fixes", "breaks"),
    [(20, 0.3, 0.1), (50, 0.04, 0), (200, 0.15, 0.1), (200, 0.7, 0.01)],
)
def test_gain_intervals_cover(tasks, fixes, breaks):
    draw, covered = np.random.default_rng(1), 0
    for _ in range(TRIALS):
        gain = paired_interval(
            draw.choice([1, -1, 0], tasks, p=[fixes, breaks, 1 - fixes - breaks])
        )
        covered += gain.low <= fixes - breaks <= gain.high
    assert covered / TRIALS >= 0.95 - SLACK
    assert tasks < 200 or covered / TRIALS < 0.98


def claims(tasks, samples, seeds, seed_spread, gain, trials=TRIALS):
    """How often a difference is claimed."""
    draw, claimed = np.random.default_rng(2), 0
    for _ in range(trials):
        ease = draw.normal(0, 1.5, tasks)
        logits = [ease + shift + draw.normal(0, seed_spread, (seeds, 1)) for shift in (0, gain)]
        sides = [draw.binomial(samples, 1 / (1 + np.exp(-side))) / samples for side in logits]
        interval, p = across_seeds(*sides)
        claimed += p < 0.05 and (interval.low > 0 or interval.high < 0)
    return claimed / trials


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "samples", "seeds", "seed_spread"),
    [(15, 1, 1, 0), (200, 1, 1, 0), (60, 8, 1, 0), (200, 1, 3, 0.4), (100, 4, 2, 0.4)],
)
def test_equal_models_rarely_differ(tasks, samples, seeds, seed_spread):
    assert claims(tasks, samples, seeds, seed_spread, gain=0) <= 0.05 + SLACK


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_real_gain_is_found(seeds):
    assert claims(200, 1, seeds, 0.1, gain=1.2, trials=50) > 0.8
