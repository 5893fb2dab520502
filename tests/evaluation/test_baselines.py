import asyncio

import pytest
from helpers import Recorder, task

from etude.checkers.specs import Conditions, build_checker, parse_specs
from etude.core.attempt import Outcome
from etude.core.sampling import Completion, Finish, Sampling
from etude.evaluation.baselines import constant_baseline, lenient_baseline
from etude.evaluation.gains import paired_gain
from etude.evaluation.scores import verdicts_of
from etude.evaluation.solver import Solver
from etude.strategies.once import once


class Echo:
    """Replies with the prompt, one character a token."""

    async def sample(self, request):
        text, limit = request.messages[-1].text, request.sampling.max_tokens
        return [Completion(text[:limit], Finish.LENGTH if len(text) > limit else Finish.STOP)]


@pytest.mark.parametrize(
    ("name", "answer", "replies"),
    [
        ("number", "7", ["7", "7, of the 9", "7 and so on and on", "After a long while, 7", "1 7 2"]),
        ("exact", "red", ["red", "It is red.", "red and so on and on", "After a long while, red", "tan red tan"]),
    ],
)  # fmt: skip
def test_the_lenient_baseline_forgives_format_and_length_only(name, answer, replies):
    checker = build_checker(parse_specs(name), Conditions(labels=["red", "tan"]))

    async def main():
        tasks = [task(reply, answer) for reply in replies]
        before = await Solver(once(Sampling(12)), Echo(), checker).solve(tasks)
        ample = Solver(once(Sampling(99)), Echo(), checker.lenient)
        return before, await lenient_baseline(before, ample, checker, Recorder())

    before, lenient = asyncio.run(main())
    assert [v.correct for v in verdicts_of(before)] == [True, False, False, False, False]
    assert (verdicts_of(before)[2].outcome, verdicts_of(before)[2].score) == (Outcome.TRUNCATED, 0)
    assert [v.correct for v in verdicts_of(lenient)] == [True, True, True, True, False]
    assert paired_gain(before, lenient).value == pytest.approx(0.6)


def test_the_best_constant_is_the_one_that_the_checker_scores_highest():
    tasks = [task(f"Q{i}", answer) for i, answer in enumerate(["1", "1", "0.5", "1/2", ".5"])]
    groups = asyncio.run(constant_baseline(tasks, ["9"], build_checker(parse_specs("number"))))
    assert [v.correct for v in verdicts_of(groups)] == [False, False, True, True, True]
