"""Rewards with named parts, from a dict or from several checkers, against worked values."""

import asyncio

import numpy as np
import pytest
from helpers import task
from pytest import approx

import etude
from etude import InputError, Outcome
from etude.checkers.specs import build_checker, parse_specs
from etude.core.attempt import Attempt, Group
from etude.core.sampling import Completion, Finish
from etude.evaluation.scores import part_scores

RIGHT, WRONG, SCORED = Outcome.RIGHT, Outcome.WRONG, Outcome.SCORED
WORKED = [
    ({"a": 1.0, "b": True}, 1, RIGHT),
    ({"a": (0.5, 3), "b": True}, 0.625, WRONG),
    ({"a": 0.8, "b": (False, "required")}, 0, WRONG),
    ({"a": 0.8, "b": (0.5, "required")}, 0.4, WRONG),
    ({"a": (True, "required"), "b": (True, "Required")}, 1, RIGHT),
    ({"a": -0.5, "b": (False, "required")}, -0.5, WRONG),
    ({"a": True, "b": (2, -0.25)}, 0.5, WRONG),
    ({"a": True, "b": (-0.25, "penalty")}, 0.75, WRONG),
    ({"a": True, "b": (False, "penalty")}, 1, RIGHT),
    ({"a": True, "b": (17, "watched")}, 1, RIGHT),
    ({"a": True, "b": (False, 0)}, 1, RIGHT),
    ({"a": 0.5, "b": (False, "required"), "c": (True, -0.1)}, -0.1, WRONG),
    ({"a": 4, "b": True}, 2.5, SCORED),
    ({"a": np.float32(0.5), "b": np.True_}, 0.75, WRONG),
]


def grade(checker, *replies, **options):
    rows = [{"prompt": "Q", "answer": "a", "reply": reply} for reply in replies]
    return etude.grade(rows, checker=checker, progress=False, **options)


def split(value):
    return value if isinstance(value, tuple) else (value, 1)


def as_list(parts):
    def checker(name, value):
        def check(reply, task):
            return value

        check.__name__ = name
        return check

    return [(checker(name, split(value)[0]), split(value)[1]) for name, value in parts.items()]


@pytest.mark.parametrize("parts, score, outcome", WORKED)
def test_a_dict_and_a_list_of_checkers_give_the_worked_score(parts, score, outcome):
    for checker in (lambda reply, task: parts, as_list(parts)):
        result = grade(checker, "a")
        assert (result.verdicts[0].score, result.verdicts[0].outcome) == (approx(score), outcome)
        assert result.parts == {name: float(split(value)[0]) for name, value in parts.items()}


def test_a_part_of_none_is_left_out_and_one_part_is_still_shown():
    result = grade(lambda reply, task: {"a": reply == "a", "b": None}, "a", "b")
    assert result.parts == {"a": 0.5}
    assert result.verdicts[1].reason == "not met: a"


def test_a_dict_among_several_checkers_brings_its_parts():
    def style(reply, task):
        return {"short": len(reply) < 2, "quiet": ("!" in reply, -0.5)}

    result = grade([("exact", 3), style], "a!")
    assert result.parts == {"exact": 1, "style/short": 0, "style/quiet": 1}
    assert result.mean_score == approx((3 - 0.5) / 4)
    assert result.verdicts[0].reason == "not met: style/short"


def test_roles_from_the_command_line_are_recorded_and_read_again(write, cli):
    write("c.py", "def loud(reply, task):\n    return '!' in reply\n")
    write("r.csv", "prompt,answer,reply\nQ,a,a!\nR,a,a\nS,a,b\n")
    checkers = ["exact@required", "c.py:loud@-0.25", "regex:b@watched"]
    found = cli("grade", "r.csv", *(f"--checker={each}" for each in checkers), "--json").json
    assert [verdict["score"] for verdict in found["verdicts"]] == [0.75, 1, 0]
    assert [verdict["correct"] for verdict in found["verdicts"]] == [False, True, False]
    assert parse_specs(found["checker"]) == parse_specs(checkers)


@pytest.mark.parametrize("is_dict", [True, False])
def test_a_cut_off_reply_earns_nothing_and_its_other_parts_are_kept(is_dict):
    parts = {"a": 0.8, "b": (True, -0.5), "c": (9, "watched")}
    checker = build_checker(parse_specs((lambda reply, task: parts) if is_dict else as_list(parts)))
    verdict = asyncio.run(checker(task(), Attempt("x", (Completion("x", Finish.LENGTH),))))
    assert verdict.score <= 0 and verdict.outcome is Outcome.TRUNCATED and verdict.is_unpaid
    assert part_scores(verdict) == {"a": 0, "b": 1, "c": 9}


