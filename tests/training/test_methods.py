"""What sets each method apart: its worked values, and its behaviour on a table of logits."""

import asyncio
import itertools
import math
import random
import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import group, method, task
from pytest import approx

from etude.checkers.abstaining import stating
from etude.checkers.specs import Conditions, Spec, build_checker
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.sampling import Completion, Finish, Sampling
from etude.evaluation.solver import Solver
from etude.strategies.once import once
from etude.training.credit.relative import centre, standardise
from etude.training.credit.shaping import length_reward, overlong_penalty
from etude.training.methods.g2rpo import gaussian_ranks
from etude.training.methods.hicra import PHRASES, matcher, planning_tokens, semantic_entropy
from etude.training.methods.spiral import credit_group, deal
from etude.training.seams import Draw, Tokens

LETTERS = SimpleNamespace(chat=SimpleNamespace(pieces=lambda ids: [f" {'abcd'[i]}" for i in ids]))


class Table:
    """A policy of logits by prompt and position, which is its own sampler."""

    def __init__(self, prompts, length, symbols=4):
        self.logits = torch.zeros(prompts, length, symbols, requires_grad=True)
        self.tasks = [task(str(prompt)) for prompt in range(prompts)]
        self._adam = torch.optim.Adam([self.logits], 0.1)
        torch.manual_seed(0)

    async def sample(self, request):
        prompt = int(request.messages[-1].text[0])
        drawn = torch.distributions.Categorical(logits=self.logits[prompt]).sample([request.n])
        return [
            Completion("".join(map(str, i)), Finish.STOP, (prompt,), tuple(i))
            for i in drawn.tolist()
        ]

    def train(self, made, reward, batches, sampler=None, samples=16):
        async def check(task, attempt):
            score = float(reward(int(task.id), attempt))
            return Verdict(score, Outcome.RIGHT if score >= 1 else Outcome.WRONG)

        async def main():
            solver = Solver(once(Sampling(4)), sampler or self, check)
            for seed in range(batches):
                groups = await made.rollout(Draw(solver, self.tasks, samples, seed, self.tasks))
                self._learn(made.loss, [e for e in made.credit(groups) if e.sequence.ids[0] >= 0])

        asyncio.run(main())
        return self.logits.softmax(-1).detach()

    def _learn(self, loss, examples):
        if not examples:
            return
        sequences, old = [example.sequence for example in examples], None
        ids = torch.tensor([sequence.ids for sequence in sequences])
        advantages = torch.tensor([a for example in examples for a in example.advantages])
        for _ in range(2):
            new = self.logits.log_softmax(-1)[ids[:, 0]].gather(2, ids[:, 1:, None]).flatten()
            old = new.detach() if old is None else old
            total = loss(Tokens(new, old, advantages, sequences))
            (total / loss.denominator([len(s.targets) for s in sequences])).backward()
            self._adam.step()
            self._adam.zero_grad()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["grpo", "dr-grpo", "rloo", "dapo", "gspo", "cispo", "g2rpo", "hicra"]
)
def test_the_table_task_is_solved(name):
    answers = [(0, 1, 2), (3, 3, 0), (1, 0, 1), (2, 2, 3)]
    made = method(name, LETTERS, max_tokens=10)
    policy = Table(4, 3).train(
        made, lambda i, attempt: attempt.completions[0].ids == answers[i], 50
    )
    assert policy.gather(2, torch.tensor(answers)[..., None]).prod(1).mean() > 0.9


def test_overlong_penalty():
    assert [overlong_penalty(length, 100, 20) for length in (10, 80, 90, 100)] == [0, 0, -0.5, -1]


def test_dapo_gives_up_on_a_task_that_always_fails():
    calls = itertools.count()
    policy = Table(4, 3).train(method("dapo"), lambda *_: next(calls) < 0, 1)
    assert next(calls) == 10 * 4 * 16
    assert (policy == 0.25).all()


def test_dapo_filters_on_the_checkers_score_and_fills_one_batch():
    dapo = method("dapo", max_tokens=5, prompts=2)
    uneven = [(1,), (1,) * 5]
    assert dapo.credit([group([0.0, 0], uneven)]) == []
    examples = dapo.credit([group([0.0, 0.5], uneven)] * 3)  # The penalty turns the order round.
    assert [example.advantage for example in examples] == approx([0.7070, -0.7070] * 2, abs=1e-3)


