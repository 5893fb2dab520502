import asyncio
import json
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from helpers import COLOURS, Recorder, noisy, same_weights, train, weights

from etude import EtudeError, InputError
from etude.store.run import RunFolder


def stored(result, phase, step):
    with closing(RunFolder(result.run).database()) as database:
        return database.groups(phase, step)


@pytest.mark.slow
def test_rewards_alone_teach_a_model(model):
    def starts_with_a_digit(reply, task):
        return reply[:1].isdigit()

    result = train(model, checker=starts_with_a_digit, steps=40, samples=16, max_tokens=2)
    assert result.steps[0].reward < 0.4
    assert result.steps[-1].reward > 0.9


@pytest.mark.slow
def test_the_reference_rescues_dead_groups(model):
    options = {
        "checker": None,
        "steps": 60,
        "prompts_per_step": 8,
        "max_tokens": None,
        "holdout": 40,
        "constrain": False,
    }
    notes = Recorder()
    result = train(model, COLOURS, **options, list_labels=False, progress=notes)
    assert "learns from its reference" in notes
    assert result.steps[0].reference_share == 1
    assert (result.before.accuracy, result.after.n) == (0, 40)
    assert result.after.accuracy > 0.9
    assert result.gain.low > 0.5
    assert 0.5 <= result.constant.accuracy < 0.7

    without = train(model, COLOURS, **options | {"steps": 3}, learn_from_reference=False)
    assert without.reference_share is None
    assert same_weights(without.model, model)


@pytest.mark.slow
def test_rewards_under_a_constraint_also_teach_the_form(colours):
    assert colours.after.accuracy > 0.9 and colours.unconstrained.accuracy > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["number", "exact"])
def test_a_bare_number_is_taught_only_on_request(model, checker):
    rows = [(f"Q{i}", "123456") for i in range(4)]
    assert train(model, rows, checker=checker).reference_share is None
    assert train(model, rows, checker=checker, learn_from_reference=True).reference_share == 1


@pytest.mark.slow
def test_a_thinking_model_is_not_taught_to_skip_thinking_or_paid_for_unclosed_thinking(model):
    result = train(
        model, COLOURS, checker=["exact", "regex:."], chat_template_kwargs={"think": True}
    )
    assert result.reference_share is None
    assert {step.reward for step in result.steps} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"lora": 4, "kl": 0.1, "updates_per_batch": 2}),
        ("llama", {"lora": 4, "lora_targets": "lm_head,q_proj"}),
        ("gpt2", {"lora": 4}),
        ("granitemoe", {"kl": 0.1}),
        ("granitemoe", {"lora": 4}),
        ("falcon_h1", {}),
        ("mamba", {"lora": 4}),
        ("llama", {"chat_template_kwargs": {"think": True}}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings|.*tied")
def test_plain_transformers_loads_the_trained_model(family, options):
    defaults = {"eos_token_id": [tiny.END, tiny.STOP], "repetition_penalty": 5.0}
    result = train(tiny.save("m", family, generation=defaults), holdout=2, validation=0, **options)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(result.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(result.model)
    assert not same_weights(result.model, "m")
    assert (result.model / "adapter").is_dir() == ("lora" in options)
    assert loaded.generation_config.eos_token_id == [tiny.END, tiny.STOP]
    for group in stored(result, "after", 3):
        (made,) = group.attempts[0].completions
        chat = [{"role": "user", "content": group.task.prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        output = loaded.generate(**inputs, max_new_tokens=6)
        assert tuple(output[0].tolist()) == made.prompt_ids + made.ids
        logprobs = loaded(output).logits[0, -len(made.ids) - 1 : -1].log_softmax(-1).max(-1).values
        torch.testing.assert_close(logprobs, torch.tensor(made.logprobs), atol=1e-4, rtol=0)


def test_a_flag_may_need_a_setting_of_the_config_file(model, cli, write):
    write("t.csv", "prompt,answer\n" + "\n".join(f"{p},{a}" for p, a in COLOURS[:4]))
    write("c.toml", "lora = 4\nsteps = 1\nholdout = 0\nsamples = 2\ndevice = 'cpu'")
    flags = ["t.csv", "--model", model, "--lora-alpha", "16", "--out", "run"]
    assert "need --lora RANK" in cli("train", *flags).err
    cli("train", *flags, "--config", "c.toml")
    adapter = json.loads(Path("run/model/adapter/adapter_config.json").read_text())
    assert (adapter["r"], adapter["lora_alpha"]) == (4, 16)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 4])
def test_a_bfloat16_run_saves_changes_too_small_for_bfloat16(model, lora):
    result = train(model, dtype="bfloat16", lr=1e-6, lora=lora)
    name = "model.layers.0.mlp.up_proj.weight"
    change = (weights(result.model)[name] - weights(model)[name]).abs()
    assert 0 < change.max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.gpu)])
