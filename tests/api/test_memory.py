"""Whole runs under the memory plan, on each device."""

import json
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from helpers import COLOURS, PROMPTS, Recorder, load, same_weights, train, weights

import etude
from etude.core.sampling import TokenSequence
from etude.engine import model as model_module
from etude.engine.weights.loading import Lora
from etude.training import optimiser


@pytest.mark.slow
def test_a_run_that_cannot_fit_is_refused_before_it_loads_or_writes(cli, model, monkeypatch):
    monkeypatch.delattr(model_module, "load_model")
    ran = cli("train", "--model", model, "--memory", 0.5, "--out", "run")
    assert ran.status == 2
    assert "needs at least" in ran.err and "the budget is 0.5 GB" in ran.err
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_prompt_that_the_memory_cannot_hold_is_named():
    folder = tiny.save("m", max_position_embeddings=100_000)
    rows = [*PROMPTS, {"prompt": "a" * 50_000}]
    with pytest.raises(etude.InputError, match=r"7: the prompt .* takes 50,0\d\d tokens"):
        train(folder, rows, memory=0.85)
    rows[-1] = {"prompt": "a" * 3000}
    train(folder, rows, steps=1, out="run")
    with pytest.raises(etude.InputError, match="7: the prompt"):
        train(folder, rows, steps=2, out="run", resume=True, memory=0.81)
    assert Path("run/result.json").exists()


@pytest.mark.slow
def test_predict_leaves_out_only_the_row_that_the_memory_cannot_hold():
    run = train(tiny.save("m", max_position_embeddings=100_000), steps=1).run
    rows, notes = [{"prompt": "a" * 50_000}, *PROMPTS], Recorder()
    replies = [row["reply"] for row in etude.predict(run, rows, memory=0.81, progress=notes).rows]
    assert not replies[0] and any(replies[1:])
    assert "item 1 gets no answer" in notes


@pytest.mark.slow
def test_a_run_resumes_under_another_budget(model):
    def plan():
        return json.loads(Path("run/run.json").read_text())["plan"]

    train(model, out="run", steps=1)
    before = plan()
    train(model, out="run", resume=True, steps=2)
    assert plan() == before
    assert len(train(model, out="run", resume=True, steps=3, memory=0.803).steps) == 3
    assert plan()["batch_tokens"] < before["batch_tokens"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_streamed_optimiser_makes_the_same_updates(model, device, dtype, monkeypatch):
    def trained(streamed, resume_from=None):
        local = load(model, device, dtype, streamed=streamed)
        adam = optimiser.Optimiser(local, max_grad_norm=1, weight_decay=0.1)
        if resume_from:
            adam.restore(resume_from)
        for step in range(local.version, 3):
            torch.manual_seed(step)
            for weight in local.trainable().values():
                weight.grad = torch.randn(weight.shape).to(device)
            adam.step(0.1)
            states.append({name: value.cpu().clone() for name, value in adam.state().items()})
        assert {w.device.type for w in adam.weights.values()} == {"cpu" if streamed else device}
        return states[-1], local.trainable()

    states = []
    monkeypatch.setattr("etude.engine.cpu.library.load", lambda: "only torch's optimiser streams")
    monkeypatch.setattr(optimiser, "STREAMED_BYTES", 10_000)
    monkeypatch.setattr("etude.engine.memory.offload.SMALL_BYTES", 4096)
    expected = trained(False)
    torch.testing.assert_close(trained(True), expected, atol=0, rtol=0)
    torch.testing.assert_close(trained(True, resume_from=states[0]), expected, atol=0, rtol=0)


def test_a_streamed_step_has_the_worked_value(model):
    local = load(model, streamed=True)
    adam = optimiser.Optimiser(local, max_grad_norm=0, weight_decay=0.1)
    for name, weight in local.trainable().items():
        adam.weights[name].fill_(1)
        weight.grad = torch.full_like(weight, 0.5)
    adam.step(0.1)
    assert all(weight.allclose(torch.tensor(0.89)) for weight in local.trainable().values())


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 4])
def test_a_model_saved_by_way_of_the_disk_is_the_same(lora, monkeypatch):
    tiny.model().bfloat16().save_pretrained("m")
    tiny.tokenizer().save_pretrained("m")
    expected = train("m", dtype="bfloat16", lora=lora)
    monkeypatch.setattr(model_module, "OVERHEAD", {"cpu": float("inf")})
    spilled = train("m", dtype="bfloat16", lora=lora)
    assert same_weights(spilled.model, expected.model)
    assert {w.dtype for w in weights(spilled.model).values()} == {torch.float32}
    assert len({(run.model / "config.json").read_text() for run in (spilled, expected)}) == 1
    assert {p.name for p in spilled.model.iterdir()} == {p.name for p in expected.model.iterdir()}


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@torch.no_grad()
def test_the_saved_four_bit_model_is_the_one_that_was_measured(family, device):
    pytest.importorskip("bitsandbytes")
    folder = tiny.save("m", family, hidden_size=64, intermediate_size=128)
    local = load(folder, device, lora=Lora(4, 8, (), 0), four_bit=True)
    assert local.plain_reason is None
    for weight in local.trainable().values():
        weight += 0.05
    sequence = TokenSequence.of_reply([1, 5], range(10, 40))
    measured = local.runner([sequence], 1).logprobs.cpu()
    local.save(Path("saved"), local.master_weights())

    def distance(name):
        logits = transformers.AutoModelForCausalLM.from_pretrained(name)(
            torch.tensor([sequence.ids])
        ).logits
        return (logits[0, 1:-1].log_softmax(-1)[range(30), sequence.ids[2:]] - measured).abs().max()

    assert distance("saved") < 0.02 < 0.2 < distance(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"dtype": "bfloat16"}, marks=pytest.mark.gpu, id="full"),
        pytest.param({"dtype": "bfloat16", "lora": 8}, marks=pytest.mark.gpu, id="lora"),
        pytest.param(
            {"dtype": "bfloat16", "lora": 8, "four_bit": True}, marks=pytest.mark.gpu, id="four-bit"
        ),
        pytest.param({"dtype": "float32", "lora": 8}, marks=pytest.mark.gpu, id="lora-float32"),
        pytest.param({"device": "cpu", "lora": 8, "four_bit": True}, id="four-bit-cpu"),
    ],
)
def test_a_whole_run_learns(options):
    if options.get("four_bit"):
        pytest.importorskip("bitsandbytes")
    folder = tiny.save("m", hidden_size=64, intermediate_size=128)
    settings = {"steps": 60, "prompts_per_step": 8, "max_tokens": None, "holdout": 40}
    settings["constrain"] = False
    result = train(
        folder, COLOURS, checker=None, list_labels=False, **{"device": "cuda"} | settings | options
    )
    assert result.before.accuracy < 0.1 < 0.8 < result.after.accuracy
