"""Both paths against transformers' own forward pass, one sequence at a time."""

import random

import pytest
import tiny
import torch
from helpers import load
from stock_pass import choose, naive_logprobs, tokens, weighted_gradients

from etude.core.sampling import TokenSequence
from etude.engine.cpu import library
from etude.engine.forward import cascade, fusable, head, layouts, linear
from etude.engine.forward.adapters import fuse_adapters
from etude.engine.forward.fast_paths import FastPath
from etude.engine.forward.plain_runner import PlainRunner
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import Keep
from etude.engine.scheduling.scheduler import _compact
from etude.engine.weights.loading import Lora, add_lora

FAMILIES = [*tiny.FAST, *tiny.HYBRID, *tiny.PLAIN]


KEEPING = {
    Keep.EVERYTHING: {"batch_tokens": 1000},
    Keep.PRODUCTS: {"batch_tokens": 23, "products_factor": 100},
    Keep.INPUTS: {"batch_tokens": 23},
    "offloaded": {"batch_tokens": 23, "resident_tokens": 10},
}
"""At 23 tokens a pass, experts are also dispatched in chunks that do not divide the tree."""


def forest():
    """Two roots, shared system prompts and questions, a repeat, and a reply inside another."""
    draw = random.Random(0)
    system = tokens(draw, 13)
    prompts = [system + tokens(draw, 4), system + tokens(draw, 9), tokens(draw, 1)]
    sequences = [TokenSequence.of_reply(p, tokens(draw, n)) for p in prompts for n in (1, 6, 11)]
    longer = sequences[2].ids + tokens(draw, 7)
    return [*sequences, sequences[1], TokenSequence(longer, [18, 19, 20, 32, 33])]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_takes_its_path(family, device):
    runner, reason = choose(tiny.model(family), device)
    assert isinstance(runner, PlainRunner if family in tiny.PLAIN else TreeRunner), reason
    assert (reason is None) == (family not in tiny.PLAIN)
    if device == "cpu" and library.is_available():
        is_covered = family not in (*tiny.PLAIN, "gemma2", "gpt_oss")
        assert runner.has_kernels == is_covered, runner.lacks
    if device == "cuda" and family in tiny.FAST:
        assert type(runner.rows._backend).__name__ == "PagedBackend"


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("keeping", KEEPING)
def test_logprobs_and_gradients_equal_the_naive_ones(family, keeping, device, monkeypatch):
    monkeypatch.setitem(layouts.MIN_BLOCK, device, 7)
    monkeypatch.setitem(head.BLOCK_LOGITS, device, 1)
    monkeypatch.setattr(head, "MIN_BLOCK_WORDS", 13)
    stock, (runner, _) = tiny.model(family), choose(tiny.model(family), device, **KEEPING[keeping])
    expected, actual = naive_logprobs(stock, forest(), 0.7), runner(forest(), 0.7).logprobs
    torch.testing.assert_close(actual.cpu(), expected, atol=2e-5, rtol=1e-5)
    torch.testing.assert_close(
        weighted_gradients(runner.model, actual),
        weighted_gradients(stock, expected),
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "qwen3", "mistral"])
def test_flash_attention_on_a_tree_is_as_exact_as_bfloat16_allows(family, monkeypatch):
    def error(model, logprobs):
        found = weighted_gradients(model, logprobs)
        return sum((found[name] - exact[name]).norm() / exact[name].norm() for name in exact)

    stock, rounded = tiny.model(family), tiny.model(family).bfloat16()
    exact = weighted_gradients(stock, naive_logprobs(stock, forest(), 1))
    runner, _ = choose(tiny.model(family).bfloat16(), "cuda")
    monkeypatch.delattr(layouts._Blocks, "attend")
    ours = error(runner.model, runner(forest(), 1).logprobs)
    assert ours < 1.5 * error(rounded, naive_logprobs(rounded, forest(), 1))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_decoding_equals_the_naive_pass_as_rows_join_and_leave(family, device, monkeypatch):
    """Prompts are new, repeated, or a part or a continuation of an earlier conversation."""
    monkeypatch.setattr(cascade, "MAX_PRIVATE_PROMPT", 6)
    monkeypatch.setattr(cascade, "BAND", 8)
    monkeypatch.setattr(linear, "PASSES_BEFORE_PACKING", 12)
    stock = tiny.model(family)
    runner, _ = choose(tiny.model(family), device, batch_tokens=4, packed=True)
    draw = random.Random(2)
    past, running = [tokens(draw, 9)], []

    def prompt():
        earlier = draw.choice(past + running)
        start = earlier[: draw.choice([0, 5, 9, len(earlier), len(earlier)])][:30]
        return start + tokens(draw, draw.choice([0, 0, 1, 3, 11])) or tokens(draw, 2)

    def check(logits, sequences):
        expected = torch.cat([stock(torch.tensor([ids])).logits[:, -1] for ids in sequences])
        torch.testing.assert_close(logits.cpu(), expected, atol=5e-5, rtol=1e-4)

    for step in range(24):
        if not running or step % 3 == 0:
            prompts = [
                p for _ in range(draw.randint(1, 3)) for p in [prompt()] * draw.randint(1, 2)
            ]
            room = draw.choice([0, 60, 1000])
            check(runner.rows.join(prompts, [7 * (24 - step)] * len(prompts), room), prompts)
            running += prompts
        longest = min(runner.rows.max_run, 1 + 6 * (step % 2))
        runs = [tokens(draw, draw.randint(1, longest)) for _ in running]
        running = [ids + run for ids, run in zip(running, runs, strict=True)]
        check(runner.rows.advance(runs), running)
        kept = _compact([step != 13 and draw.random() < 0.8 for _ in running])
        past += running
        running = [running[row] for row in kept]
        runner.rows.keep(kept)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_head_that_the_tree_does_not_know_falls_back(dtype):
    model = tiny.model("llama").to(dtype)
    model.register_forward_hook(lambda _, __, output: output.__class__(logits=output.logits * 2))
    runner, reason = choose(model)
    assert isinstance(runner, PlainRunner)
    assert "differ from the stock ones" in reason


