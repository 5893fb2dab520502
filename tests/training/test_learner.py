import asyncio
import random
from dataclasses import replace

import pytest
import tiny
import torch
from helpers import load, method

from etude.core.errors import EtudeError
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling, TokenSequence
from etude.engine.sampler import LocalSampler
from etude.engine.weights.loading import Lora
from etude.training.batch import TrainBatch
from etude.training.losses.clipped import Clipped
from etude.training.losses.preference import Dpo, Simpo
from etude.training.losses.supervised import CrossEntropy
from etude.training.methods.g2rpo import BeyondBound
from etude.training.optimiser import Optimiser
from etude.training.seams import Example


def examples():
    """Replies of unequal length to two prompts, a reference, and one reply with no advantage."""
    draw = random.Random(0)

    def sequence(prompt, length):
        return TokenSequence.of_reply(prompt, draw.choices(range(70), k=length))

    first, second = (1, 9, 8, 7, 6), (1, 9, 8, 30, 31, 32)
    shapes = [(first, 2, 1.3), (first, 9, -0.4), (first, 5, 0.0), (second, 12, -1), (second, 1, 1)]
    found = [Example(sequence(prompt, length), advantage) for prompt, length, advantage in shapes]
    return [*found, Example(sequence(second, 4), 2.0, CrossEntropy())]


def setup(folder, dtype="float32", max_grad_norm=0, **options):
    local = load(folder, dtype=dtype, **options)
    return local, Optimiser(local, max_grad_norm=max_grad_norm, weight_decay=0)


def gradients(optimiser):
    return {name: weight.grad.clone() for name, weight in optimiser.weights.items()}


@pytest.mark.parametrize("family", ["llama", "granitemoe", "lfm2", "falcon_h1"])
@pytest.mark.parametrize("budget", [1, 12, 30, 1000])
def test_the_gradient_is_the_naive_one_at_any_budget(family, budget):
    local, optimiser = setup(tiny.save("m", family), batch_tokens=budget)
    asyncio.run(TrainBatch(local, examples(), Clipped(), 0.8).backward())

    stock, total = tiny.model(family), 0
    for example in examples():
        ids, targets = torch.tensor(example.sequence.ids), torch.tensor(example.sequence.targets)
        logprobs = (stock(ids[None]).logits[0] / 0.8).log_softmax(-1)
        total = total - example.advantage * logprobs[targets - 1, ids[targets]].sum()
    (total / 29).backward()  # All 29 sampled tokens count, those with no advantage too.
    expected = {name: weight.grad for name, weight in stock.named_parameters()}
    torch.testing.assert_close(gradients(optimiser), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, Lora(4, 8, (), 0)])
def test_a_second_update_with_kl_and_clipping_does_not_depend_on_the_budget(model, lora):
    def second_gradient(budget, loss):
        local, optimiser = setup(model, batch_tokens=budget, lora=lora)
        batch = TrainBatch(local, examples(), loss, 1.0)
        asyncio.run(batch.backward())
        with torch.no_grad():  # Plain SGD, since Adam magnifies rounding.
            for weight in optimiser.weights.values():
                weight -= 0.1 * weight.grad
        optimiser.discard_gradients()
        asyncio.run(batch.backward())
        return torch.cat([gradient.flatten() for gradient in gradients(optimiser).values()])

    loss = Clipped(0.05, 0.05, kl=0.5)
    whole = second_gradient(1000, loss)
    for budget in (1, 20):
        torch.testing.assert_close(second_gradient(budget, loss), whole, atol=1e-5, rtol=1e-4)
    for other in (replace(loss, kl=0), replace(loss, clip=1, clip_high=100)):
        assert (second_gradient(1000, other) - whole).abs().max() > 1e-3


def test_examples_without_advantage_cost_nothing(model):
    flat = [replace(example, advantage=0) for example in examples()]
    assert TrainBatch(setup(model)[0], flat, Clipped(), 1).is_empty


