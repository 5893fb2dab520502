import numpy as np
import pytest
from pytest import approx

from etude.experience.calibrating import cheapest_good
from etude.experience.evidence import Evidence, chance_in
from etude.experience.xconf import Bank, BankEntry, smoothed
from etude.stats.calibration import auroc, brier


def test_recall_is_smoothed_towards_the_prior():
    assert smoothed(0.9, [0.9, 0.8, 0.9], [1, 0, 1], 0.5) == approx(0.7230, abs=1e-4)
    assert smoothed(0.3, [0.95] * 50, [1] * 50, 0.5) == approx(0.5, abs=1e-4)


@pytest.mark.parametrize(("size", "shuffled"), [(400, False), (100, False), (400, True)])
def test_recall_tells_topics_apart(size, shuffled):
    chance = np.random.default_rng(0)
    topics = chance.integers(2, size=size + 400)
    vectors = chance.normal(size=(len(topics), 3, 40)) * 0.3
    vectors[np.arange(len(topics)), 0, topics] += 1
    found = [
        Evidence("t", "r", vectors=v / np.linalg.norm(v, axis=1, keepdims=True)) for v in vectors
    ]
    right = chance.random(len(topics)) < np.where(topics, 0.9, 0.2)
    right = chance.permutation(right) if shuffled else right
    bank = Bank.of(found[:size], [BankEntry("t", "", 0.5, bool(each)) for each in right[:size]])
    assert (bank.fit is None) == (size < 200)
    recalled = list(map(bank.recall, found[size:]))
    area = auroc(recalled, right[size:])
    assert 0.42 < area < 0.58 if shuffled else area > 0.75
    assert Bank.restored(*bank.stored()).recall(found[-1]) == recalled[-1]


@pytest.mark.parametrize(
    ("text", "chance"),
    [
        ("Confidence: 80", 0.8),
        ("confidence is 0.8.", 0.8),
        ("**Confidence:** 1%", 0.01),
        ("75", 0.75),
        ("Confidence: 250", None),
        ("There are 3 ways", None),
    ],
)
def test_stated_confidence(text, chance):
    assert chance_in(text) == chance


def test_a_dearer_signal_must_be_clearly_better():
    right = np.arange(100) % 2 == 0
    good = np.where(right, 0.9, 0.1)
    lucky = good + np.resize([0.05, 0, -0.028, 0], 100)
    assert brier(lucky, right) < brier(good, right)
    assert cheapest_good({"cheap": good, "dear": lucky}, right) == "cheap"
    assert cheapest_good({"cheap": np.full(100, 0.5), "dear": good}, right) == "dear"
