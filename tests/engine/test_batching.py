"""Scheduling and the prefix cache, seen from the tokens that go through the model."""

import random

import pytest
import tiny
import torch
from helpers import load

from etude.core.sampling import Sampling
from etude.engine.cache.prefix_cache import PrefixCache
from etude.engine.forward import linear
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.weights.loading import Lora


def job(prompt, tokens, seed=0):
    return SequenceState(tuple(prompt), Sampling(tokens, min_tokens=tokens), random.Random(seed))


def finish(local, *jobs):
    for each in jobs:
        local.scheduler.add(each)
    while local.scheduler.busy:
        local.scheduler.step()
    return [each.ids for each in jobs]


def watch(local):
    """The number of tokens in each pass from now on."""
    passes = []
    embedding = local.runner.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0].numel()))
    return passes


def test_a_late_job_joins_the_running_batch_and_may_finish_first(model, device):
    local = load(model, device)
    alone = finish(local, job([5, 6], 30)) + finish(local, job([7, 8, 9], 3, seed=1))
    early, late = job([5, 6], 30), job([7, 8, 9], 3, seed=1)
    local.scheduler.add(early)
    for _ in range(5):
        local.scheduler.step()
    local.scheduler.add(late)
    assert [local.scheduler.step() for _ in range(3)] == [[], [], [late]]
    assert len(early.ids) == 8
    finish(local)
    assert [early.ids, late.ids] == alone


def test_short_jobs_pass_through_while_a_long_one_runs(model):
    local = load(model, decode_rows=4)
    long, short = job([4], 40), [job([5 + i], 2) for i in range(30)]
    for each in [long, *short]:
        local.scheduler.add(each)
    for _ in range(20):
        local.scheduler.step()
    assert all(each.finish for each in short)
    assert len(long.ids) == 20


def test_a_later_request_and_a_next_turn_read_only_what_is_new(model):
    local, system = load(model), list(range(10, 50))
    passes = watch(local)
    (reply,) = finish(local, job([*system, 5, 6], 4))
    finish(local, job([*system, 7, 8, 9], 1))
    finish(local, job([*system, 5, 6, *reply, 7, 7], 1))
    assert passes == [42, 1, 1, 1, 3, 1 + 2]  # A reply's last token was never read.
    local.weights_changed(1)
    finish(local, job([*system, 5, 6], 1))
    assert passes[-1] == 42


def test_jobs_that_run_through_an_update_go_on_under_the_new_weights(model):
    local, running = load(model), job([5, 6, 7], 8)
    local.scheduler.add(running)
    for _ in range(3):
        local.scheduler.step()
    with torch.no_grad():
        for weight in local.trainable().values():
            weight.mul_(1.5)
    local.weights_changed(1)
    finish(local)
    ids = torch.tensor([*running.prompt, *running.ids])
    stock = tiny.model()
    stock.load_state_dict(local.runner.model.state_dict())
    expected = stock(ids[None]).logits[0, 2:-1].index_fill(1, torch.tensor(tiny.END), -torch.inf)
    expected = expected.log_softmax(-1)[range(8), ids[3:]]
    assert running.logprobs[3:] == pytest.approx(expected[3:].tolist(), abs=1e-4)


def test_the_cache_and_the_rows_stay_within_the_budget(model):
    local, draw = load(model, cache_tokens=200), random.Random(0)
    jobs = [job(draw.choices(range(4, 70), k=20), draw.randint(1, 10)) for _ in range(60)]
    for each in jobs:
        local.scheduler.add(each)
    held, cache = [], local.runner.rows.cache

    def add(*arguments, add=cache.add):
        add(*arguments)
        held.append(
            cache.size
            + sum(len(each.prompt + tuple(each.ids)) for each in local.scheduler._running)
        )

    cache.add = add
    finish(local)
    assert 150 < max(held) <= 200
    assert all(each.finish for each in jobs)


def test_a_long_prompt_is_read_in_bounded_passes(model):
    local = load(model, batch_tokens=16)
    passes = watch(local)
    finish(local, job(random.Random(0).choices(range(70), k=100), 1))
    assert passes == [32, 32, 32, 4]


def test_eviction_drops_the_oldest_keeps_what_is_needed_and_frees_the_memory():
    cache = PrefixCache()
    a, b, c = (1, 2, 3, 4, 5, 6), (1, 2, 7), (9, 9)
    for ids in (a, b, c):
        cache.add(ids, lambda start, ids=ids: torch.tensor(ids[start:])[:, None])

    def cached(ids):
        return [int(record) for piece in cache.find(ids) for record in piece.records]

    assert cache.size == 9
    cache.shrink(8, needed=[])
    assert (cached(a), cached(b), cached(c)) == ([1, 2], [1, 2, 7], [9, 9])
    assert cache.find(a)[0].records.untyped_storage().nbytes() == 2 * 8
    cache.shrink(0, needed=[b])
    assert (cache.size, cached(b), cached(c)) == (3, [1, 2, 7], [])


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["Intel", "AMD", "with kernels"])
@pytest.mark.parametrize("lora", [None, Lora(4, 8, ("q_proj", "up_proj", "lm_head"), 0)])
def test_packed_weights_give_the_same_replies_at_any_number_of_rows(
    cpu, lora, monkeypatch, request
):
    if cpu != "with kernels":
        request.getfixturevalue("without_kernels")
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": cpu})
    monkeypatch.setattr(linear, "PASSES_BEFORE_PACKING", 1)
    folder, found = tiny.save("m", "qwen2", hidden_size=128, intermediate_size=384), []
    for packed in (True, False):
        local = load(folder, lora=lora, packed=packed)
        torch.manual_seed(0)
        with torch.no_grad():
            for weight in local.trainable().values():
                weight += 0.02 * torch.randn_like(weight)
        jobs = [job([5], 1 + index, seed=index) for index in range(40)]
        finish(local, *jobs)
        found.append([logprob for each in jobs for logprob in each.logprobs])
    assert found[0] == pytest.approx(found[1], abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "gemma2", "granitemoe"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_graphs_replay_what_eager_passes_compute_also_after_an_update(family, dtype, monkeypatch):
    from etude.engine.cuda import graphs

    def replies():
        local = load(tiny.save("m", family), "cuda", dtype, lora=Lora(4, 8, (), 0))
        before = finish(local, *(job([5, 6 + i], 6 + 5 * i, i) for i in range(5)))
        with torch.no_grad():
            for weight in local.trainable().values():
                weight += 0.05
        local.weights_changed(1)
        passes = watch(local)
        return before, finish(local, *(job([5, 6 + i], 6 + 5 * i, i) for i in range(5))), passes

    *replayed, passes = replies()
    assert replayed[0] != replayed[1]
    if family != "granitemoe":  # Whether experts wait for the GPU depends on torch's kernels.
        assert len(passes) == 1
    monkeypatch.setattr(graphs, "EAGER_PASSES", 1000)
    assert list(replies()[:2]) == replayed