def test_small_updates_move_a_bfloat16_model_as_far_as_a_float32_one(model):
    def distance(dtype):
        local, optimiser = setup(model, dtype)
        start = {name: weight.detach().clone() for name, weight in optimiser.weights.items()}
        for _ in range(50):
            asyncio.run(TrainBatch(local, examples(), Clipped(), 1).backward())
            optimiser.step(1e-6)
        for name, copy in local.trainable().items():
            assert copy.equal(optimiser.weights[name].to(copy.dtype))
        return sum((w.detach() - start[n]).abs().sum() for n, w in optimiser.weights.items())

    assert distance("bfloat16") / distance("float32") == pytest.approx(1, abs=0.05)


def test_gradients_are_clipped_by_their_norm(model):
    local, optimiser = setup(model, max_grad_norm=0.01)
    asyncio.run(TrainBatch(local, examples(), Clipped(), 1).backward())
    assert optimiser.step(1e-3) > 0.1
    moments = [tensor for name, tensor in optimiser.state().items() if name.startswith("exp_avg/")]
    assert torch.nn.utils.get_total_norm(moments) == pytest.approx(0.1 * 0.01, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_update_reaches_the_sampler(model, dtype):
    local, optimiser = setup(model, dtype, lora=Lora(4, 8, (), 0))
    request = Request((Message.of("user", "Hi"),), Sampling(10, min_tokens=0), n=4)

    async def main():
        sampler = LocalSampler(local)
        before = await sampler.sample(request)
        await TrainBatch(local, examples(), Clipped(), 1).backward()
        optimiser.step(0.1)
        return before, await sampler.sample(request)

    def mismatch(replies):
        sequences = [TokenSequence.of_reply(reply.prompt_ids, reply.ids) for reply in replies]
        drawn = torch.tensor([logprob for reply in replies for logprob in reply.logprobs])
        return (local.runner(sequences, 1).logprobs - drawn).abs().max()

    before, after = asyncio.run(main())
    assert mismatch(before) > 0.5
    assert mismatch(after) < (1e-4 if dtype == "float32" else 0.15)
    assert (before[0].version, after[0].version) == (0, 1)


def test_a_loss_that_is_not_finite_is_never_applied(model):
    local, _ = setup(model)
    broken = [replace(example, advantage=float("inf")) for example in examples()]
    with pytest.raises(EtudeError, match="loss is not finite"):
        asyncio.run(TrainBatch(local, broken, Clipped(), 1).backward())


def pairs():
    """Two prompts' pairs, whose replies sort far from each other."""
    replies = [
        (9, (60, 2)),
        (9, (10, 11, 12, 2)),
        (9, (11, 2)),
        (9, (61, 62, 2)),
        (8, (5,)),
        (8, (6, 2)),
    ]
    return [Example(TokenSequence.of_reply((1, 7, last), ids), 1.0) for last, ids in replies]


def with_entropy():
    return [*examples(), *(Example(e.sequence, -1.0, BeyondBound(5, 20)) for e in examples()[:2])]


@pytest.mark.parametrize("family", ["llama", "lfm2", "falcon_h1"])
@pytest.mark.parametrize(
    ("loss", "made"),
    [
        *((method(name).loss, examples) for name in ("grpo", "dr-grpo", "rloo", "gspo", "cispo")),
        (method("g2rpo").loss, with_entropy),
        (Simpo(), pairs),
        (Dpo({example.sequence: -i for i, example in enumerate(pairs())}), pairs),
    ],
)
def test_no_loss_depends_on_the_micro_batches(family, loss, made):
    def gradient(budget):
        local, optimiser = setup(tiny.save("m", family), batch_tokens=budget)
        asyncio.run(TrainBatch(local, made(), loss, 1.0).backward())
        return gradients(optimiser)

    whole = gradient(1000)
    for budget in (1, 14):
        torch.testing.assert_close(gradient(budget), whole, atol=1e-5, rtol=1e-4)
