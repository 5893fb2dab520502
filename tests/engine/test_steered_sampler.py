"""Steered replies are those of the stock model with a forward hook, and leave no trace."""

import asyncio

import numpy as np
import pytest
import tiny
import torch
from helpers import load
from transformers import AutoModelForCausalLM

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling, TokenSequence
from etude.core.steer import Steer
from etude.engine.sampler import LocalSampler
from etude.engine.steering import SteeredSampler


def steer(seed, layer=1):
    return Steer(layer, np.random.default_rng(seed).normal(size=32))


def asking(*turns, tokens=10, **more):
    roles = ["user", "assistant", "user"]
    messages = tuple(map(Message.of, roles, turns))
    return Request(messages, Sampling(tokens, min_tokens=0, temperature=1.0), **more)


def stock_logprobs(folder, made, along=None):
    """With the vector added from the prompt's last token on."""
    stock = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()
    start = len(made.prompt_ids) - 1

    def add(_layer, _inputs, output):
        states = output[0] if isinstance(output, tuple) else output
        states[:, start:] += torch.tensor(along.vector).float()

    if along:
        body = stock.base_model
        (body.h if hasattr(body, "h") else body.layers)[along.layer - 1].register_forward_hook(add)
    with torch.no_grad():
        table = stock(torch.tensor([made.prompt_ids + made.ids])).logits[0].log_softmax(-1)
    return table[start:][range(len(made.ids)), made.ids].tolist()


def assert_stock(folder, made, along=None):
    drawn = stock_logprobs(folder, made, along)[-len(made.logprobs) :]
    assert made.logprobs == pytest.approx(drawn, abs=2e-3)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_each_row_gets_its_own_vector(family, device, tmp_path):
    folder = tiny.save(tmp_path / family, family)
    local = load(folder, device, decode_rows=4)
    steered, plain = SteeredSampler(local), LocalSampler(local)
    asked = [
        (steer(0), asking("Why so?", tokens=3)),
        (steer(1, layer=2), asking("Why so?", n=2)),
        (steer(2), asking("Why not?", prefill=(7, 8, 9))),
        (steer(3), asking("Why so?", tokens=6)),
        (None, asking("Why so?", tokens=20)),
    ]

    async def main():
        return await asyncio.gather(
            *((steered.along(along) if along else plain).sample(each) for along, each in asked)
        )

    for (along, _), replies in zip(asked, asyncio.run(main()), strict=True):
        for made in replies:
            assert_stock(folder, made, along)
            if along:
                unsteered = stock_logprobs(folder, made)[-len(made.logprobs) :]
                assert made.logprobs != pytest.approx(unsteered, abs=0.05)


def test_a_steered_reply_is_in_no_cache(model, device):
    local = load(model, device)
    steered = SteeredSampler(local)

    async def main():
        (first,) = await steered.along(steer(0)).sample(asking("Why so?"))
        turns = (*asking("Why so?").messages, first.message, Message.of("user", "And?"))
        later = Request(turns, Sampling(6))
        samplers = steered.along(steer(1)), LocalSampler(local)
        return first, [(await sampler.sample(later))[0] for sampler in samplers]

    first, (again, plain) = asyncio.run(main())
    sampled = first.prompt_ids + first.ids[:-1]
    assert again.prompt_ids[: len(sampled)] == sampled
    assert_stock(model, again, steer(1))
    assert_stock(model, plain)


def test_states_are_read_where_a_vector_is_added(model):
    ids, outputs = (1, 9, 10, 11, 12), []
    stock = AutoModelForCausalLM.from_pretrained(model).eval()
    stock.base_model.layers[0].register_forward_hook(lambda *given: outputs.append(given[2]))
    stock(torch.tensor([ids]))
    states = load(model).reply_states([TokenSequence.of_reply(ids[:2], ids[2:])], [1])
    assert torch.allclose(states[0, 0], outputs[0][0, 1:4].mean(0), atol=1e-4)


def test_the_plain_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be steered, because it has hybrid layers"):
        SteeredSampler(load(tiny.save(tmp_path / "falcon_h1", "falcon_h1")))
    with pytest.raises(InputError, match="recurrent layers"):
        SteeredSampler(load(tiny.save(tmp_path / "lfm2", "lfm2")))
