"""Run by test_simulated_gpu.py, with TRITON_INTERPRET=1."""

import random
import sys
from contextlib import contextmanager
from itertools import pairwise

import pytest
import tiny
import torch
from helpers import load
from torch.testing import assert_close

from etude.core.sampling import TokenSequence
from etude.engine.cuda import attention, graphs, head, pointwise
from etude.engine.forward import fast_paths, layouts
from etude.engine.forward import head as chunked
from etude.engine.forward.fast_paths import FastPath
from etude.engine.weights.loading import Lora, add_lora

OF_A_GPU = set(fast_paths.ON_THE_TREE["cuda"]) - {FastPath.ADAPTERS, FastPath.DETERMINISM}
WITH_TRITON = [FastPath.TRITON, FastPath.LAYERS, FastPath.TRITON_HEAD, FastPath.GRAPHS]
DRAW = random.Random(0)
TRUNK = tuple(DRAW.choices(range(60), k=70))
PROMPTS = [(*TRUNK, 1, 2), (*TRUNK, 3), (9, 8, 7)]
REPLY = tuple(DRAW.choices(range(60), k=4))


def flash_attention(query, key, value, of_queries, of_keys, *longest, scale, **settings):
    """Variable-length, and causal with its mask aligned at the end."""
    assert settings["is_causal"] and of_queries.dtype == of_keys.dtype == torch.int32
    outputs, window = [], settings["window_size_left"]
    for (a, b), (c, d) in zip(pairwise(of_queries), pairwise(of_keys), strict=True):
        assert b - a <= longest[0] and d - c <= longest[1]
        behind = torch.arange(d - c - (b - a), d - c)[:, None] - torch.arange(d - c)
        visible = (behind >= 0) & (behind <= (len(key) if window is None else window))
        q, k, v = (each.transpose(0, 1) for each in (query[a:b], key[c:d], value[c:d]))
        attend = torch.nn.functional.scaled_dot_product_attention
        outputs.append(attend(q, k, v, visible, scale=scale, enable_gqa=True).transpose(0, 1))
    return (torch.cat(outputs),)


class Graph:
    """It replays by running the pass again, into the output that was captured."""

    replays = 0

    def replay(self):
        Graph.replays += 1
        self.output.copy_(self.run())


def capture(self, size):
    graph = Graph()
    graph.run, graph.output = lambda: self._run(size), self._run(size).clone()
    self._graphs[size] = graph, graph.output


def raising(*arguments, **keywords):
    raise RuntimeError("it does not work here")


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    monkeypatch.setitem(fast_paths.ON_THE_TREE, "cpu", fast_paths.ON_THE_TREE["cuda"])
    monkeypatch.setattr(attention, "MAX_SPLITS", 2)  # The interpreter runs one program at a time.
    monkeypatch.setattr(layouts, "has_flash_attention", lambda _: True)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_attention)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda _: None)
    monkeypatch.setattr(graphs.Graphs, "_capture", capture)


def assert_decodes_as(runner, stock):
    expected = [stock(torch.tensor([each + REPLY])).logits[0, len(each) - 1 :] for each in PROMPTS]
    expected = torch.stack(expected)
    with torch.inference_mode():
        found = [runner.rows.join(PROMPTS, [4] * 3, 1000)]
        found += [runner.rows.advance([(token,)] * 3).clone() for token in REPLY]
    assert_close(torch.stack(found, 1), expected, atol=5e-5, rtol=1e-4)
    return expected


def assert_equals_stock(runner, family):
    stock = tiny.model(family)
    expected = assert_decodes_as(runner, stock)
    picked = expected[:, :-1].log_softmax(-1)[:, range(4), REPLY].flatten()
    scored = runner([TokenSequence.of_reply(each, REPLY) for each in PROMPTS], 1).logprobs
    assert_close(scored, picked, atol=5e-5, rtol=1e-4)
    (scored.mean() + picked.mean()).backward()
    ours, theirs = ({n: w.grad for n, w in m.named_parameters()} for m in (runner.model, stock))
    assert_close(ours, theirs, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "mistral", "gemma2", "gpt_oss"])
def test_they_equal_the_stock_pass(family):
    runner, before = load(tiny.save("m", family), learns=True).runner, Graph.replays
    unfused = {FastPath.LAYERS} if family in ("gemma2", "gpt_oss") else set()
    assert runner.paths == {FastPath.TREE, *OF_A_GPU} - unfused, runner.lacks
    assert_equals_stock(runner, family)
    assert Graph.replays == before + 2