def of_kind(kind, scores, replies=None):
    made = group(scores, replies)
    return replace(made, task=replace(made.task, kind=kind))


def advantages(made, groups):
    return [example.advantage for example in made.credit(groups)]


def test_gaussian_ranks():
    assert gaussian_ranks([1, 0, 0, 1e-9]) == approx([1.1503, *[-0.3834] * 3], abs=1e-4)
    groups = [group([1.0, 0, 0, 0]), group([0.3] * 4), group([1.0, 1, 0, 0])]
    expected = [1.5341, *[-0.1629] * 3, *[0] * 4, 0.6880, 0.6880, -1.2106, -1.2106]
    assert advantages(method("g2rpo"), groups) == approx(expected, abs=1e-4)


def test_g2rpo_ignores_the_scale_of_a_kind():
    def groups(factor):
        rng = random.Random(0)
        scales = [("a", 1), ("b", factor)] * 3
        return [of_kind(k, [scale * rng.random() for _ in range(4)]) for k, scale in scales]

    assert advantages(method("g2rpo"), groups(1)) == advantages(method("g2rpo"), groups(1000))


def test_length_reward():
    rewards = [length_reward(n, (10, 20, 40, 80)) for n in (5, 10, 15, 20, 40, 70, 80, 99)]
    assert rewards == [0, 0, 0.5, 1, 1, 0.25, 0, 0]
    groups = [of_kind(kind, [1.0, 1.0], [(1,), (1, 1, 1)]) for kind in "ab"]
    made = method("g2rpo", tasks=[g.task for g in groups], lengths={"a": (0, 3, 4, 9)})
    assert advantages(made, groups) == approx([-0.6745, 0.6745, 0, 0], abs=1e-4)


@pytest.mark.parametrize(("entropy", "loss"), [(0.1, 0.1), (0.4, None), (0.9, 0.3)])
def test_entropy_beyond_its_band(entropy, loss):
    reply = Completion("x", Finish.STOP, (1,), (2, 3), (-entropy,) * 2)
    made = replace(group([1.0]), attempts=(Attempt("x", (reply,)),))
    terms = [e for e in method("g2rpo", entropy=(0.2, 0.6)).credit([made]) if e.loss]
    assert len(terms) == (loss is not None)
    for term in terms:
        values = torch.full([2], entropy, requires_grad=True)
        tokens = Tokens(
            values, values, torch.tensor(term.advantages), [term.sequence], entropy=values
        )
        assert (term.loss(tokens) / term.loss.denominator([99])).item() == approx(loss)


def test_planning_tokens_get_more_credit_and_less_blame():
    made = method("hicra", LETTERS, phrases=["b c"])
    good, bad = made.credit([group([1.0, 0], [(0, 1, 2, 1), (1, 2, 3)])])
    assert (good.advantage, bad.advantage) == (
        approx((0.5, 0.6, 0.6, 0.5)),
        approx((-0.4, -0.4, -0.5)),
    )
    plain = method("hicra", LETTERS, phrases=["b c"], alpha=0).credit(
        [group([1.0, 0], [(1, 2)] * 2)]
    )
    assert [example.advantage for example in plain] == [(0.5, 0.5), (-0.5, -0.5)]


def test_phrases_are_whole_words_in_any_case():
    pieces = ["Await", " it", ".", " LET", "’s", " try", " 5", " fir", "st"]
    assert planning_tokens(pieces, matcher(PHRASES)) == {3, 4, 5, 7, 8}


def test_semantic_entropy_is_missing_without_a_phrase():
    def measured(text):
        attempt = Attempt(text, (Completion(text, Finish.STOP),))
        return method("hicra").after_step([replace(group([1.0]), attempts=(attempt,))])

    assert semantic_entropy([2, 1, 1]) == approx(1.0397, abs=1e-4)
    assert measured("First, wait. Therefore first.")["semantic_entropy"] == approx(1.0397, abs=1e-4)
    assert measured("42") == {"planning_phrases": 0}


def test_with_random_rewards_a_planning_symbol_spreads():
    rng, made = random.Random(0), method("hicra", LETTERS, phrases=["a"], alpha=0.5)
    assert Table(4, 3).train(made, lambda *_: rng.random() < 0.5, 30)[..., 0].mean() > 0.5


