import asyncio
import itertools
import json
import math
import random
from contextlib import aclosing

import pytest
from helpers import load, task
from pytest import approx
from scripted import Script

from etude import InputError
from etude.checkers.ballot import CheckerBallot
from etude.checkers.pairwise import preferred_in
from etude.checkers.specs import Spec, build_checker
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.messages import Message
from etude.core.sampling import Completion, Finish, Sampling, Token
from etude.core.task import Problem
from etude.engine.sampler import LocalSampler
from etude.evaluation.revisions import workings_of
from etude.strategies import deepconf
from etude.strategies.context import StrategyContext
from etude.strategies.table import make_strategy

QUESTION = (Message.of("user", "Question?"),)


def answer(name, sampler, seed=0, tokens=50, **strategy_context):
    sampler = sampler if hasattr(sampler, "sample") else Script(sampler)
    strategy_context = StrategyContext(
        Sampling(tokens), ballot=CheckerBallot([Spec("number")]), **strategy_context
    )
    return asyncio.run(make_strategy(name, strategy_context)(Problem(QUESTION, seed), sampler))


@pytest.mark.parametrize(
    ("replies", "winner"),
    [
        (["3", "0.5", "It is 1/2.", "4"], "0.5"),
        (["1", "2", "2", "1"], "1"),
        (["no idea", "no idea", "no idea", "7"], "7"),
        ([Completion("1", Finish.LENGTH), Completion("1", Finish.LENGTH), "2", "?"], "2"),
    ],
)
def test_vote(replies, winner):
    assert answer("vote:4", replies).reply == winner


def test_a_vote_that_stops_early_has_the_full_votes_winner():
    drawn = []
    for replies in itertools.product("12?", repeat=5):
        script = Script(replies)
        attempt = answer("vote:5", script)
        assert attempt.reply == max([r for r in replies if r != "?"] or "?", key=replies.count)
        assert len(attempt.completions + attempt.asides) == len(script.requests)
        drawn.append(len(script.requests))
    assert (min(drawn), max(drawn)) == (3, 5)


@pytest.mark.slow
def test_a_vote_of_five_lifts_sixty_percent():
    chance = random.Random(0)
    won = [answer("vote:5", lambda _: "12"[chance.random() > 0.6]).reply for _ in range(1500)]
    assert won.count("1") / len(won) == approx(0.6826, abs=0.03)


def test_best_of_goes_by_a_scorer_that_sees_no_reference_or_by_logprobs():
    async def scorer(task, attempt):
        assert not task.answers and not task.fields
        return Verdict(len(attempt.reply), Outcome.WRONG)

    cut = Completion("the longest", Finish.LENGTH)
    assert answer("best-of:4", ["a", "bbb", cut, "ccc"], scorer=scorer).reply == "bbb"
    made = [Completion(t, Finish.STOP, logprobs=p) for t, p in (("a", (-2,)), ("b", (-1, -1, -1)))]
    assert answer("best-of:2", made).reply == "b"
    with pytest.raises(InputError, match="--scorer"):
        answer("best-of:2", ["a", "b"])


def test_best_of_goes_by_logprobs_from_before_the_temperature():
    made = [
        Completion(text, Finish.STOP, logprobs=(drawn,), tokens=(Token(text, raw),))
        for text, drawn, raw in (("a", -1, -1), ("b", -0.9, -1.2))
    ]
    assert answer("best-of:2:temperature=0.5", made).reply == "a"


@pytest.mark.slow
def test_math_samples(shared):
    rows = map(json.loads, (shared / "data/math_samples/samples.jsonl").read_text().splitlines())
    names = ["once", *(f"{kind}:{n}" for kind in ("vote", "best-of") for n in (2, 4, 8))]

    async def main():
        right, specs = dict.fromkeys(names, 0), [Spec("math")]
        async with build_checker(specs) as check, aclosing(CheckerBallot(specs)) as ballot:
            for row in rows:
                asked = task(row["question"], row["answer"])
                rewards = {each["text"]: each["reward"] for each in row["samples"]}

                async def scorer(_, attempt, rewards=rewards):
                    return Verdict(rewards[attempt.reply], Outcome.WRONG)

                strategy_context, verdicts = (
                    StrategyContext(Sampling(1), ballot=ballot, scorer=scorer),
                    {},
                )
                for name in names:
                    script = Script([each["text"] for each in row["samples"]])
                    made = await make_strategy(name, strategy_context)(
                        Problem(asked.messages, 0), script
                    )
                    verdicts[made.reply] = verdicts.get(made.reply) or await check(asked, made)
                    right[name] += verdicts[made.reply].correct
        return list(right.values())

    assert asyncio.run(main()) == [91, 91, 94, 94, 94, 94, 96]


def sure(value):
    return Token("x", 0, (("x", -value),))


def test_deepconf_arithmetic():
    for top, expected in (((0.9, 0.05), 1.5505), ((0.5, 0.4), 0.8047)):
        token = Token("", 0, tuple(("", math.log(p)) for p in top))
        assert deepconf.confidence(token) == approx(expected, abs=1e-4)
    values = [4, 4, 1, 1, 4, 4]
    assert deepconf.groups_of(values, 2) == [4, 2.5, 1, 2.5, 4]
    scores = {name: score(values, 2) for name, score in deepconf.SCORES.items()}
    assert scores == {"mean": 3, "tail": 4, "lowest": 1, "bottom": 1}
    watch = deepconf.Watch(2, 2)
    assert [watch(0, sure(value)) for value in values[:4]] == [False, False, False, True]
    assert [deepconf.bar_for([1, 2, 3, 4, 6], keep) for keep in (0.9, 0.1)] == approx([1.4, 5.2])
    assert [deepconf.window_for([n]) for n in (10, 800, 10**6)] == [8, 100, 2048]


