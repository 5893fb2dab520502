"""Recurrent layers on the prefix tree, where the common tests of all paths do not reach."""

import random

import pytest
import tiny
import torch
from stock_pass import choose, naive_logprobs, tokens, weighted_gradients

from etude.core.sampling import TokenSequence
from etude.engine.recurrent.layouts import TreeStates
from etude.engine.recurrent.mixers import mixers_of
from etude.engine.recurrent.scan import ScanInputs

ONLY_RECURRENT = {"layer_types": ["linear_attention"] * 2}


def test_the_worked_example_and_the_gradient_of_its_shared_state():
    """s ← s/2 + x over a prefix (2, 4), with the branches (1) and (3, 0)."""
    x = torch.tensor([2.0, 4, 1, 3, 0], requires_grad=True)
    ones, mixer = torch.ones(5, 1, 1, 1), torch.nn.Module()
    states = TreeStates([-1, 0, 1, 1, 3], [{}], [1], torch.device("cpu"))
    read = states.scan(mixer, ScanInputs(ones, ones, x.view(ones.shape), (ones / 2).log()))
    assert read.flatten().tolist() == pytest.approx([2, 5, 3.5, 5.5, 2.75])
    assert states.ends[0][mixer].item() == pytest.approx(5)
    read[2:].sum().backward()
    assert x.grad[1] == pytest.approx(1.25)  # The prefix's last x goes into its state whole.


def remembering(family, **changes):
    """A new model forgets within a token or two, which would hide a wrong state."""
    model = tiny.model(family, **changes)
    for mixer in mixers_of(model):
        if hasattr(mixer, "A_log"):
            mixer.A_log.data = torch.linspace(-6, -1, len(mixer.A_log))
    return model


@pytest.mark.parametrize("family", [*tiny.HYBRID, "lfm2_moe", "qwen3_5_moe_text"])
def test_a_deep_tree_with_runs_of_every_length_equals_the_stock_pass(family, device):
    draw = random.Random(0)
    ends = [tokens(draw, 70)]
    for lengths in ((5, 9, 3), (1, 2), (1, 67)):
        ends = [ids + tokens(draw, length) for ids in ends for length in lengths]
    forest = [TokenSequence(ids, range(60, len(ids))) for ids in ends]
    stock, (runner, reason) = remembering(family), choose(remembering(family), device)
    assert reason is None
    expected, actual = naive_logprobs(stock, forest, 1), runner(forest, 1).logprobs
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-4)
    ours, theirs = weighted_gradients(runner.model, actual), weighted_gradients(stock, expected)
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("changes", [{}, ONLY_RECURRENT])
@torch.inference_mode()
def test_a_prompt_is_computed_from_the_nearest_state_above_it(changes, device):
    stock = remembering("qwen3_5_text", **changes)
    runner, _ = choose(remembering("qwen3_5_text", **changes), device, decode_rows=4)
    draw, computed = random.Random(0), []
    runner.mixers[0].out_proj.register_forward_pre_hook(lambda _, x: computed.append(len(x[0])))

    def cost(prompt, reply=()):
        computed.clear()
        logits, prefilled = runner.rows.join([prompt], [4], 1000), sum(computed)
        if reply:
            logits = runner.rows.advance([reply])
        runner.rows.keep([])
        expected = stock(torch.tensor([prompt + reply]), use_cache=False).logits[:, -1]
        torch.testing.assert_close(logits.cpu(), expected, atol=1e-4, rtol=1e-4)
        return prefilled

    system = tokens(draw, 30)
    assert cost((*system, 5, 6)) == 32
    assert cost((*system, 7, 8)) == 32  # The first left no state where the two part.
    assert cost((*system, 9, 10), reply=(11, 12)) == 2
    assert cost((*system, 9, 10, 11, 12, 13)) == 1
    assert [cost((*system, word, 5), reply=(6,)) for word in range(20, 40)] == [2] * 20
    assert len(runner.rows.states) <= 4 + 2
