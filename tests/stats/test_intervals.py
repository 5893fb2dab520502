from dataclasses import astuple

from pytest import approx

from etude.stats.intervals import bootstrap_mean, wilson


def test_wilson():
    assert astuple(wilson(8, 10)) == approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert astuple(wilson(0, 10)) == approx((0, 0, 0.2775), abs=1e-4)


def test_bootstrap():
    assert astuple(bootstrap_mean([0.5, 0, 0.25, -0.25])) == approx((0.125, -0.125, 0.375))