@pytest.mark.parametrize("splits", [1, 4])
def test_attention_does_not_depend_on_how_the_keys_are_split(splits, monkeypatch):
    monkeypatch.setattr(attention, "MAX_SPLITS", splits)
    assert_decodes_as(load(tiny.save("m", "llama")).runner, tiny.model("llama"))


@pytest.mark.parametrize("targets", [(), ("v_proj", "up_proj")])
def test_fused_layers_follow_an_adapter_as_it_changes(targets):
    lora = Lora(2, 8, targets, 0)
    local, stock = load(tiny.save("m", "llama"), lora=lora), tiny.model("llama")
    add_lora(stock, lora)
    assert FastPath.LAYERS in local.runner.paths
    for version in (1, 2):
        for name, weight in local.trainable().items():
            weight.data = stock.get_parameter(name).data = 0.1 * torch.randn_like(weight)
        local.weights_changed(version)
        assert_decodes_as(local.runner, stock)


def test_weights_are_joined_once_and_only_where_there_is_room():
    folder = tiny.save("m", "qwen2")
    runner = load(folder).runner
    places = [weight.data_ptr() for weight in runner.model.parameters()]
    runner.rewire()
    assert [weight.data_ptr() for weight in runner.model.parameters()] == places
    assert_decodes_as(runner, tiny.model("qwen2"))
    assert FastPath.LAYERS in runner.paths - load(folder, cache_tokens=100).runner.paths


def test_the_head_equals_log_softmax_over_many_blocks_and_repeated_targets(monkeypatch):
    monkeypatch.setitem(chunked.BLOCK_LOGITS, "cpu", 1)
    monkeypatch.setattr(chunked, "MIN_BLOCK_WORDS", 23)
    monkeypatch.setattr(head, "CHUNK", 16)
    model = tiny.model("llama")
    weight = model.lm_head.weight
    hidden = torch.randn(4, weight.shape[1], requires_grad=True)
    rows, tokens = torch.tensor([[3, 0, 0, 1, 3, 0], [22, 23, 5, len(weight) - 1, 22, 0]])
    found, _ = head.TritonHead(model, 0.5, None).logprobs(hidden, rows, tokens, None, 0.7, False)
    expected = (0.5 * hidden @ weight.T / 0.7).log_softmax(1)[rows, tokens]
    assert_close(found, expected)
    slopes = torch.randn(6)
    assert_close(
        *(torch.autograd.grad(each, (hidden, weight), slopes) for each in (found, expected))
    )


def without_backward(*arguments, **keywords):
    (output,) = flash_attention(*arguments, **keywords)
    if output.requires_grad:
        output.register_hook(raising)
    return (output,)


@contextmanager
def fault(name):
    attend = attention.attend
    with pytest.MonkeyPatch.context() as patch:
        if name == "flash backward":
            patch.setattr(torch.ops.aten, "_flash_attention_forward", without_backward)
        elif name == "no triton":
            patch.setitem(sys.modules, "etude.engine.cuda.runner", None)
        elif name == "triton raises":
            patch.setattr(attention, "attend", raising)
        elif name == "triton is wrong":
            patch.setattr(attention, "attend", lambda *arguments: 1.5 * attend(*arguments))
        elif name == "a layer is wrong":
            patch.setattr(pointwise, "swiglu", lambda gate, up: up)
        elif name == "the head raises":
            patch.setattr(head._Logprobs, "backward", raising)
        else:
            patch.setattr(graphs.Graphs, "_capture", raising)
        yield


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("flash backward", [FastPath.FLASH]),
        ("no triton", WITH_TRITON),
        ("triton raises", WITH_TRITON),
        ("triton is wrong", WITH_TRITON),
        ("a layer is wrong", [FastPath.LAYERS]),
        ("the head raises", [FastPath.TRITON_HEAD]),
        ("capture", [FastPath.GRAPHS]),
    ],
)
def test_a_failure_costs_only_its_own_path(name, lost):
    with fault(name):
        runner = load(tiny.save("m", "llama"), learns=True).runner
        assert runner.paths == {FastPath.TREE, *OF_A_GPU} - set(lost)
        assert list(runner.lacks) == lost[:1]
        assert_equals_stock(runner, "llama")
