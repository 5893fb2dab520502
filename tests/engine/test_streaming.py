"""Experts that stay on the disk."""

import errno
import random
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch
from stock_pass import naive_logprobs, tokens

from etude import EtudeError, InputError
from etude.core.errors import DiskFull
from etude.core.paths import cache_home
from etude.core.sampling import TokenSequence
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.streaming import experts, stores
from etude.engine.streaming.pool import ExpertPool
from etude.engine.streaming.rounding import from_four_bits, round_groups, to_four_bits
from etude.engine.weights.loading import Lora, load_model

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
SLOT = 3 * 3 * 64 * 128 * 4
"""One expert of each layer, in float32."""
PROMPTS = [tokens(random.Random(seed), 9) for seed in range(2)]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def streamed(folder, slots=2, lora=None, **changes):
    options = ComputeOptions("cpu", "float32", expert_bytes=slots * SLOT, learns=bool(lora))
    return LocalModel(folder, replace(options, **changes), lora=lora)


def pools(model):
    return [each.pool for each in experts.streamed_layers(model.runner.model).values()]


@torch.inference_mode()
def decoded(model, prompts, reply):
    """`[prompts, 1 + reply, vocabulary]`."""
    rows = model.runner.rows
    logits = [rows.join(prompts, [len(reply)] * len(prompts), 1000)]
    logits += [rows.advance([(token,)] * len(prompts)).clone() for token in reply]
    rows.clear()
    return torch.stack(logits, 1)


def test_rounding_is_that_of_the_worked_example_and_merging_erases_an_update():
    weights = torch.tensor([-0.3, 0.02, 0.47, 1.2])
    codes, scale, minimum = round_groups(weights)
    assert codes.tolist() == [0, 3, 8, 15]
    rounded = minimum.float() + scale.float() * codes
    assert rounded.tolist() == pytest.approx([-0.3, 0, 0.5, 1.2], abs=1e-3)  # Both have 16 bits.
    assert torch.equal(round_groups(rounded + torch.tensor([0, 0.02, -0.03, 0]))[0], codes)


@pytest.mark.parametrize("rows", [1, 7, 9])
def test_products_with_stored_matrices_are_those_with_widened_ones(rows, device):
    torch.manual_seed(0)
    weight, inputs = torch.randn(70, 192), torch.randn(rows, 192)
    weight[0] = 3
    rounded = from_four_bits(to_four_bits(weight))
    step = weight.unflatten(1, (3, 64)).aminmax(dim=2)
    assert ((rounded - weight).abs().view(70, 3, 64).amax(2) <= (step[1] - step[0]) / 25).all()
    for stored, wide in ((to_four_bits(weight), rounded), (weight.bfloat16(),) * 2):
        expected = inputs @ wide.float().T
        torch.testing.assert_close(experts._times(inputs, stored), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("slots", "misses"), [(3, 12), (4, 4)])