def test_spiral_credits_traces_by_their_sets():
    traces = [Completion("t", Finish.STOP, (1,), (i,)) for i in range(4)]
    sets = {(0, 1): (1, 1), (0, 2): (1, 0), (1, 3): (0, 1), (2, 3): (0, 0)}
    pairs = [
        (Attempt("f", (*(traces[i] for i in held), Completion("f", Finish.STOP, (2,), (9,)))), Verdict(r, Outcome.WRONG))
        for held, rewards in sets.items()
        for r in rewards
    ]  # fmt: skip
    examples = credit_group(Group(task(), *zip(*pairs, strict=True)))
    assert [e.sequence.ids for e in examples[:4]] == [(1, i) for i in range(4)]
    expected = [0.25, 0.25, -0.25, -0.25, 0, 0, 0.5, -0.5, -0.5, 0.5, 0, 0]
    assert [example.advantage for example in examples] == expected


@pytest.mark.parametrize(("traces", "sets", "size"), [(8, 4, 4), (5, 5, 3), (7, 3, 4), (3, 8, 2)])
def test_traces_are_dealt_evenly(traces, sets, size):
    for seed in range(20):
        hands = deal(traces, sets, size, random.Random(seed))
        uses = Counter(trace for hand in hands for trace in hand)
        assert [len(set(hand)) for hand in hands] == [size] * sets
        assert max(uses.values()) - min(uses[trace] for trace in range(traces)) <= 1


def test_spiral_keeps_the_two_traces_that_a_fusion_needs():
    table = Table(1, 1)

    async def sample(request):
        if "Attempt" in request.messages[-1].text:
            shown = " ".join(re.findall(r"Attempt \d:\n(\d)", request.messages[-1].text))
            return [Completion(shown, Finish.STOP, (-1,), (0,)) for _ in range(request.n)]
        return await table.sample(request)

    def has_both(_, attempt):
        return {"1", "3"} <= set(attempt.reply.split())

    made = method("spiral", samples=16, paths=3, sets=16, fusions=1)
    policy = table.train(made, has_both, 80, SimpleNamespace(sample=sample))[0, 0]
    assert policy[1] + policy[3] > 0.9 and min(policy[1], policy[3]) > 0.2


@pytest.mark.parametrize(
    ("reply", "finish", "outcome", "scores"),
    [
        ("7", Finish.STOP, Outcome.RIGHT, (1, 1, 1)),
        ("I don’t know.", Finish.STOP, Outcome.ABSTAINED, (0, 0, 0)),
        (
            "<think>7?</think> Hard.\nAnswer: I do not know",
            Finish.STOP,
            Outcome.ABSTAINED,
            (0, 0, 0),
        ),
        ("8", Finish.STOP, Outcome.WRONG, (-1, -3, -9)),
        ("I don't know, maybe 8", Finish.STOP, Outcome.WRONG, (-1, -3, -9)),
        ("", Finish.STOP, Outcome.NO_ANSWER, (-1, -3, -9)),
        ("I don't know", Finish.LENGTH, Outcome.TRUNCATED, (-1, -3, -9)),
    ],
)
def test_the_abstention_reward(reply, finish, outcome, scores):
    attempt = Attempt(reply, (Completion(reply, finish),))
    for confidence, score in zip((0.5, 0.75, 0.9), scores, strict=True):
        checker = build_checker([Spec("number")], Conditions(confidence=confidence))
        verdict = asyncio.run(checker(task("Q", "7"), attempt))
        assert (verdict.outcome, verdict.score) == (outcome, approx(score))


def test_a_stated_threshold_replaces_an_earlier_one():
    system = stating(stating("Be brief.", 0.5), 0.75)
    assert system.count("sure") == 1 and "75% sure" in system and "loses 3," in system
    assert stating(system, None) == "Be brief."


def test_answering_pays_only_above_the_threshold_unless_the_rewards_are_rescaled():
    def push(normalise, accuracy):
        """The expected advantage of answering, over all groups of 8 from a policy that half answers."""
        total = 0
        for right, wrong in itertools.product(range(9), repeat=2):
            if (silent := 8 - right - wrong) >= 0:
                ways = math.comb(8, right) * math.comb(8 - right, wrong)
                leads = normalise([1] * right + [-3] * wrong + [0] * silent)
                total += (
                    ways * accuracy**right * (1 - accuracy) ** wrong * sum(leads[: right + wrong])
                )
        return total

    assert centre([0, 0, -3, -3]) == [1.5, 1.5, -1.5, -1.5]
    assert push(centre, 0.745) < 0 < push(centre, 0.755)
    assert push(standardise, 0.63) < 0 < push(standardise, 0.65)
