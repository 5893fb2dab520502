"""Streamed experts, smaller caches, latent steps and longer contexts, as a user reaches them."""

import json
from pathlib import Path

import pytest
import tiny
import torch
from helpers import COLOURS, StopAt, same_weights
from safetensors.torch import load_file

import etude
from etude import InputError
from etude.runs.run import open_run
from etude.training.spectral_shift import scale_for, shifted

pytestmark = pytest.mark.usefixtures("blank_reports")
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3}
ROWS = [{"prompt": text, "answer": label} for text, label in COLOURS[:60]]
WORKED = [row | {"reply": f"It ends so.\nSo it is.\n{row['answer']}"} for row in ROWS]
QUICK = {"holdout": 8, "list_labels": False, "embedder": "none", "progress": False}
QUICK |= {"device": "cpu", "dtype": "float32"}


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def replies(model, **settings):
    result = etude.predict(model, [row["prompt"] for row in ROWS[:6]], progress=False, **settings)
    return [row["reply"] for row in result.rows]


def test_streamed_experts_answer_the_same_and_a_run_remembers_them(cli, write):
    model = tiny.save("m", "granitemoe", **SIZES)
    tasks = write("t.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS[:6]))
    asked = ("eval", str(tasks), "--model", model, "--max-tokens", "6", "--no-constrain", "--json")
    whole = cli(*asked).json["run"]
    pooled = cli(*asked, "--expert-memory", "200KB").json["run"]
    rounded = cli(*asked, "--expert-memory", "200KB", "--expert-bits", "4").json["run"]
    assert replies(whole) == replies(pooled) != replies(rounded)
    assert replies(rounded) == replies(whole, expert_memory="1MB", expert_bits=4)
    assert replies(rounded) == replies(pooled, expert_bits=4)


@pytest.mark.slow
def test_distill_trains_a_prerouter_and_an_adapter_that_recovers():
    lossy = {"expert_memory": "1MB", "expert_bits": 4, "expert_routing": "predicted"}
    settings = QUICK | lossy | {"model": tiny.save("m", "granitemoe", **SIZES), "steps": 30}
    settings |= {"lr": 3e-3, "options": {"prerouter_lr": 0.01}, "save_every": 10}
    result = etude.distill(ROWS, out="a", **settings)
    first, last = result.steps[0].measures, result.findings["experts"]
    assert last["kl"] < first["experts/kl"] / 2 and last["recall"] > first["experts/recall"]
    assert "the prerouter foresees" in str(result)
    files = {path.name for path in result.model.glob("*.safetensors")}
    assert files == {"adapter_model.safetensors", "prerouter.safetensors"}
    again = etude.eval(model="a", progress=False)
    assert json.loads(Path(again.run, "run.json").read_text())["settings"]["expert_bits"] == 4
    assert again.accuracy == result.after.accuracy

    with pytest.raises(KeyboardInterrupt):
        etude.distill(ROWS, out="b", **settings | {"progress": StopAt(15)})
    resumed = etude.distill(out="b", resume=True, progress=False)
    for name in files:
        torch.testing.assert_close(load_file(resumed.model / name), load_file(result.model / name))
    with pytest.raises(InputError, match="Only etude can run"):
        etude.export("a", to="merged")
    with pytest.raises(InputError, match="cannot be trained further"):
        etude.train(ROWS, model="a")


def test_a_prerouter_that_only_prefetches_changes_no_reply():
    model = tiny.save("m", "mixtral", **SIZES)
    settings = QUICK | {"constrain": False, "system": "", "max_tokens": 6}
    run = etude.distill(ROWS, model=model, expert_memory="300KB", steps=2, **settings)
    assert run.best_step == 2 and "kl" not in run.findings["experts"]
    asked = {name: settings[name] for name in ("constrain", "system", "max_tokens", "list_labels")}
    whole = etude.eval(ROWS[:6], model=model, progress=False, **asked).run
    assert replies(run.run) == replies(whole)


@pytest.mark.slow
@pytest.mark.parametrize(("thoughts", "lora"), [(0, 0), (1, 0), (1, 8)])
def test_latent_steps_take_the_place_of_written_ones(model, thoughts, lora):
    settings = QUICK | {"latent_steps": 2, "options": {"thoughts": thoughts}, "steps": 80}
    result = etude.distill(
        WORKED, model=model, reply_column="reply", lr=0.01, lora=lora, **settings
    )
    served = etude.eval(model=str(result.run), progress=False).run
    own, again = (
        {
            group.task.prompt: sum(group.completions[0].logprobs)
            for group in open_run(run).held_out()
        }
        for run in (result.run, served)
    )
    assert own == pytest.approx(again, abs=1e-3)
    if lora:
        return
    assert result.after.accuracy == 1 and len(result.steps) == 80
    assert [reply.strip() for reply in replies(result.run)] == [row["answer"] for row in ROWS[:6]]
    exported = etude.export(result.run, to="merged").out
    assert ("Only etude can run" in (exported / "README.md").read_text()) == bool(thoughts)
    if thoughts:
        assert "after another question's" in str(result)
        usage = etude.eval(ROWS[:1], model=str(exported), progress=False).tokens
        assert usage.total - usage.prompt == 2 + 2 + len(ROWS[0]["answer"]) + 1
        with pytest.raises(InputError, match="Only etude can run latent steps"):
            etude.export(result.run, to="gguf")


def test_the_shift_is_that_of_the_worked_example():
    found = shifted(torch.tensor([[1.0, 2], [3, 6]]), scale_for(8192, 32768))
    assert found.tolist() == [[2, 2.5], [3, 4.5]]


def test_extending_the_context_shifts_only_the_decay_projections_and_slows_them(write):
    model = tiny.save("m", "qwen3_5_text", max_position_embeddings=16)
    text = write("text.txt", " ".join(f"{q} is {a}." for q, a in COLOURS))
    settings = QUICK | {"model": model, "extend_context": 64, "holdout": 0, "schedule": "constant"}
    settings |= {"warmup_steps": 0, "weight_decay": 0}

    def weights(**changes):
        return load_file(etude.distill(text, **settings | changes).model / "model.safetensors")

    start, unmoved = load_file(Path(model, "model.safetensors")), weights(steps=1, lr=0)
    (changed,) = (name for name in start if not torch.equal(start[name], unmoved[name]))
    assert changed.endswith("in_proj_a.weight")
    torch.testing.assert_close(unmoved[changed], shifted(start[changed], 0.5))
    stepped = weights(steps=1, lr=0.01)
    moves = {n.split(".", 4)[-1]: float((stepped[n] - unmoved[n]).abs().max()) for n in start}
    assert moves["in_proj_a.weight"] == pytest.approx(0.005, rel=0.01)
    assert moves["in_proj_b.weight"] == pytest.approx(0.01, rel=0.01)
    assert moves["A_log"] == moves["dt_bias"] == 0

    whole = etude.distill(text, steps=4, **settings)
    assert json.loads((whole.model / "config.json").read_text())["max_position_embeddings"] == 64
    for stop in (1, 2):
        stopping = {"steps": 4, "progress": StopAt(stop), "out": f"stop{stop}"}
        with pytest.raises(KeyboardInterrupt):
            etude.distill(text, **settings | stopping)
        resumed = etude.distill(out=f"stop{stop}", resume=True, progress=False)
        assert same_weights(resumed.model, whole.model)


def test_a_recipe_extends_a_context_on_passages_that_fill_it(write):
    tiny.save("m", "qwen3_5_text", max_position_embeddings=2100)
    write("book.txt", " ".join(f"{q} is {a}." for q, a in COLOURS * 3))
    stage = 'do = "text"\ntasks = "book.txt"\nextend-context = 2500\nsteps = 1\nholdout = 0'
    etude.recipe(write("r.toml", f'model = "m"\n[[stage]]\n{stage}'), out="r", progress=False)
    (config,) = Path("r").glob("*/model/config.json")
    assert json.loads(config.read_text())["max_position_embeddings"] == 2500


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"latent_steps": 2}, "These have one line each"),
        ({"latent_steps": 2, "method": "sft"}, "a method of its own"),
        ({"method": "coconut"}, "needs --latent-steps"),
        ({"extend_context": 1024}, "Gated DeltaNet"),
        ({"extend_context": 1024, "lora": 4}, "no --lora"),
        ({"expert_memory": 1, "validation": 5}, "give no --validation"),
        ({"expert_bits": 4}, "need --expert-memory"),
    ],
)
def test_distill_refuses(model, changes, message):
    with pytest.raises(InputError, match=message):
        etude.distill(ROWS, model=model, **QUICK | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kv_bits": 5}, "kv-bits"),
        ({"kv_keys": 99}, "needs --kv-disk"),
        ({"kv_bits": 8, "kv_disk": "."}, "not both"),
        ({"kv_bits": 8, "base_url": "http://localhost:1/v1"}, "--kv-bits is for a local model"),
    ],
)
def test_eval_refuses(model, changes, message):
    with pytest.raises(InputError, match=message):
        etude.eval(ROWS, model=model, **changes)
