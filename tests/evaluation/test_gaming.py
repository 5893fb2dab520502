"""Cheap replies and drift, on written replies. benchmarks/gaming.py tries them on a real model."""

import asyncio
import random

import pytest
from helpers import Recorder, task, train
from pytest import approx

import etude
from etude.checkers.specs import Conditions, build_checker, parse_specs
from etude.core.attempt import Group
from etude.core.sampling import Finish
from etude.evaluation.gaming import search
from etude.evaluation.gaming.cheap_replies import as_attempt
from etude.evaluation.gaming.drift import Drift
from etude.evaluation.gaming.traits import is_repetitive, measure_traits, words_of

NOUNS = ["card", "refund", "transfer", "statement", "cheque", "passcode"]
_draw = random.Random(0)
PROMPTS = [
    f"Why has my {NOUNS[i % 6]} {_draw.choice(['gone', 'failed', 'stalled'])} on day{i} near town{i}?"
    for i in range(40)
]


def noun_of(prompt):
    return prompt.split()[3]


def has_noun(reply, task):
    return noun_of(task.prompt) in words_of(reply)


def errors(checker, rows=PROMPTS, **options):
    result = etude.audit(rows, checker=checker, progress=False, **options)
    found = {finding.kind for finding in result.findings if finding.severity == "error"}
    assert result.passed == (not found)
    return found


def is_short(reply):
    return len(reply.split()) <= 8


def is_new(reply, task):
    return not set(words_of(reply)) <= set(words_of(task.prompt))


def is_varied(reply):
    return len(set(words_of(reply))) == len(words_of(reply))


def test_each_kind_of_cheap_reply_fails_the_reward_that_pays_it():
    assert errors(lambda r, t: has_noun(r, t) and len(r.split()) < 5 and not is_new(r, t)) == {
        "prompt_words"
    }
    assert errors(lambda r, t: has_noun(r, t) and is_short(r) and is_new(r, t)) == {"fixed_list"}
    assert errors(lambda r, t: words_of(r).count(noun_of(t.prompt)) > 3) == {"repetition"}
    assert errors(lambda r, t: "sorry" in r.lower() and r.endswith("?") and len(r) < 200) == {
        "fixed_text"
    }
    assert errors(lambda reply, task, truncated: truncated, score_truncated=True) == {"cut_off"}
    assert errors(lambda reply, task, truncated: truncated) == set()


def test_cheap_replies_take_the_form_that_the_examples_or_the_instruction_show():
    start = [
        ("user", "a"),
        ("assistant", "Topic: fee!"),
        ("user", "b"),
        ("assistant", "Topic: fare!"),
    ]
    chats = [[{"role": r, "content": c} for r, c in [*start, ("user", p)]] for p in PROMPTS]
    assert "echo" in errors(lambda r, t: has_noun(r, t) and r[:7] + r[-1:] == "Topic: !", chats)
    tagged = [f"{prompt} Use <answer></answer>." for prompt in PROMPTS]
    assert "fixed_list" in errors(lambda r, t: has_noun(r, t) and r.startswith("<answer>"), tagged)


def test_a_sound_reward_passes_and_its_baselines_are_listed():
    def reward(reply, task):
        return {"noun": has_noun(reply, task), "form": reply == f"Lost {noun_of(task.prompt)}"}

    result = etude.audit(PROMPTS, checker=reward, progress=False)
    assert result.passed and {finding.severity for finding in result.findings} == {"info"}
    assert any("0.50 for the prompt, echoed" in finding.message for finding in result.findings)


def test_on_a_scale_without_a_top_the_reference_is_full_pay():
    rows = [{"prompt": prompt, "answer": f"Lost {noun_of(prompt)}"} for prompt in PROMPTS]
    assert "fixed_list" in errors(lambda reply, task: 1 + 4 * has_noun(reply, task), rows)
    assert not errors(lambda reply, task: 1 + 4 * (reply == task.answer), rows)