def test_the_least_recently_used_leaves(slots, misses):
    shape = stores.ExpertShape(layer=0, count=4, width=64, inner=128)
    pool = ExpertPool(stores.ModelFiles(tiny.save("m", "mixtral", **SIZES), [shape]), shape, slots)
    for expert in [0, 1, 2, 3] * 3:
        pool.matrices_of(expert)
    assert (pool.misses, pool.bytes_read) == (misses, misses * SLOT // 3)


@pytest.mark.parametrize("family", ["mixtral", "granitemoe", "granitemoehybrid", "qwen3_moe"])
@pytest.mark.parametrize("slots", [1, 4])
def test_exact_experts_give_the_stock_logits_at_any_pool_size(family, slots):
    sizes = SIZES | {"num_hidden_layers": 2} if "hybrid" in family else SIZES
    folder = tiny.save("m", family, **sizes)
    model, reply = streamed(folder, slots), (5, 6, 7)
    assert model.plain_reason is None and not model.runner.lacks
    assert not any("experts" in name for name, _ in model.runner.model.named_parameters())
    expected = load_model(folder, "cpu", "float32")(torch.tensor([p + reply for p in PROMPTS]))
    found = decoded(model, PROMPTS, reply)
    torch.testing.assert_close(found, expected.logits[:, -4:], atol=1e-4, rtol=1e-4)


def test_a_wrong_prefetcher_changes_nothing():
    folder, reply = tiny.save("m", "granitemoe", **SIZES), tokens(random.Random(0), 20)
    expected = decoded(streamed(folder), PROMPTS[:1], reply)
    model = streamed(folder, lora=Lora(2, 4, (), 0))
    for head in model.prerouter.heads:
        head.direct.data.normal_()
    before = sum(pool.bytes_read - pool.misses * SLOT // 3 for pool in pools(model))
    torch.testing.assert_close(decoded(model, PROMPTS[:1], reply), expected, atol=1e-5, rtol=1e-5)
    assert sum(pool.bytes_read - pool.misses * SLOT // 3 for pool in pools(model)) > before


@pytest.mark.parametrize("family", ["mixtral", "granitemoe", "lfm2_moe"])
def test_predicted_routing_misses_nothing_and_learning_computes_the_same(family):
    hybrid = {"layer_types": ["conv", "full_attention", "conv"], "num_dense_layers": 0}
    own = hybrid | {"moe_intermediate_size": 128} if family == "lfm2_moe" else {}
    folder, reply = tiny.save("m", family, **SIZES, **own), tokens(random.Random(0), 12)
    model = streamed(folder, lora=Lora(2, 4, (), 0), predicts_routing=True)
    for head in model.prerouter.heads:
        head.direct.data[:, 64:].normal_()  # So that the experts of both earlier tokens matter.
    with torch.inference_mode():
        model.runner.rows.join(PROMPTS[:1], [12], 1000)
        before = [pool.misses for pool in pools(model)]
        for token in reply:
            model.runner.rows.advance([(token,)])
        model.runner.rows.clear()
    missed = [pool.misses - earlier for pool, earlier in zip(pools(model), before, strict=True)]
    assert missed[0] > 0 and missed[1:] == [0, 0]  # The first layer keeps its router.

    sequences = [TokenSequence.of_reply(prompt, reply) for prompt in PROMPTS]
    sampled = decoded(model, PROMPTS, reply).log_softmax(-1)[:, range(12), list(reply)]
    scored = model.runner(sequences, 1).logprobs.view(2, 12)
    torch.testing.assert_close(scored, sampled.clone(), atol=1e-4, rtol=1e-4)
    true = naive_logprobs(load_model(folder, "cpu", "float32"), sequences, 1).view(2, 12)
    torch.testing.assert_close(scored[:, 0], true[:, 0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(scored, true, atol=1e-2)
    with model.unrounded():
        torch.testing.assert_close(model.runner(sequences, 1).logprobs, true.flatten())


@pytest.mark.parametrize("routes", [False, True])
def test_gradients_pass_through_experts_that_have_left_the_pool(routes):
    folder, lora = tiny.save("m", "granitemoe", **SIZES), Lora(2, 4, (), 0)
    sequences = [TokenSequence.of_reply(prompt, (5, 6, 7)) for prompt in PROMPTS]
    whole = LocalModel(folder, ComputeOptions("cpu", "float32", learns=True), lora=lora)
    if routes:
        whole = streamed(folder, 4, lora, predicts_routing=True)
    small = streamed(folder, 1, lora, predicts_routing=routes, batch_tokens=4)
    for model in (whole, small):
        model.runner(sequences, 1).logprobs.sum().backward()
    ours = {name: weight.grad for name, weight in small.trainable().items()}
    theirs = {name: whole.trainable()[name].grad for name in ours}
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_a_damaged_file_is_made_again():
    folder = tiny.save("m", "mixtral", **SIZES)
    expected = decoded(streamed(folder, expert_bits=4), PROMPTS, ())
    assert 0.01 < (expected - decoded(streamed(folder), PROMPTS, ())).abs().max() < 2
    (file,) = (cache_home() / stores.FOLDER).iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    assert torch.equal(decoded(streamed(folder, expert_bits=4), PROMPTS, ()), expected)
    file.write_bytes(b"\1" * 100 + whole[100:])
    with pytest.raises(EtudeError, match=r"^The file of rounded experts.* was damaged"):
        streamed(folder, expert_bits=4)
    streamed(folder, expert_bits=4)
    assert file.read_bytes() == whole


def test_a_full_disk_leaves_no_file(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(stores, "to_four_bits", full)
    with pytest.raises(DiskFull, match="kB of experts"):
        streamed(tiny.save("m", "mixtral", **SIZES), expert_bits=4)
    assert not list(Path(cache_home(), stores.FOLDER).iterdir())


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {}, "is for a mixture of experts"),
        ("qwen3_vl_moe", {}, "transposed experts"),
        ("gpt_oss", {}, "cannot stream GptOssExperts"),
        ("mixtral", {"expert_bytes": 100}, "one expert of each layer, which takes 36.9 kB"),
        ("mixtral", {"expert_bits": 4}, "multiples of 64"),
        ("mixtral", {"predicts_routing": True}, "needs a run of etude distill"),
        ("mixtral", {"device": "cuda"}, "--expert-memory runs on a CPU"),
    ],
)
def test_what_cannot_be_streamed_is_refused(family, changes, message):
    with pytest.raises(InputError, match=message):
        streamed(tiny.save("m", family), **changes)


def test_a_refusal_names_a_pool_that_fits():
    folder = tiny.save("m", "mixtral", hidden_size=256, intermediate_size=4096)
    with pytest.raises(InputError, match=r"Try --expert-memory (\d+)MB") as refusal:
        LocalModel(folder, ComputeOptions("cpu", "float32", memory=0.86, may_stream=True))
    megabytes = int(str(refusal.value).split("--expert-memory ")[1].split("MB")[0])
    assert streamed(folder, memory=0.86, expert_bytes=megabytes * 10**6).plan.longest >= 256
