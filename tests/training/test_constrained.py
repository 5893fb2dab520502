"""Every method learns from constrained replies under the masks that they were drawn with."""

import asyncio

import pytest
from helpers import load, task
from subwords import LABELS, request, sample

from etude.core.attempt import Outcome, Verdict
from etude.core.constraint import Constraint, ConstraintFailed
from etude.core.sampling import Sampling, TokenSequence, joined
from etude.engine.sampler import LocalSampler
from etude.engine.weights.loading import Lora
from etude.evaluation.solver import Solver
from etude.strategies.context import StrategyContext
from etude.strategies.table import make_strategy
from etude.training.batch import TrainBatch
from etude.training.cera.team import Team, TeamSampler
from etude.training.methods.table import METHODS
from etude.training.optimiser import Optimiser
from etude.training.seams import Draw, Setup

OPTIONS = {
    "g2rpo": {"entropy": (5.0, 6.0)},
    "ppo": {"critic_warmup": 0},
    "sp3o": {"critic_warmup": 0},
    "spiral": {"sets": 2, "paths": 2},
    "grpo": {"kl": 0.1},
}
NEED_TOOLS = ("proceed", "sfr")


async def check(task, attempt):
    assert f'"{attempt.reply}"' in LABELS.grammar
    return Verdict(1.0, Outcome.RIGHT) if attempt.reply == "red" else Verdict(0.0, Outcome.WRONG)


def draw_and_method(local, name):
    tasks, sampling = [task("Hue?"), task("Sky?")], Sampling(12, temperature=2.0)
    context = StrategyContext(sampling, constraint_for=lambda problem: LABELS)
    setup = Setup(local, tasks, sampling, 9, 2, 6, 0, context)
    solver = Solver(make_strategy("once", context), LocalSampler(local), check)
    return Draw(solver, tasks, 6, 0, tasks), METHODS[name](setup, **OPTIONS.get(name, {}))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {*NEED_TOOLS, "expert-iteration"}))
def test_a_methods_examples_keep_the_samplers_probabilities(model, name):
    """expert-iteration has no policy gradient. It teaches whole replies, without the masks."""
    Optimiser(local := load(model), max_grad_norm=0, weight_decay=0)
    draw, method = draw_and_method(local, name)
    groups = asyncio.run(method.rollout(draw))
    drawn = {made.sequence: made.logprobs for group in groups for made in group.completions}
    examples = method.credit(groups)
    learned = local.runner([example.sequence for example in examples], 2.0).logprobs
    expected = [logprob for example in examples for logprob in drawn[example.sequence]]
    assert learned.tolist() == pytest.approx(expected, abs=1e-4) and 0 in expected
    asyncio.run(TrainBatch(local, examples, method.loss, 2.0).backward())
    assert 0 < sum(weight.grad.norm() for weight in local.trainable().values()) < 1e3


@pytest.mark.slow
def test_the_critics_review_continues_replies_under_their_constraint(model):
    draw, method = draw_and_method(load(model), "ppo")
    assert len(asyncio.run(method.review(draw))["critic"]["points"]) == 20


def test_a_team_fails_only_the_request_whose_constraint_fails(model):
    local = load(model, lora=Lora(2, 4, (), 0))
    sampler = TeamSampler(Team(local, 2, 0), LocalSampler(local), None)

    async def main():
        asked = request(Constraint("start: missing")), request(LABELS)
        return await asyncio.gather(*map(sampler.sample, asked), return_exceptions=True)

    error, (made,) = asyncio.run(main())
    assert isinstance(error, ConstraintFailed) and made.sequence.constraint == LABELS


def test_a_constrained_turn_is_not_joined_to_others(model):
    held = sample(load(model), LABELS)[0].sequence
    before = TokenSequence.of_reply(held.ids[:1], held.ids[1:3])
    after = TokenSequence.of_reply((*held.ids, 5), (6, 7))
    assert joined([before, held, after]) == [before, held, after]
