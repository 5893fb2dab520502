"""Which replies are right, under several checkers and on scales other than 0 to 1."""

import pytest
from pytest import approx

import etude
from etude import Outcome

RIGHT, WRONG, SCORED = Outcome.RIGHT, Outcome.WRONG, Outcome.SCORED


def grade(checker, *replies, answer="a"):
    rows = [{"prompt": f"Q{i}", "answer": answer, "reply": r} for i, r in enumerate(replies)]
    return etude.grade(rows, checker=checker, progress=False)


def outcomes(*arguments, **options):
    return [verdict.outcome for verdict in grade(*arguments, **options).verdicts]


def test_no_reply_is_right_on_one_part_alone():
    def is_short(reply, task):
        return float(len(reply) < 2)

    result = grade([("exact", 2), is_short], "a", "a.", "b")
    assert [verdict.outcome for verdict in result.verdicts] == [RIGHT, WRONG, WRONG]
    assert result.verdicts[1].reason == "not met: is_short"
    assert result.parts == approx({"exact": 2 / 3, "is_short": 2 / 3})
    assert result.score_interval.value == result.mean_score == approx(2 / 3)
    assert outcomes(["exact", is_short], "a.", "a.") == [WRONG, WRONG]


def overlong(completion_ids, **_):
    return [-1.0 if len(ids) > 1000 else 0.0 for ids in completion_ids]


def shouting_penalty(reply, task):
    return -float("!" in reply)


@pytest.mark.parametrize(
    "penalty",
    [etude.from_trl(overlong), lambda reply, task: -(len(reply) // 100), shouting_penalty],
)
def test_a_penalty_is_met_at_zero(penalty):
    assert outcomes(["exact", penalty], "a", "a", "b") == [RIGHT, RIGHT, WRONG]


def test_the_order_of_the_replies_does_not_matter():
    checkers = ["exact", lambda reply, task: -float("!" in reply)]
    assert outcomes(checkers, "a", "a!") == outcomes(checkers, "a!", "a")[::-1] == [RIGHT, WRONG]


def test_zero_is_no_full_mark_from_a_part_that_also_rewards():
    def tone(reply, task):
        return {"a!": -1, "a.": 0}.get(reply, 1)

    assert outcomes(["exact", tone], "a!", "a.", "a") == [WRONG, WRONG, RIGHT]


@pytest.mark.parametrize("replies", ["135", "531"])
def test_a_scale_of_one_to_five_gives_a_mean_and_no_accuracy(replies):
    result = grade(lambda reply, task: int(reply), *replies)
    assert [verdict.outcome for verdict in result.verdicts] == [SCORED] * 3
    assert (result.mean_score, result.has_accuracy) == (3, False)
    assert (result.accuracy, result.low, result.high) == (0, 0, 1)


def test_the_reference_shows_the_scale_when_every_reply_is_bad():
    assert outcomes(lambda reply, task: 5 if reply == task.answer else 1, "b", "c") == [SCORED] * 2


def test_scores_up_to_one_and_verdicts_say_what_is_right():
    assert outcomes(lambda reply, task: int(reply == "a"), "a", "b") == [RIGHT, WRONG]
    assert outcomes(lambda reply, task: 1 + 1e-12, "a") == [RIGHT]
    assert outcomes(lambda reply, task: etude.Verdict(5, RIGHT), "a") == [RIGHT]


def test_each_kind_has_its_own_scale():
    rows = [{"prompt": kind, "kind": kind, "reply": "x"} for kind in ("poem", "sum")]
    checkers = {"poem": lambda reply, task: 4, "sum": lambda reply, task: 1}
    result = etude.grade(rows, checker=checkers, progress=False)
    assert [verdict.outcome for verdict in result.verdicts] == [SCORED, RIGHT]
