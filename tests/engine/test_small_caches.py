"""The prefix cache in fewer bits, and on the disk."""

import errno
import random
import tempfile
from dataclasses import replace
from itertools import product

import pytest
import tiny
import torch
from stock_pass import choose, tokens

from etude import InputError
from etude.core.errors import DiskFull, PromptTooLong
from etude.engine.cache import rounded
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cpu import library
from etude.engine.fathom import index, segments
from etude.engine.latent.runner import LatentRunner
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.parallel.runner import PathRunner
from etude.engine.steering import SteeredSampler

LONG = {"head_dim": 32, "max_position_embeddings": 100_000}
needs_kernels = pytest.mark.skipif(not library.is_available(), reason="needs the CPU kernels")


@torch.inference_mode()
def conversation(runner):
    """Logits as prompts are chunked, part within a block, and go on after a reply."""
    draw, rows = random.Random(0), runner.rows
    document = tokens(draw, 700)
    prompts = [document + tokens(draw, 5)] * 2
    found = [rows.join(prompts, [9, 9], 10_000)]
    found.append(rows.advance([(5,), (6,)]).clone())
    found.append(rows.join([document[:200] + tokens(draw, 300)], [9], 10_000))
    found += [rows.advance([(7,), (8,), (9,)]).clone() for _ in range(2)]
    rows.keep([2])
    found.append(rows.join([prompts[0] + (5, 7, 7, 10)], [9], 10_000))
    return torch.cat([*found, rows.advance([(11,), (12,)])])


@needs_kernels
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("family", "changes"),
    [("llama", {}), ("mistral", {"sliding_window": 150}), ("qwen3_5_text", {})],
)
def test_the_kernel_reads_rounded_blocks_as_their_widened_values(bits, family, changes):
    class Widened(KVSegment):
        pass

    def widened(segment):
        parts = []
        for part in rounded.in_blocks(exact.kv_layout, bits, segment):
            own = segment.part(part.start - segment.start, part.start - segment.start + len(part))
            if isinstance(part, rounded.RoundedSegment):
                codes, minimum, scale = rounded.round_channels(own.records, bits)
                own = Widened(own.start, own.ids, minimum + scale * codes)
            parts.append(own)
        return parts

    small, exact = (
        choose(tiny.model(family, **LONG, **changes), batch_tokens=200, kv_bits=each)[0]
        for each in (bits, 0)
    )
    unrounded = conversation(exact)
    exact.rows.clear()
    exact.rows.cache.keeping = widened
    found = conversation(small)
    # A code may fall the other way, where a later chunk's keys differ in their last bit.
    torch.testing.assert_close(found, conversation(exact), atol=0.003, rtol=0)
    assert 0 < (found - unrounded).abs().max() < {8: 0.05, 4: 1}[bits]
    assert small.rows.cache.size < 0.6 * exact.rows.cache.size
    held = {n.segment.records.untyped_storage().data_ptr(): n for n in small.rows.cache._nodes()}
    nbytes = sum(node.segment.records.untyped_storage().nbytes() for node in held.values())
    assert nbytes == pytest.approx(4 * small.kv_layout.width * small.rows.cache.size, rel=0.1)


@needs_kernels
@torch.inference_mode()
def test_a_chat_that_grows_in_short_turns_is_rounded_too():
    small, exact = (choose(tiny.model("llama", **LONG), kv_bits=bits)[0] for bits in (8, 0))
    chat, draw = (), random.Random(0)
    for _ in range(30):
        chat += tokens(draw, 30)
        found, expected = (runner.rows.join([chat], [2], 10_000) for runner in (small, exact))
        torch.testing.assert_close(found, expected, atol=0.05, rtol=0)
        for runner in (small, exact):
            runner.rows.advance([(5, 6)])
            runner.rows.keep([])
        chat += (5, 7)  # The template writes the reply's end in another way.
    assert small.rows.cache.size < 0.45 * exact.rows.cache.size


