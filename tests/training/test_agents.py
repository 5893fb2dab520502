import asyncio
import math
import random
from dataclasses import replace

import pytest
import tiny
import torch
from helpers import evaluate, load, method, task
from scripted import Corridor, Script, call, play

from etude.config.common import EnvSettings
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.env import Ending, Episode
from etude.core.messages import Message, ToolCall
from etude.core.progress import Progress
from etude.core.sampling import Completion, Finish, Sampling, TokenSequence, Usage, joined
from etude.engine.forward.tree import count_nodes
from etude.engine.sampler import LocalSampler
from etude.evaluation.solver import Solver
from etude.policy.environments import open_env_factory
from etude.strategies.context import StrategyContext
from etude.strategies.rewinding import REVIEW
from etude.strategies.table import make_strategy
from etude.training.batch import TrainBatch
from etude.training.losses.clipped import Clipped
from etude.training.methods.air import rewards
from etude.training.methods.proceed import Refined, credit_attempt
from etude.training.methods.roc import chosen, penalty
from etude.training.methods.sfr import balanced
from etude.training.optimiser import Optimiser
from etude.training.rl_stage import measure
from etude.training.seams import Draw


def attempt(turns=1, text="", calls=0, failed=0, ending=Ending.DONE, refined=(), mark=0):
    made = tuple(Completion(text * (i == 0), Finish.STOP, (mark, i), (5,)) for i in range(turns))
    messages = (Message.of("tool", ""),) * calls
    return Attempt(text, made, Episode("", messages, ending, failed, refined=refined))


def verdict(score):
    return Verdict(score, Outcome.RIGHT if score >= 1 else Outcome.WRONG)


def group(attempts, scores):
    return Group(task(), tuple(attempts), tuple(map(verdict, scores)))


def test_observations_are_masked():
    first = TokenSequence.of_reply((1,), (2, 3, 4))
    (whole,) = joined([first, TokenSequence.of_reply((*first.ids, 5, 6), (7, 8, 9, 10))])
    assert "".join(str(int(i in whole.targets)) for i in range(1, 10)) == "111001111"
    assert len(joined([first, first])) == 2


FORGETFUL = tiny.TEMPLATE.replace(
    "m.content", "m.content[:2] if m.role == 'assistant' else m.content"
)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "lfm2", "falcon_h1"])
@pytest.mark.parametrize("history", ["kept", "rewritten", "compacted"])
def test_multi_turn_gradients_equal_those_of_each_turn_alone(family, history):
    template = FORGETFUL if history == "rewritten" else tiny.TEMPLATE
    local = load(tiny.save("m", family, template, max_position_embeddings=4096), batch_tokens=700)
    optimiser, sampler = Optimiser(local, max_grad_norm=0, weight_decay=0), LocalSampler(local)

    def note(text: str) -> str:
        return text

    class Short:
        """A random model neither stops nor calls, so both are added to what it sampled."""

        def __init__(self, seed):
            self.seed = seed

        async def sample(self, request):
            short = replace(request.sampling, max_tokens=5, min_tokens=5)
            (made,) = await sampler.sample(
                replace(request, sampling=short, seed=request.seed + self.seed)
            )
            calls = call("note", text="seen").calls if request.tools else ()
            return [replace(made, finish=Finish.STOP, ids=(*made.ids, tiny.END), calls=calls)]

    env_factory = (
        {"strategy": "sfr", "tools": note} if history == "compacted" else {"environment": Corridor}
    )
    attempts = [play(Short(seed), max_turns=2 + seed, **env_factory) for seed in range(3)]
    assert [len(a.sequences) for a in attempts] == ([1, 1, 1] if history == "kept" else [2, 3, 4])
    examples = method("dr-grpo").credit([group(attempts, [1, 0, 0.2])])
    turns = [made.sequence.ids for a in attempts for made in a.completions]
    assert count_nodes(e.sequence.ids for e in examples) < sum(map(len, turns)) / 2
    asyncio.run(TrainBatch(local, examples, Clipped(), 1).backward())

    stock, total = tiny.model(family, max_position_embeddings=4096), 0
    for each, advantage in zip(attempts, [0.6, -0.4, -0.2], strict=True):
        for made in each.completions:
            ids = torch.tensor(made.prompt_ids + made.ids)
            logprobs = stock(ids[None]).logits[0, -7:-1].log_softmax(-1)
            total = total - advantage * logprobs.gather(1, ids[-6:, None]).sum()
    (total / (9 * 6)).backward()
    expected = {name: weight.grad for name, weight in stock.named_parameters()}
    found = {name: weight.grad for name, weight in optimiser.weights.items()}
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_rocs_penalty():
    assert penalty(attempt(5, "<answer>1</answer>" * 2, 4, 1)) == pytest.approx(0.45)
    assert penalty(attempt(1, "<answer>1</answer>")) == 0.5
    assert penalty(attempt(1, "<answer>1", 1)) == penalty(attempt(1, "1", 1)) == 1


def test_roc_keeps_the_cleanest_successes_and_any_failures():
    right, penalties = [True] * 6 + [False] * 2, [0.5, 0, 0.25, 1, 0, 0.75, 0, 0]
    assert chosen(right, penalties, 4, random.Random(0)) == [1, 4, 6, 7]
    kept = [chosen([True] + [False] * 7, range(8), 4, random.Random(seed)) for seed in range(40)]
    assert all(len(places) == 4 and 0 in places for places in kept)
    assert {place for places in kept for place in places} == set(range(8))


