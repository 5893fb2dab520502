import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

from etude.stats.bradley_terry import log_strengths


def test_worked_example():
    assert log_strengths([[0, 2, 2], [0, 0, 2], [0, 0, 0]]) == approx(
        [1.7556, 0, -1.7556], abs=1e-4
    )


@pytest.mark.slow
def test_known_strengths_are_recovered():
    true = np.linspace(-1.5, 1.5, 7)
    won = np.triu(np.random.default_rng(0).binomial(400, expit(np.subtract.outer(true, true))), 1)
    found = log_strengths(won + np.tril(400 - won.T, -1))
    assert found - found.mean() == approx(true, abs=0.1)


def test_the_unbeaten_and_those_who_never_played_stay_finite():
    unbeaten, beaten, absent = log_strengths([[0, 100, 0], [0, 0, 0], [0, 0, 0]])
    assert 1 < unbeaten < 5 and beaten == approx(-unbeaten) and absent == 0