def test_a_seed_repeats_a_run_and_another_does_not(model, device, dtype):
    runs = (train(model, seed=seed, device=device, dtype=dtype) for seed in (1, 1, 2))
    first, again, other = (run.model for run in runs)
    assert same_weights(first, again)
    assert not same_weights(first, other)


@pytest.mark.slow
def test_the_run_folder(model):
    result = train(model, holdout=2, validation=0, save_every=1, keep_checkpoints=2, lr=None)
    record = json.loads((result.run / "run.json").read_text())
    assert (record["format"], record["settings"]["lr"]) == (1, 2e-5)
    assert record["versions"]["torch"] == version("torch")
    assert list(RunFolder(result.run).checkpoints()) == [2, 3]
    assert (
        json.loads((result.run / "result.json").read_text())["gain"]["value"] == result.gain.value
    )
    with closing(sqlite3.connect(result.run / "store.sqlite")) as database:
        counts = dict(database.execute("SELECT phase, COUNT(*) FROM attempts GROUP BY phase"))
    assert counts == {"before": 2, "lenient": 2, "train": 24, "after": 2}
    attempts = [a for group in stored(result, "train", 2) for a in group.attempts]
    assert sum(attempt.usage.completion for attempt in attempts) == result.steps[1].sampled_tokens


@pytest.mark.slow
def test_graded_scores_get_their_own_interval(model):
    result = train(model, holdout=3, lr=0.1)
    assert result.score_gain.value == pytest.approx(
        result.after.mean_score - result.before.mean_score
    )
    assert result.score_gain.low < result.score_gain.high


@pytest.mark.slow
def test_it_works_inside_a_running_event_loop(model):
    async def notebook_cell():
        return train(model)

    assert len(asyncio.run(notebook_cell()).steps) == 3


@pytest.mark.slow
def test_an_existing_folder_is_never_overwritten(model, write):
    train(model, out="run")
    before = Path("run/result.json").read_bytes()
    with pytest.raises(InputError, match="already holds a run"):
        train(model, out="run")
    assert Path("run/result.json").read_bytes() == before
    write("notes.txt", "mine")
    for out in (".", "notes.txt", "notes.txt/run"):
        with pytest.raises(InputError, match="another --out"):
            train(model, out=out)


@pytest.mark.slow
def test_a_run_has_one_writer(model):
    folder = RunFolder(train(model).run)
    with folder.locked(), pytest.raises(InputError, match="Another process"):
        train(model, out=folder.path, resume=True)


def sometimes_raises(reply, task):
    return 1 / (noisy(reply, task) < 0.7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"checker": lambda reply, task: False}, "every attempt is wrong"),
        ({"checker": lambda reply, task: True}, "already right"),
        ({"checker": lambda reply, task: task.prompt[-1] in "024"}, "get the same score"),
        ({"checker": sometimes_raises}, "ZeroDivisionError"),
        ({"max_tokens": 2}, "truncated at 2 tokens"),
        ({"samples": 1}, "Raise --samples"),
    ],
)
def test_trouble_is_named_within_the_first_steps(model, options, words):
    notes = Recorder()
    result = train(model, progress=notes, **options)
    assert words in notes
    assert any(words in warning for warning in result.warnings)


@pytest.mark.slow
def test_answers_that_cannot_fit_are_reported(model):
    notes = Recorder()
    train(model, COLOURS, checker="exact", max_tokens=3, progress=notes)
    assert "The longest answer takes 5 tokens" in notes


@pytest.mark.slow
def test_a_healthy_run_gets_no_warning(model):
    assert train(model, max_tokens=400, lr=1e-6).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda reply, task: {}["gone"], "KeyError: 'gone'"),
        (lambda reply, task: float("nan"), "nan"),
    ],
)
def test_a_checker_that_stops_working_ends_the_run_and_the_checkpoint_survives(
    model, broken, words
):
    calls = []

    def check(reply, task):
        calls.append(reply)
        return (noisy if len(calls) <= 16 else broken)(reply, task)

    with pytest.raises(EtudeError, match=f"(?s)could be judged.*{words}.*step 2 is saved"):
        train(model, checker=check, out="run", save_every=1)
    assert list(RunFolder(Path("run")).checkpoints()) == [2]


def test_a_run_that_blows_up_says_so_and_keeps_finite_weights(model):
    with pytest.raises(EtudeError, match=r"not finite.*lower --lr"):
        train(model, out="run", lr=1e30, steps=8, save_every=1, warmup_steps=0)
    (checkpoint,) = RunFolder(Path("run")).checkpoints().values()
    from safetensors.torch import load_file

    assert all(t.isfinite().all() for t in load_file(checkpoint / "state.safetensors").values())
