"""A reply that was cut off earns nothing, whatever the checker."""

import asyncio

import pytest
from helpers import task

import etude
from etude import Outcome
from etude.checkers.specs import Conditions, build_checker, parse_specs
from etude.core.attempt import CUT_OFF_REWARD, Attempt, Group, Verdict
from etude.core.env import Ending, Episode
from etude.core.sampling import Completion, Finish
from etude.core.scale import on_one_scale
from etude.evaluation.gains import paired_scores
from etude.evaluation.scores import mean_scores, score

TASK = task("Q?", "7")


def reply(text, finish=Finish.LENGTH):
    return Attempt(text, (Completion(text, finish),))


def judged(checker, attempt, **conditions):
    async def judge():
        async with build_checker(parse_specs(checker), Conditions(**conditions)) as check:
            return await check(TASK, attempt)

    return asyncio.run(judge())


def generous(reply, task):
    return True


def signed(reply, task):
    return 1 if reply == task.answer else -1


@pytest.mark.parametrize(
    "checker",
    [
        "number",
        "f1",
        "regex:7",
        generous,
        lambda reply, task: Verdict(1.0, Outcome.RIGHT),
        etude.from_trl(lambda completions, **_: [1.0]),
        ["number", (generous, 0.2)],
    ],
)
def test_it_is_paid_only_when_asked_for(checker):
    unpaid, paid = (judged(checker, reply("7"), score_truncated=flag) for flag in (False, True))
    assert (unpaid.score, unpaid.outcome) == (0, Outcome.TRUNCATED)
    assert (paid.score, paid.outcome) == (1, Outcome.RIGHT)


def test_it_never_beats_a_finished_wrong_reply():
    wrong = reply("8", Finish.STOP)
    assert judged(signed, reply("8")).score == judged(signed, wrong).score == -1
    attempts = reply("7"), wrong
    assert Group(TASK, attempts, tuple(judged(signed, a) for a in attempts)).scores == [-1, -1]
    assert judged(generous, reply("7"), confidence=0.75).score == pytest.approx(-3)
    assert judged("number", wrong, confidence=0.75).score == pytest.approx(-3)


@pytest.mark.parametrize("attempt", [reply("7"), reply("8"), reply("7", Finish.STOP)])
def test_a_users_checker_is_called_once_for_a_reply(attempt):
    seen = []

    def check(reply, task):
        seen.append(reply)
        return float(reply == task.answer)

    judged(check, attempt)
    assert seen == [attempt.reply]


def test_no_side_gains_by_finishing_no_reply():
    def distance(reply, task):
        return -abs(int(reply) - 7)

    def side(attempts):
        pairs = enumerate(attempts)
        return [Group(task(f"Q{i}"), (a,), (judged(distance, a),)) for i, a in pairs]

    finished = side([reply("5", Finish.STOP), reply("6", Finish.STOP)] * 15)
    endless = side([reply("seven, or")] * 30)
    assert mean_scores([finished, endless]) == [-1.5, -2]
    scores = paired_scores(finished, endless)
    assert (scores.after.mean_score, scores.score_gain.value) == (-2, -0.5)


def test_it_gets_the_lowest_score_where_its_own_cannot_be_had():
    def distance(reply, task):
        return -abs(int(reply) - 7)

    attempts = reply("seven, or"), reply("2", Finish.STOP), reply("7", Finish.STOP)
    verdicts = tuple(judged(distance, attempt) for attempt in attempts)
    assert verdicts[0].outcome is Outcome.TRUNCATED
    assert Group(TASK, attempts, verdicts).scores == [-5, -5, 0]
    assert score([[verdict] for verdict in verdicts]).mean_score == pytest.approx(-10 / 3)


def test_it_stays_truncated_when_its_parts_are_read_again():
    verdict = judged([lambda reply, task: 0, generous], reply("7"), score_truncated=True)
    assert on_one_scale([verdict], [""])[0].outcome is Outcome.TRUNCATED


def test_a_users_checker_can_tell(write):
    def check(reply, task, truncated):
        return 0.5 if truncated else 1

    file = write("c.py", "def check(reply, task, *, truncated): return 0.5 if truncated else 1")
    for checker in (check, f"{file}:check"):
        verdict = judged(checker, reply("7"), score_truncated=True)
        assert (verdict.score, verdict.outcome) == (0.5, Outcome.TRUNCATED)
    assert judged(check, reply("7", Finish.STOP)).correct


@pytest.mark.parametrize(
    ("ending", "finish", "reward", "unearned", "expected"),
    [
        (Ending.TURNS, Finish.STOP, 0.5, 0, (0.5, Outcome.TRUNCATED)),
        (Ending.TURNS, Finish.STOP, 3, 0, (3, Outcome.RIGHT)),
        (Ending.DONE, Finish.LENGTH, 1, 1, (0, Outcome.TRUNCATED)),
        (Ending.DONE, Finish.LENGTH, -2, 0, (-2, Outcome.TRUNCATED)),
        (Ending.DONE, Finish.STOP, 1, 0.75, (0.25, Outcome.WRONG)),
    ],
)
def test_an_environment_pays_for_whole_moves(ending, finish, reward, unearned, expected):
    episode = Episode("", (), ending, reward=reward)
    attempt = Attempt("go", (Completion("go", finish),), episode, notes={CUT_OFF_REWARD: unearned})
    verdict = judged("reward", attempt)
    assert (verdict.score, verdict.outcome) == expected
