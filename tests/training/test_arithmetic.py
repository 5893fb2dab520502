"""Credit, losses and schedules against worked values."""

import math

import pytest
import torch
from helpers import group
from pytest import approx

from etude.core.sampling import TokenSequence
from etude.training.credit.reference import with_references
from etude.training.credit.relative import standardise
from etude.training.losses.clipped import ClippedTokenMean, k3
from etude.training.losses.supervised import CrossEntropy
from etude.training.methods import grpo_token
from etude.training.schedule import learning_rate, task_indices
from etude.training.seams import Tokens

credit = grpo_token().credit


def evaluate(loss, logprobs, old, advantages, lengths):
    logprobs = torch.tensor(logprobs, requires_grad=True)
    tokens = Tokens(logprobs, torch.tensor(old), torch.tensor(advantages), lengths)
    value = loss(tokens) / loss.denominator(lengths)
    value.backward()
    return value.item(), logprobs.grad.tolist()


def test_advantage():
    assert standardise([1, 0, 0, 0]) == approx([1.4997, -0.4999, -0.4999, -0.4999], abs=1e-4)


@pytest.mark.parametrize("scores", [[0.1] * 7, [1.0], [1.0, None, 1.0], [None, None]])
def test_a_group_without_signal_has_no_advantage(scores):
    judged = sum(score is not None for score in scores)
    assert [example.advantage for example in credit([group(scores)])] == [0] * judged


def test_a_failed_checker_stays_out_of_the_baseline():
    examples = credit([group([1.0, None, 0.0])])
    assert [example.advantage for example in examples] == approx([0.7070, -0.7070], abs=1e-4)
    assert [example.sequence.ids for example in examples] == [(1, 2, 5, 2), (1, 2, 7, 2)]


def test_the_end_token_is_trained_and_the_prompt_is_not():
    (example,) = credit([group([1.0], replies=[(9, 8, 2)], prompt=(1, 2, 2))])
    assert list(example.sequence.targets) == [3, 4, 5]


@pytest.mark.parametrize(
    ("clip_high", "loss", "gradient"),
    [(0.28, 0.21, [-0.25, -0.2, 0, 0.2, 0.3]), (None, 0.22, [0, -0.2, 0, 0.2, 0.3])],
)
def test_clipped_token_mean(clip_high, loss, gradient):
    logprobs = [math.log(ratio) - 1 for ratio in (1.25, 1, 0.7, 1, 1.5)]
    method = grpo_token(clip_high=clip_high)
    value, actual = evaluate(method.loss, logprobs, [-1.0] * 5, [1.0, 1, -1, -1, -1], [2, 3])
    assert (value, actual) == (approx(loss, abs=1e-4), approx(gradient, abs=1e-4))


def test_k3():
    assert k3(torch.tensor(0.5).log(), torch.tensor(0.25).log()).item() == approx(0.1931, abs=1e-4)


def test_the_penalty_has_the_gradient_of_the_true_kl():
    logits = torch.tensor([0.5, 0.3, 0.2]).log().requires_grad_()
    start = torch.tensor([0.25, 0.25, 0.5]).log()
    logprobs = logits.log_softmax(0)
    expected = sum(
        p.detach().exp() * ClippedTokenMean(kl=1)(Tokens(p, p.detach(), torch.zeros(1), [1], q))
        for p, q in zip(logprobs.split(1), start.split(1), strict=True)
    )
    expected.backward()
    assert expected.item() == approx(0.2180, abs=1e-4)
    assert logits.grad.tolist() == approx([0.2376, -0.0107, -0.2269], abs=1e-4)


def test_cross_entropy_is_a_mean_over_tokens():
    logprobs = [math.log(p) for p in (0.5, 0.25, 0.8)]
    value, _ = evaluate(CrossEntropy(), logprobs, logprobs, [1.0] * 3, [2, 1])
    assert value == approx(0.7675, abs=1e-4)


@pytest.mark.parametrize(
    ("scores", "taught"),
    [([0.0] * 4, True), ([0.5, 0, None, 0], True), ([1.0, 0, 0, 0], False), ([None] * 4, False)],
)
def test_only_a_group_with_no_right_attempt_learns_from_its_reference(scores, taught):
    sequence = TokenSequence.of_reply((1, 2), (30, 2))
    examples = with_references(credit, lambda task: sequence)([group(scores)])
    added = [(e.sequence, e.advantage, e.loss) for e in examples if e.loss]
    assert added == ([(sequence, 1.5, CrossEntropy())] if taught else [])


@pytest.mark.parametrize(
    ("decay", "rates"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.8536, 0.5, 0.1464]),
    ],
)
def test_learning_rate(decay, rates):
    actual = [learning_rate(step, peak=1, steps=6, warmup=2, decay=decay) for step in range(1, 7)]
    assert actual == approx(rates, abs=1e-4)


def test_every_epoch_has_each_task_once_in_a_new_order():
    order = [i for step in range(1, 8) for i in task_indices(step, per_step=3, tasks=7, seed=0)]
    epochs = [order[start : start + 7] for start in (0, 7, 14)]
    assert all(sorted(epoch) == list(range(7)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3
