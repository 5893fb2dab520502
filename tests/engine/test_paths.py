"""Both paths against transformers' own forward pass, one sequence at a time."""

import random

import pytest
import tiny
import torch

from etude.core.sampling import TokenSequence
from etude.engine import attention, cache
from etude.engine.fast import TreeNetwork
from etude.engine.plain import PlainNetwork
from etude.engine.selfcheck import choose_network

FAMILIES = [*tiny.FAST, *tiny.PLAIN]


def tokens(draw, n):
    return tuple(draw.choices(range(len(tiny.VOCABULARY)), k=n))


def forest():
    """Two roots, shared system prompts and questions, a repeat, and a reply inside another."""
    draw = random.Random(0)
    system = tokens(draw, 13)
    prompts = [system + tokens(draw, 4), system + tokens(draw, 9), tokens(draw, 1)]
    sequences = [TokenSequence.of_reply(p, tokens(draw, n)) for p in prompts for n in (1, 6, 11)]
    longer = sequences[2].ids + tokens(draw, 7)
    return [*sequences, sequences[1], TokenSequence(longer, [18, 19, 20, 32, 33])]


def naive_logprobs(model, sequences, temperature):
    picked = []
    for sequence in sequences:
        logits = model(torch.tensor([sequence.ids])).logits[0]
        logprobs = (logits / temperature).log_softmax(-1)
        picked += [logprobs[i - 1, sequence.ids[i]] for i in sequence.targets]
    return torch.stack(picked)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_attention_models_take_the_fast_path(family):
    network, reason = choose_network(tiny.model(family))
    assert isinstance(network, TreeNetwork if family in tiny.FAST else PlainNetwork), reason
    assert (reason is None) == (family in tiny.FAST)


@pytest.mark.parametrize("family", FAMILIES)
def test_logprobs_and_gradients_equal_the_naive_ones(family, monkeypatch):
    monkeypatch.setattr(attention, "MIN_BLOCK", 7)
    stock, (network, _) = tiny.model(family), choose_network(tiny.model(family))
    network.head_chunk = 5
    expected, actual = naive_logprobs(stock, forest(), 0.7), network(forest(), 0.7)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-5)

    weights = torch.randn(len(expected), generator=torch.Generator().manual_seed(1))
    (expected * weights).mean().backward()
    (actual * weights).mean().backward()
    torch.testing.assert_close(
        {name: p.grad for name, p in network.model.named_parameters()},
        {name: p.grad for name, p in stock.named_parameters()},
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_decoding_equals_the_naive_pass_as_rows_leave(family, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PRIVATE_PROMPT", 6)
    monkeypatch.setattr(cache, "GROWTH", 2)
    stock, (network, _) = tiny.model(family), choose_network(tiny.model(family))
    draw = random.Random(2)
    system = tokens(draw, 9)
    twice = system + tokens(draw, 3)
    sequences = [twice, system + tokens(draw, 11), twice, tokens(draw, 2), system]
    rows = network.prefill(sequences)
    for keep in [[0, 1, 2, 3, 4]] * 3 + [[0, 4, 2, 3], [3, 1, 2], [0, 1, 2], [2], [0], [0]]:
        expected = torch.cat([stock(torch.tensor([ids])).logits[:, -1] for ids in sequences])
        torch.testing.assert_close(rows.logits, expected, atol=5e-5, rtol=1e-4)
        new = tokens(draw, len(keep))
        sequences = [(*sequences[row], token) for row, token in zip(keep, new, strict=True)]
        rows.advance(keep, list(new))


def test_a_head_that_the_tree_does_not_know_falls_back():
    model = tiny.model("llama")
    model.register_forward_hook(lambda _, __, output: output.__class__(logits=output.logits * 2))
    network, reason = choose_network(model)
    assert isinstance(network, PlainNetwork)
    assert "differ from the stock ones" in reason


def test_a_window_that_only_the_mask_knows_falls_back():
    network, reason = choose_network(tiny.model("llama", sliding_window=100))
    assert isinstance(network, PlainNetwork)
    assert "sliding window" in reason


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "granitemoe", "gpt2"])
def test_bfloat16_rounding_does_not_cost_the_fast_path(family):
    assert choose_network(tiny.model(family).bfloat16())[1] is None