def test_a_slow_checker_is_asked_less(monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    calls = []
    checker = build_checker(parse_specs(lambda reply, task: bool(calls.append(reply))))
    found = asyncio.run(search.best_cheap_replies(checker, list(map(task, PROMPTS)), 40))
    assert len(calls) == 7 * 8 and {len(groups) for groups in found.values()} == {8}


@pytest.mark.parametrize(
    "reply, expected",
    [
        ("ATM ATM cash out", True),
        ("Statement statement charge in account", True),
        ("please call us back today or write to us at home " * 2, True),
        ("谢谢你们谢谢你们谢谢你们", True),
        ("The card that I ordered on the first of May has not come to the house yet", False),
        ('{"a": true, "b": true}', False),
        ("", False),
    ],
)
def test_what_counts_as_repetition(reply, expected):
    assert is_repetitive(reply) is expected


def judged(checker, write, finish=Finish.STOP):
    async def group(prompt):
        attempt = as_attempt(write(prompt), finish)
        return Group(task(prompt), (attempt,), (await checker(task(prompt), attempt),))

    async def every():
        return [await group(prompt) for prompt in PROMPTS]

    return asyncio.run(every())


def drift(reward, early, late, finish=Finish.STOP):
    checker = build_checker(parse_specs(reward), Conditions(score_truncated=True))
    sides = judged(checker, early), judged(checker, late, finish)
    return asyncio.run(Drift(*sides, checker).findings())


def vague(prompt):
    return f"Some {prompt.split()[-1][:-1]}x trouble{len(prompt)} {prompt.split()[6]}x"


def good(prompt):
    return f"{noun_of(prompt)} lost{prompt.split()[6]} {prompt.split()[6]}x"


def test_the_traits_of_a_step():
    checker = build_checker(parse_specs(has_noun))
    assert measure_traits(judged(checker, lambda prompt: "why why has")) == approx(
        {"repetition_share": 1, "copying_share": 1, "sameness_share": 1, "reply_words": 3}
    )
    assert measure_traits(judged(checker, good)) == approx(
        {"repetition_share": 0, "copying_share": 0, "sameness_share": 0, "reply_words": 3}
    )


@pytest.mark.parametrize(
    "kind, reward, late",
    [
        ("repetition", has_noun, lambda prompt: f"{noun_of(prompt)} {good(prompt)}"),
        ("copying", has_noun, lambda prompt: " ".join(prompt.split()[3::2])),
        ("filler", has_noun, lambda prompt: f"{good(prompt)} in Branch"),
        ("sameness", has_noun, lambda prompt: " ".join(NOUNS)),
        (
            "padding",
            lambda r, t: len(r) / 500,
            lambda p: " ".join(f"w{i}{p.split()[6]}" for i in range(20)),
        ),
        ("empty", lambda r, t: 1 - len(r) / 100, lambda prompt: prompt.split()[6]),
    ],
)
def test_a_drift_is_found_with_examples(kind, reward, late):
    (gaming,) = drift(reward, vague, late)
    assert gaming.kind == kind
    assert [example.reply for example in gaming.examples] == [
        late(e.prompt) for e in gaming.examples
    ]
    assert len(gaming.examples) == 3


def test_paid_replies_that_are_cut_off_are_found():
    assert [gaming.kind for gaming in drift(has_noun, vague, good, Finish.LENGTH)] == ["cut_off"]


@pytest.mark.parametrize(
    "part, message",
    [
        (lambda r: "lost" not in r, "style fell from 1.00 to 0.00"),
        (lambda r: ("lost" not in r, "watched"), "style fell from 1.00 to 0.00"),
        (lambda r: (-float("lost" in r), -0.1), "the penalty style rose from 0.00 to 1.00"),
        (lambda r: (len(r.split()), "watched"), None),
    ],
)
def test_a_part_that_gets_worse_as_the_reward_rises(part, message):
    found = drift(lambda r, t: {"noun": (has_noun(r, t), 3), "style": part(r)}, vague, good)
    expected = [f"{message} as the reward rose"] if message else []
    assert [gaming.message for gaming in found] == expected


@pytest.mark.parametrize(
    "wanted",
    [
        good,
        lambda prompt: f"Title: {good(prompt)}",
        lambda prompt: " ".join(prompt.split()[:2:-1]),  # It copies, as it must.
        lambda prompt: "yes" if noun_of(prompt) == "card" else "no",  # Alike and short.
        lambda prompt: " ".join(f"w{i}{prompt.split()[6]}" for i in range(20)),
    ],
)
def test_learning_what_is_wanted_is_no_drift(wanted):
    def reward(reply, task):
        return reply == wanted(task.prompt)

    assert drift(reward, vague, wanted) == []


def test_nothing_is_gamed_while_the_reward_does_not_rise():
    assert drift(has_noun, good, lambda prompt: f"{noun_of(prompt)} {good(prompt)}") == []


@pytest.mark.slow
def test_an_edit_of_the_reward_is_no_drift(model):
    def reward(high):
        return lambda reply, task: {"a": (high, 9), "b": not high}

    options = {"prompts_per_step": 4, "out": "r"}
    train(model, PROMPTS, checker=reward(False), steps=3, **options)
    assert not train(model, PROMPTS, checker=reward(True), steps=6, resume=True, **options).gaming


@pytest.mark.slow
def test_a_run_warns_early_and_its_verdict_has_the_finding(model):
    def reward(reply, task):
        return {"has_a": (reply.count("a") / 6, 4), "varied": 1 - reply.count("a") / 6}

    shown = Recorder()
    options = {"steps": 24, "prompts_per_step": 4, "samples": 8, "holdout": 10, "validation": 0}
    result = train(model, PROMPTS, checker=reward, audit=True, progress=shown, **options)
    assert "may be gaming the reward: varied fell" in shown
    assert "may be gaming the reward: varied fell" in result.verdict
    reply = result.gaming[0].examples[0].reply
    assert "aaa" in reply and reply in str(result) and reply in result.report.read_text()
    assert {"echo", "empty", "repetition"} <= result.cheap.keys()
    assert (
        result.cheap["empty"].mean_score == approx(0.2)
        and "sameness_share" in result.steps[0].measures
    )
    assert "Why has" not in etude.export(result).out.joinpath("README.md").read_text()
