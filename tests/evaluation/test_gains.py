"""What could not be judged never raises a score or a gain."""

import itertools
from dataclasses import replace

import pytest
from helpers import group, task
from pytest import approx

from etude.core.env import Ending, Episode
from etude.evaluation.comparison import compare_groups
from etude.evaluation.grouping import USUAL, Grouping
from etude.evaluation.held_out import held_out_gain
from etude.evaluation.scores import pass_rates, score_by, score_groups


def run(scores):
    """One attempt at each task. None was not judged."""
    return [replace(group([score]), task=task(f"Q{i}")) for i, score in enumerate(scores)]


def compared(before, after):
    return compare_groups([run(before)], [run(after)])


def test_every_figure_divides_by_all():
    groups = [replace(group(s), task=task(str(s))) for s in ([1, None], [None, None])]
    score = score_groups(groups)
    assert (score.accuracy, score.n, score.unjudged, score.complete) == (0.25, 2, 3, False)
    assert pass_rates(groups, 2) == {"1": 0.25, "2": 0.5}
    assert [own.accuracy for own in score_by(groups, lambda task: task.id).values()] == [0.5, 0]
    assert score_groups(run([-4, -2, None])).mean_score == approx(-10 / 3)


@pytest.mark.parametrize(("right", "wrong"), [(1, 0), (0.9, 0.2), (-1, -3)])
def test_the_unjudged_make_no_gain_and_hide_no_loss(right, wrong):
    good, half = [right] * 99 + [wrong], [right] * 49 + [None] * 50 + [wrong]
    rise, fall = compared(half, good), compared(good, half)
    gain, loss = (each.mean_score.gain if each.mean_score else each.gain for each in (rise, fall))
    assert (gain.value, rise.finding, rise.fixed, rise.complete) == (0, "noise", 0, False)
    assert loss.value <= (wrong - right) / 2 + 1e-9
    assert "50 attempts could not be judged" in fall.verdict


def test_equal_scores_show_no_loss_wherever_the_unjudged_are():
    assert compared([1, 1, None, None], [None, None, 1, 1]).gain.value == 0
    assert compared([0, 0, None, None], [1, 0, None, None]).gain.value == 0.25


def test_a_finding_holds_whatever_the_unjudged_were():
    for fixed in range(6, 14):
        before, after = [0] * fixed + [1] * 20, [1] * (fixed + 20)
        found = compared([*before, None, 1], [*after, 1, None])
        truths = [
            compared([*before, old, 1], [*after, 1, new])
            for old, new in itertools.product((0, 1), repeat=2)
        ]
        assert (found.finding == "better") == all(each.finding == "better" for each in truths)
    assert found.finding == "better"


def test_a_gain_that_rests_on_near_copies_is_called_so():
    before, after = run([0] * 40), run([1] * 20 + [0] * 20)
    found = held_out_gain(before, after, [f"Q{i}" for i in range(20)], USUAL)
    assert (found.whole.gain.value, found.without_near_copies.gain.value) == (0.5, 0)
    assert "without the near copies" in found.qualifications()
    assert (
        "every test task"
        in held_out_gain(before, after, [g.task.id for g in after], USUAL).qualifications()
    )


def test_one_prompt_is_one_draw_unless_the_time_or_the_game_differs():
    asked = [
        replace(group([1]), task=replace(task("Rain?", "no"), fields={"day": f"2024-01-0{day}"}))
        for day in (1, 2)
    ]
    episode = Episode("", (), Ending.DONE, reward=1)
    played = [replace(g, attempts=(replace(g.attempts[0], episode=episode),)) for g in asked]
    assert USUAL.of_groups(asked) == [0, 0]
    assert Grouping("day").of_groups(asked) == USUAL.of_groups(played) == [0, 1]