@pytest.mark.parametrize(
    ("name", "winner"), [("deepconf:5", "2"), ("deepconf:5:keep=0.1", "2"), ("vote:5", "1")]
)
def test_sure_traces_outvote_more_that_are_not(name, winner):
    pairs = zip("11122", [1, 2, 3, 4, 6], strict=True)
    assert (
        answer(name, [Completion(a, Finish.STOP, tokens=(sure(s),)) for a, s in pairs]).reply
        == winner
    )


@pytest.mark.slow
def test_online_deepconf_halts_traces_in_the_engine(model):
    def run(name):
        return answer(name, LocalSampler(load(model)), tokens=100)

    offline, online = run("deepconf:24"), run("deepconf-online:24:warmup=8:keep=0.5")
    made = online.completions + online.asides
    halted = [each for each in made if each.finish is Finish.HALTED]
    assert len(halted) == online.notes["halted"] > 0 == offline.notes["halted"]
    assert all(len(each.ids) < 100 for each in halted)
    assert online.usage.completion < offline.usage.completion


def planning(candidates, judge, triage="Hard: sums"):
    solutions = iter(candidates)

    def reply(request):
        text = request.messages[-1].text
        if "Is it hard?" in text:
            return triage
        if "Write a short plan" in text:
            return "Add up."
        return judge(text) if "Reply 1:" in text else next(solutions)

    return Script(reply)


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["<think>secret</think>7", "5", "3"]))
)
def test_a_truthful_judge_finds_the_right_plan(order):
    script = planning(order, lambda text: "1" if "Reply 1:\n7" in text else "2")
    assert answer("plan", script).reply.endswith("7")
    assert len(script.requests) == 9 + 4
    assert sum("A plan:\nAdd up." in prompt for prompt in script.prompts) == 3
    assert not any("secret" in prompt for prompt in script.prompts)


def test_a_biased_judge_gives_only_splits():
    script = planning("357", lambda _: "2", triage="Who knows")
    attempt = answer("plan", script)
    assert (attempt.reply, attempt.notes) == ("3", {"planned_share": 0, "split_share": 1})
    assert len(script.requests) == 6 + 4


@pytest.mark.parametrize(
    ("text", "named"),
    [("Reply 2.", 2), ("1 or 2", None), ("12", None), ("1.5", None), ("<think>2</think>1", 1)],
)
def test_reading_a_ruling(text, named):
    assert preferred_in(text) == named


def test_fusion_sees_every_answer_and_paths_see_none():
    script = Script([f"{'words ' * 200}so {n}" for n in (11, 22, 22, 44)] + ["I cannot say"])
    attempt = answer("fuse", script, context=1000)
    assert script.prompts[0] == "Question?"
    assert all(f"so {n}" in script.prompts[1] for n in (11, 22, 44))
    assert len(script.prompts[1]) + 50 < 1000
    assert attempt.reply.endswith("22") and attempt.notes["fallback_share"] == 1


def flips(attempt):
    async def main():
        async with build_checker([Spec("number")]) as check:
            asked = task("Question?", "7")
            return await workings_of(
                [Group(asked, (attempt,), (await check(asked, attempt),))], check
            )

    return asyncio.run(main())


def test_debate_flips():
    found = flips(answer("debate:rounds=1", "775755"))
    assert (found["harm"], found["repair"], found["right_to_wrong"], found["spoiled"]) == (
        0.5,
        0,
        1,
        1,
    )
    assert flips(Attempt("7", notes={"rounds": [["7"], ["7"]]}))["repair"] is None


@pytest.mark.parametrize(("copies", "harm"), [(False, 0), (True, 1)])
def test_stubborn_agents_and_copiers(copies, harm):
    first = iter("775")

    def reply(request):
        assert len(request.messages) in (1, 3)
        return (
            next(first)
            if len(request.messages) == 1
            else "5"
            if copies
            else request.messages[1].text
        )

    assert flips(answer("debate", reply))["harm"] == harm


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("votes", "Unknown"),
        ("vote:0", "from 1 to"),
        ("once:2", "no number"),
        ("deepconf:keep=2", "keep"),
        ("vote:a=1", "no option"),
    ],
)
def test_bad_names(name, words):
    with pytest.raises(InputError, match=words):
        answer(name, [])


def by_temperature(request):
    """Right when greedy, and otherwise a different slip each time."""
    text = "7" if request.sampling.temperature == 0 else str(100 + request.seed % 10**6)
    return Completion(text, Finish.STOP, logprobs=(-len(text),), tokens=(sure(1 / len(text)),))


@pytest.mark.parametrize("name", ["vote:4", "best-of:4", "deepconf:4", "deepconf-online:4"])
def test_the_greedy_reply_is_among_the_attempts(name):
    def reply(suffix="", **more):
        script = Script(by_temperature)
        context = StrategyContext(Sampling(9, 0, 0), ballot=CheckerBallot([Spec("number")]), **more)
        made = asyncio.run(make_strategy(name + suffix, context)(Problem(QUESTION, 0), script))
        assert len(made.completions + made.asides) <= 4
        return made.reply, {request.sampling.temperature for request in script.requests}

    assert reply() == ("7", {0, 1})
    assert reply(":temperature=0.5") == ("7", {0, 0.5})
    plain, temperatures = reply(plain_vote=True)
    assert plain != "7" and temperatures == {1}


def test_the_fusion_overrules_its_paths():
    assert answer("fuse:3", Script(["1", "1", "2", "3"])).reply == "3"