def test_only_with_roc_is_a_faulty_success_not_rewarded():
    attempts = [attempt(calls=1, failed=i % 2, mark=i) for i in range(8)]
    step = [group(attempts, [1, 1, 1, 1, 1, 1, 0, 0])]

    def rewarded(name):
        return {e.sequence.ids[0] % 2 for e in method(name).credit(step) if e.advantage > 0}

    assert (rewarded("grpo-roc"), rewarded("grpo-token")) == ({0}, {0, 1})


def test_sfr_divides_by_turns_after_dropping_unsound_episodes():
    unread = Completion("", Finish.STOP, (0,), (1,), calls=(ToolCall("", "{"),))
    unsound = [attempt(ending=Ending.TURNS), replace(attempt(), completions=(unread,))]
    examples = method("sfr").credit([group([attempt(2), attempt(10), *unsound], [1, 0, 0, 1])])
    advantages = [example.advantage for example in examples]
    assert advantages == pytest.approx([0.3535] * 2 + [-0.0707] * 10, abs=1e-4)
    assert sum(advantages) == pytest.approx(0)


def test_sfr_balances_successes_and_failures():
    for side in (True, False):
        kept = balanced([side] + [not side] * 9, random.Random(0))
        assert len(kept) == 5 and 0 in kept
    assert balanced([False] * 6, random.Random(0)) == list(range(6))


def test_airs_reward():
    assert rewards([True, True, True, False], [100, 200, 300, 50], 0.2) == pytest.approx(
        [1, 0.9, 0.8, 0]
    )
    assert rewards([True, True], [7, 7], 0.2) == [1, 1] and rewards([False], [7], 0.2) == [0]


def test_air_favours_a_tool_only_where_it_is_needed():
    calling = replace(call("python"), prompt_ids=(0,), ids=(5,))
    pair = [Attempt("", (calling,)), attempt()]
    for scores, advantages in (([1, 0], [0.5, -0.5]), ([1, 1], [-0.1, 0.1])):
        examples = method("air").credit([group(pair, scores)])
        assert [example.advantage for example in examples] == pytest.approx(advantages)


def test_refined_tokens_are_weighted_by_their_doubt():
    logprobs = [math.log(p) for p in (0.5, 0.9, 0.1, 0.01)]
    _, gradient = evaluate(Refined(), logprobs, logprobs, [4.0] * 4, [4])
    assert gradient == pytest.approx([-0.25, -0.09, -0.09, -0.0099], abs=1e-4)


def test_refined_turns_are_masked_in_a_failed_episode():
    helped = attempt(3, refined=(1,))
    for score, losses in ((1, [None, None, Refined()]), (0, [None, None])):
        examples = credit_attempt(helped, verdict(score), 1.0)
        assert [example.loss for example in examples] == losses
        assert [example.sequence.ids[1] for example in examples] == [0, 2, 1][: len(losses)]


def test_help_from_a_critic_is_a_cost_and_no_accuracy():
    helped = replace(attempt(), asides=(Completion("", Finish.STOP, usage=Usage(0, 30)),))
    helped = replace(helped, episode=replace(helped.episode, has_critic=True))
    measured = measure([group([attempt(), helped], [0, 1])], [], 0)
    assert (measured["accuracy"], measured["sampled_tokens"]) == (0, 30)


@pytest.mark.parametrize("name", ["grpo", "dr-grpo", "rloo", "gspo", "dapo"])
def test_an_episode_weighs_the_same_whether_or_not_its_turns_join(name, model, monkeypatch):
    first = Completion("", Finish.STOP, (1, 9), (20, 21, 2))
    episode = Attempt("", (first, Completion("", Finish.STOP, (1, 9, 20, 21, 2, 30), (22, 2))))
    step = [group([episode, Attempt("", (replace(first, ids=(7, 2)),))], [1, 0])]

    def gradient():
        local = load(model)
        optimiser, made = Optimiser(local, max_grad_norm=0, weight_decay=0), method(name)
        examples = made.credit(step)
        assert examples[0].advantage > 0
        asyncio.run(TrainBatch(local, examples, made.loss, 1).backward())
        return {key: weight.grad for key, weight in optimiser.weights.items()}

    whole = gradient()
    monkeypatch.setattr("etude.core.attempt.joined", list)
    torch.testing.assert_close(gradient(), whole, atol=1e-5, rtol=1e-3)


def test_proceed_samples_half_of_a_group_with_a_critic_that_rescues_it():
    def policy(request):
        text = request.messages[-1].text
        if REVIEW in text:
            return f"Score: {0 if request.messages[-2].text == 'jump' else 9}"
        return "forward" if "A critic said" in text else "jump"

    async def check(task, attempt):
        reward = attempt.episode.reward
        return Verdict(reward, Outcome.RIGHT if reward == 1 else Outcome.WRONG)

    async def main():
        async with open_env_factory(EnvSettings(environment=Corridor), Progress()) as factory:
            context = StrategyContext(Sampling(4), factory)
            solver = Solver(make_strategy("act", context), Script(policy), check)
            return await method("proceed", env_factory=factory).rollout(
                Draw(solver, [task()], 4, 0, [task()])
            )

    (found,) = asyncio.run(main())
    assert [(a.is_helped, v.correct) for a, v in found.judged] == [(False, False)] * 2 + [
        (True, True)
    ] * 2
