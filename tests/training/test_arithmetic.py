"""Credit, losses and schedules against worked values."""

import math

import pytest
import torch
from helpers import evaluate, group, method, tokens_of
from pytest import approx

from etude.core.sampling import TokenSequence
from etude.training.credit.reference import with_references
from etude.training.credit.relative import standardise
from etude.training.losses.clipped import Clipped, k3
from etude.training.losses.preference import Dpo, Simpo
from etude.training.losses.supervised import CrossEntropy
from etude.training.schedule import learning_rate, task_indices

credit = method("grpo-token").credit
BATCH = [math.log(r) - 1 for r in (1.25, 1, 0.7, 1, 1.5)], [-1.0] * 5, [1.0, 1, -1, -1, -1], [2, 3]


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
    ("name", "advantages"),
    [("grpo", (1.4997, -0.4999)), ("dr-grpo", (0.75, -0.25)), ("rloo", (1, -0.3333))],
)
def test_each_methods_advantage(name, advantages):
    found = [example.advantage for example in method(name).credit([group([1.0, 0, 0, 0])])]
    assert found == approx([advantages[0], *[advantages[1]] * 3], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "loss", "gradient", "clipped"),
    [
        ("grpo-token", {}, 0.22, [0, -0.2, 0, 0.2, 0.3], 0.4),
        ("grpo", {}, 0, [0, -0.25, 0, 0.1667, 0.25], 0.4),
        ("dr-grpo", {}, 0.1375, [0, -0.125, 0, 0.125, 0.1875], 0.4),
        ("rloo", {}, -0.075, [0, 0, 0.525, 0.525, 0.525], 0.4),
        ("dapo", {}, 0.21, [-0.25, -0.2, 0, 0.2, 0.3], 0.2),
        ("gspo", {}, 0.0080, [0, 0, 0.1694, 0.1694, 0.1694], 0.4),
        ("cispo", {}, -0.1741, [-0.25, -0.2, 0.14, 0.2, 0.3], 0),
        ("cispo", {"cap": 1.2}, -0.1462, [-0.24, -0.2, 0.14, 0.2, 0.24], 0.4),
    ],
)
def test_each_methods_loss(name, options, loss, gradient, clipped):
    made = method(name, **options).loss
    assert evaluate(made, *BATCH) == (approx(loss, abs=1e-4), approx(gradient, abs=1e-4))
    measured = made.measure(tokens_of(torch.tensor(BATCH[0]), *BATCH[1:]))["clipped_share"]
    assert measured.float().mean() == approx(clipped)


def test_dpo_and_simpo():
    pair = [-2.0] * 5 + [-3.0] * 4, [0.0] * 9, [1.0] * 9, [5, 4]
    sequences = tokens_of(None, *pair[1:]).sequences
    assert evaluate(Dpo(dict.fromkeys(sequences, -11)), *pair)[0] == approx(0.5981, abs=1e-4)
    assert evaluate(Simpo(), *pair)[0] == approx(0.3133, abs=1e-4)


def test_k3():
    assert k3(torch.tensor(0.5).log(), torch.tensor(0.25).log()).item() == approx(0.1931, abs=1e-4)


def test_the_penalty_has_the_gradient_of_the_true_kl():
    logits = torch.tensor([0.5, 0.3, 0.2]).log().requires_grad_()
    start = torch.tensor([0.25, 0.25, 0.5]).log()
    logprobs = logits.log_softmax(0)
    expected = sum(
        p.detach().exp() * Clipped(kl=1)(tokens_of(p, p.detach(), [0.0], [1], start_logprobs=q))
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
    made = with_references(method("grpo-token"), lambda task: [sequence], 1, tasks=1)
    added = [(e.sequence, e.advantage) for e in made.credit([group(scores)] * 2) if e.loss]
    assert added == ([(sequence, 1.5)] if taught else [])


@pytest.mark.parametrize("name", ["grpo-token", "grpo", "dr-grpo", "gspo", "cispo"])
def test_a_reference_pulls_as_one_right_attempt_would_however_far_it_has_moved(name):
    plain = method(name, max_tokens=50, kl=0.3)
    made = with_references(plain, lambda task: [TokenSequence.of_reply((1,), (3, 2))], 1, tasks=1)
    taught, lone = made.credit([group([0.0] * 4)])[-1], plain.credit([group([1.0, 0, 0, 0])])[0]
    now = [-1.0, -2.0]
    expected = evaluate(plain.loss, now, now, lone.advantages, [2])[1]
    assert evaluate(taught.loss, now, [-9.0] * 2, taught.advantages, [2])[1] == approx(
        expected, abs=1e-3
    )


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