def test_codes_and_depths_are_those_of_the_worked_example():
    block = torch.tensor([0.9, -0.3, 0.1, -1])
    assert index.codes_of(block)[0].tolist() == [15, 5, 8, 0]
    keys = torch.cat([block, -block]).view(8, 1, 1)  # So that their mean is 0.
    found = index.KeyIndex.of(keys, rotates=False)
    read = {bits: found.scores(torch.ones(1, 1, 1), bits)[0, 0, :4].tolist() for bits in (1, 2, 4)}
    assert read[1] == pytest.approx([0.5, -0.5, 0.5, -0.5], abs=1e-4)
    assert read[2] == pytest.approx([0.75, -0.25, 0.25, -0.75], abs=1e-4)
    assert read[4] == pytest.approx([0.9375, -0.3125, 0.0625, -0.9375], abs=1e-4)
    gains = torch.tensor([2, 1, 1, 0.5]) ** 2 * torch.tensor([5, 3, 1, 0.4])
    assert (index.planes_to_read(gains, 6) // 4).bincount(minlength=4).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_depths_are_the_best_of_all(seed):
    gains = torch.randn(4, generator=torch.Generator().manual_seed(seed)).mul(2).exp()
    for budget in (1, 6, 13):
        depths = (index.planes_to_read(gains, budget) // 4).bincount(minlength=4)
        others = torch.tensor([t for t in product(range(5), repeat=4) if sum(t) <= budget])
        assert gains @ 0.25**depths == pytest.approx(float((0.25**others @ gains).min()), rel=1e-5)


def test_principal_axes_find_the_best_keys_from_few_bits():
    torch.manual_seed(0)
    keys = torch.randn(500, 2, 4) @ torch.randn(4, 32) + 0.05 * torch.randn(500, 2, 32) + 3
    query = torch.randn(2, 3, 32)
    true = query @ keys.permute(1, 2, 0)
    turned, raw = (index.KeyIndex.of(keys, rotates=each).scores(query) for each in (True, False))
    errors = [(each[..., :500] - true).std() / true.std(2).mean() for each in (turned, raw)]
    assert errors[0] < 0.35 < errors[1]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss", "qwen3_5_text"])
def test_with_every_key_the_disk_gives_dense_attention(family, tmp_path, device):
    def runner(**changes):
        model = tiny.model(family, max_position_embeddings=1024)
        return choose(model, batch_tokens=200, **changes)[0]

    (folder := tmp_path / "kv").mkdir()
    expected, on_disk = conversation(runner()), runner(kv_disk=str(folder), kv_keys=1000)
    torch.testing.assert_close(conversation(on_disk), expected, atol=1e-4, rtol=1e-4)
    assert any(isinstance(n.segment, segments.DiskSegment) for n in on_disk.rows.cache._nodes())
    assert not list(folder.iterdir())
    sparse = conversation(runner(kv_disk=str(folder), kv_keys=100))
    torch.testing.assert_close(sparse[:2], expected[:2], atol=1e-4, rtol=1e-4)  # The prefill's.
    assert (sparse - expected).abs().max() > 1e-3


def test_a_full_disk_is_an_error_and_no_crash(tmp_path, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    runner, _ = choose(tiny.model("llama", **LONG), kv_disk=str(tmp_path), kv_keys=100)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(DiskFull):
        conversation(runner)


@needs_kernels
def test_a_prompt_that_does_not_fit_is_told_which_cache_would_hold_it(tmp_path):
    folder = tiny.save("m", **LONG)
    options = ComputeOptions("cpu", "float32", memory=0.805)
    model = LocalModel(folder, options)
    ways = {3: {"kv_bits": 8}, 6: {"kv_bits": 4}, 9: {"kv_disk": str(tmp_path), "kv_keys": 99}}
    for (times, way), flag in zip(ways.items(), ("bits 8", "bits 4", "disk"), strict=True):
        tokens = times * model.plan.longest
        with pytest.raises(PromptTooLong, match=f"--kv-{flag}"):
            model.require_room(tokens, reply=10)
        smaller = LocalModel(folder, replace(options, **way))
        assert smaller.has_room(tokens, reply=10) and not smaller.has_room(tokens, reply=tokens)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        pytest.param("llama", {"kv_bits": 8}, "multiple of 32", marks=needs_kernels),
        ("gemma2", {"kv_bits": 8}, "--kv-bits needs the CPU kernels"),
        ("llama", {"kv_disk": "nowhere", "kv_keys": 99}, "a folder that exists"),
        ("bloom", {"kv_disk": ".", "kv_keys": 99}, "cannot run this model"),
    ],
)
def test_what_cannot_be_kept_so_is_refused(family, changes, message):
    with pytest.raises(InputError, match=message):
        LocalModel(tiny.save("m", family), ComputeOptions("cpu", "float32", **changes))


@pytest.mark.parametrize("kind", [SteeredSampler, PathRunner, LatentRunner])
@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [("llama", {"kv_disk": ".", "kv_keys": 99}, "--kv-disk"), ("lfm2", {}, "recurrent layers")],
)
def test_what_needs_exact_keys_refuses_the_disk_and_hybrids(kind, family, changes, message):
    model = LocalModel(tiny.save("m", family), ComputeOptions("cpu", "float32", **changes))
    with pytest.raises(InputError, match=message):
        kind(model)