def test_a_window_that_only_the_mask_knows_falls_back():
    runner, reason = choose(tiny.model("llama", sliding_window=100))
    assert isinstance(runner, PlainRunner)
    assert "sliding window" in reason


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "granitemoe", "gpt2"])
def test_bfloat16_rounding_does_not_cost_the_fast_path(family, device):
    assert choose(tiny.model(family).bfloat16(), device)[1] is None


@pytest.mark.parametrize("family", ["llama", "gemma2", "granitemoe", "lfm2", "falcon_h1"])
def test_entropy_and_hidden_states_equal_the_stock_ones(family, device, monkeypatch):
    monkeypatch.setattr(head, "MIN_BLOCK_WORDS", 16)
    monkeypatch.setitem(head.BLOCK_LOGITS, device, 1)
    stock, runner = tiny.model(family).to(device), load(tiny.save("m", family), device).runner
    entropies, states = [], []
    for sequence in forest():
        output = stock(torch.tensor([sequence.ids], device=device), output_hidden_states=True)
        before = [target - 1 for target in sequence.targets]
        entropies.append(
            torch.distributions.Categorical(logits=output.logits[0, before] / 0.7).entropy()
        )
        states.append(torch.cat(output.hidden_states[1:], -1)[0, before])
    expected, actual = torch.cat(entropies), runner(forest(), 0.7, entropy=True).entropy
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(actual, expected, **close)
    torch.testing.assert_close(runner.states(forest(), (1, 2)), torch.cat(states), **close)
    torch.testing.assert_close(runner.states(forest()), torch.cat(states)[:, 32:], **close)
    for entropy in (expected, actual):
        (entropy * torch.linspace(-1, 2, len(entropy), device=device)).mean().backward()
    theirs, ours = ({n: w.grad for n, w in m.named_parameters()} for m in (stock, runner.model))
    torch.testing.assert_close(ours, theirs, **close)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("lora", [None, Lora(2, 4, (), 0)], ids=["full", "lora"])
def test_a_gpu_keeps_every_fast_path(family, lora):
    local = load(tiny.save("m", family), "cuda", "bfloat16", lora, learns=True)
    lacks = set(local.runner.lacks)
    assert lacks <= {FastPath.GRAPHS, FastPath.HEAD, FastPath.CACHE}, local.runner.lacks
    assert FastPath.DETERMINISM in local.runner.paths
    assert (FastPath.ADAPTERS in local.runner.paths) == bool(lora)
    if family in fusable.FAMILIES:
        assert not lacks and FastPath.LAYERS in local.runner.paths


@pytest.mark.parametrize("family", ["qwen2", "mixtral"])
def test_fused_adapters_equal_pefts(family):
    def scored():
        model.zero_grad()
        logprobs = naive_logprobs(model, forest(), 1)
        logprobs.mean().backward()
        return logprobs, [weight.grad for weight in trained]

    model = tiny.model(family)
    adapted = add_lora(model, Lora(2, 6, (), 0))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    start, _ = scored()
    for weight in trained:
        weight.data += 0.1 * torch.randn_like(weight)
    expected = scored()
    fuse_adapters(model)
    assert "forward" in vars(model.model.layers[0].self_attn.q_proj)
    torch.testing.assert_close(scored(), expected)
    with adapted.disable_adapter():
        torch.testing.assert_close(naive_logprobs(model, forest(), 1), start)


def test_determinism_lasts_only_for_the_backward_pass():
    runner, _ = choose(tiny.model("llama"), "cpu")
    runner.paths |= {FastPath.DETERMINISM}
    loss, seen = runner(forest(), 1).logprobs.sum(), []
    loss.register_hook(lambda _: seen.append(torch.are_deterministic_algorithms_enabled()))
    runner.backward(loss)
    assert seen == [True] and not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("chunks", [3, 4])
def test_attention_in_chunks_equals_attention_at_once(chunks, device):
    def with_gradients(chunks):
        output = layouts.attend_in_chunks(*states, mask, 0.3, chunks)
        return output, torch.autograd.grad(output.square().sum(), states)

    torch.manual_seed(0)
    shapes = (9, 2, 16), (1, 2, 21, 16), (1, 2, 21, 8)
    states = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    mask = torch.randn(9, 21, device=device)
    torch.testing.assert_close(with_gradients(chunks), with_gradients(1), atol=1e-4, rtol=1e-4)


def test_stock_attention_is_computed_again_under_the_same_determinism(monkeypatch):
    def noting(*arguments, **keywords):
        seen.append(torch.are_deterministic_algorithms_enabled())
        return attend(*arguments, **keywords)

    runner, _ = choose(tiny.model("falcon_h1"), batch_tokens=4)
    runner.model.set_attn_implementation("sdpa")
    runner.paths |= {FastPath.DETERMINISM}
    attend, seen = torch.nn.functional.scaled_dot_product_attention, []
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    runner.backward(runner(forest()[:1], 1).logprobs.sum())
    assert seen == [True] * 4  # Two layers, each twice.
