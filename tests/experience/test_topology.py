import numpy as np
import pytest
from helpers import load
from pytest import approx

import etude
from etude.core.progress import Progress
from etude.experience.topology import descriptors, lifetimes
from etude.tasks.posing import read_questions

ROWS = [
    {
        "question": f"Add {i} and {'some' if ill else i + 17}?",
        "Answerable": "No" if ill else "yes",
        "pair": i,
    }
    for i in range(30)
    for ill in (False, True)
]


def test_points_that_coincide():
    lengths = lifetimes([[0], [0], [1], [4]])
    assert sorted(lengths) == [0, 1, 3]
    assert descriptors(lengths) == approx((1.3333, 0.5119, 0.75), abs=1e-4)
    assert descriptors(lifetimes([[1, 2]])) == descriptors(lifetimes([[1], [1]])) == (0, 0, 0)


def test_rotation_and_order_change_nothing():
    chance = np.random.default_rng(0)
    points, (rotation, _) = chance.normal(size=(12, 5)), np.linalg.qr(chance.normal(size=(5, 5)))
    assert descriptors(lifetimes(chance.permutation(points) @ rotation)) == approx(
        descriptors(lifetimes(points))
    )


def test_states_are_of_the_question_alone_whatever_is_beside_it(model):
    local = load(model)
    (alone,) = local.question_states(["Why so?"])
    _, beside = local.question_states(["A much longer question?", "Why so?"])
    assert len(alone) == len("Why so?")
    assert np.allclose(alone, beside, atol=1e-4)


def test_twins_and_repeats_share_a_group():
    rows = [*ROWS, ROWS[0] | {"pair": 99}, ROWS[1] | {"question": "Other", "pair": 99}]
    groups = [each.group for each in read_questions(rows, None, None, "pair", Progress())]
    assert groups[0] == groups[1] == groups[-1] == groups[-2] != groups[2]
    assert len(set(groups)) == 30


def test_screen(model):
    result = etude.screen(ROWS, model=model, group_column="pair", progress=False)
    assert set(result.detectors) == {"topology", "pooled", "length", "words"}
    assert result.detectors["pooled"].accuracy > 0.9 and result.out is None


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"question": "a"}], "no column 'answerable'"),
        ([{"question": "a", "answerable": "maybe"}], "not yes or no"),
        (ROWS[:8], "at the very least"),
    ],
)
def test_bad_rows(rows, words):
    with pytest.raises(etude.InputError, match=words):
        etude.screen(rows, progress=False)
