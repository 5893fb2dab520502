"""Thoughts, against computing the whole sequence again for each."""

import asyncio
import random

import pytest
import tiny
import torch
from helpers import load
from stock_pass import tokens, weighted_gradients

from etude.core.messages import Message
from etude.core.sampling import Request, Sampling, TokenSequence
from etude.engine.latent.runner import THOUGHT, LatentRunner, Thoughts
from etude.engine.latent.sampler import LatentSampler
from etude.training.latent import at_stage


def naive(model, sequence, detaches=False):
    table = model.get_input_embeddings()
    length = table(torch.arange(len(table.weight))).detach().norm(dim=1).mean()
    inputs = []
    for token in sequence.ids:
        if token == THOUGHT:
            state = model.base_model(inputs_embeds=torch.stack(inputs)[None])[0][0, -1]
            thought = length * state / state.norm()
            inputs.append(thought.detach() if detaches else thought)
        else:
            inputs.append(table(torch.tensor(token)))
    logprobs = model(inputs_embeds=torch.stack(inputs)[None]).logits[0].log_softmax(-1)
    return torch.stack([logprobs[i - 1, sequence.ids[i]] for i in sequence.targets])


def test_the_curriculum_has_the_lengths_of_the_worked_example():
    lines, found = [4, 3, 6, 2], []
    for stage in range(4):
        targets = sum(at_stage(lines, stage, last=3))
        found.append((5 + 2 + 2 * min(stage, 2) + targets, targets))
    assert found == [(22, 15), (20, 11), (19, 8), (13, 2)]


@pytest.mark.parametrize("family", ["llama", "gemma2", "granitemoe"])
def test_cached_passes_give_the_loss_and_gradients_of_the_naive_ones(family, device):
    model, draw = load(tiny.save("m", family), device), random.Random(0)
    system, marks = tokens(draw, 6), Thoughts(model)
    prompts = [system + tokens(draw, n) + marks.ids(c) for n, c in ((2, 3), (5, 3), (4, 1), (3, 0))]
    sequences = [TokenSequence.of_reply(p, tokens(draw, n)) for p in prompts for n in (1, 4)]
    runner, stock, cut = LatentRunner(model), tiny.model(family), tiny.model(family)
    found, expected = runner(sequences, 1).logprobs, torch.cat([naive(stock, s) for s in sequences])
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-4)
    gradients = weighted_gradients(stock, expected)
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(weighted_gradients(runner.model, found), gradients, **close)
    detached = weighted_gradients(cut, torch.cat([naive(cut, s, True) for s in sequences]))
    assert max((detached[name] - each).abs().max() for name, each in gradients.items()) > 1e-2
    with runner.swapping_thoughts():
        assert not torch.allclose(runner(sequences, 1).logprobs, found, atol=1e-3)


def test_replies_are_sampled_after_the_thoughts(device):
    model = load(tiny.save("m"), device, decode_rows=3)
    thoughts = Thoughts(model, 3).ids()
    sampler = LatentSampler(model, LatentRunner(model), thoughts)

    async def main():
        asked = ((Message.of("user", text),) for text in ("a", "a longer one", "bb"))
        requests = (Request(messages, Sampling(5), 0, n=2) for messages in asked)
        return await asyncio.gather(*map(sampler.sample, requests))

    for made in (each for some in asyncio.run(main()) for each in some):
        expected = naive(tiny.model(), TokenSequence.of_reply(made.prompt_ids + thoughts, made.ids))
        assert made.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
        assert made.usage.total == len(made.prompt_ids) + 5 + len(made.ids)