@pytest.mark.parametrize(
    "returned, cause",
    [
        ({"a": None, "b": (0, "penalty")}, "no part that pays"),
        ({"a": (1, "watched")}, "no part that pays"),
        ({"a": "good"}, "for 'a': 'good', not a bool"),
        ({"a": float("nan")}, "for 'a': nan"),
        ({"a": (1, "needed")}, "a weight is a number"),
        ({3: 1}, "a part named 3"),
        ({str(i): 1 for i in range(101)}, "limit is 100"),
    ],
)
def test_a_bad_dict_names_its_fault(returned, cause):
    with pytest.raises(etude.EtudeError, match=cause):
        grade(lambda reply, task: returned, "a")


def test_a_missed_requirement_never_beats_a_reply_that_meets_it():
    checker = build_checker(parse_specs([lambda r, t: float(r[1:]), ("regex:y", "required")]))
    attempts = tuple(map(Attempt, ["y-1", "n3", "n-0.2", "y2"]))
    verdicts = asyncio.run(checker.group([(task(), attempt) for attempt in attempts]))
    assert Group(task(), attempts, tuple(verdicts)).scores == [-1, -1, -1, 2]
    assert Group(task(), attempts[1:3], tuple(verdicts[1:3])).scores == [0, -0.2]


def test_a_watched_checker_that_fails_changes_no_reward():
    (verdict,) = grade(["exact", (lambda reply, task: 1 / 0, "watched")], "a").verdicts
    assert verdict.correct and "ZeroDivisionError" in verdict.logged["<lambda> failed"]


@pytest.mark.parametrize("given", [(("exact", 2), ("f1", 1)), ("exact@2", "f1"), ("f1", "exact@2")])
def test_a_tuple_may_be_two_checkers(given):
    assert sorted(map(str, parse_specs(given))) == ["exact@2.0", "f1"]


def test_rows_with_other_answers_are_no_group():
    rows = [{"reply": text, "answer": text} for text in "ab"]

    def check(replies, task):
        return [reply == task.answer for reply in replies]

    assert etude.grade(rows, checker=check, progress=False).accuracy == 1


def test_something_must_pay():
    with pytest.raises(InputError, match="another that pays"):
        grade(["exact@watched", "regex:x@penalty"], "a")


def test_a_function_that_cannot_be_called_is_refused_at_once():
    with pytest.raises(InputError, match=r"\(reply, task\)"):
        grade(lambda reply: 1, "a")


def test_a_checker_sees_the_whole_attempt_if_it_asks():
    checker = build_checker(parse_specs(lambda reply, task, attempt: len(attempt.completions) / 4))
    attempt = Attempt("x", (Completion("y", Finish.STOP), Completion("x", Finish.STOP)))
    assert asyncio.run(checker(task(), attempt)).score == 0.5


GROUP = """
def shortest(replies, task, attempts):
    assert [attempt.reply for attempt in attempts] == replies
    return [{"shortest": reply == min(replies, key=len)} for reply in replies]

def too_few(replies, task):
    return [1]

def broken(reply, task):
    return helper(reply)

def helper(reply):
    return {}[reply]
"""


def test_a_checker_of_replies_gets_those_to_one_prompt_together(write):
    rows = [{"prompt": p, "reply": r} for p, r in zip("QRQR", ["aa", "b", "a", "bb"], strict=True)]
    result = etude.grade(rows, checker=f"{write('g.py', GROUP)}:shortest", progress=False)
    assert [verdict.correct for verdict in result.verdicts] == [False, True, True, False]
    with pytest.raises(etude.EtudeError, match="for each of its 2 replies"):
        etude.grade(rows, checker="g.py:too_few", progress=False)


def test_a_failure_shows_the_users_own_lines(write):
    with pytest.raises(etude.EtudeError) as raised:
        grade(f"{write('g.py', GROUP)}:broken", "a")
    assert str(raised.value).endswith(
        "KeyError: 'a' (at g.py line 13, in helper: return {}[reply]; "
        "from g.py line 10, in broken: return helper(reply))."
    )
