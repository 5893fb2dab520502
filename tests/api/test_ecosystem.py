import json
import sys
from pathlib import Path

import pytest
from endpoint import completion
from helpers import Recorder, train

import etude
from etude import InputError
from etude.tasks.loading import Reading, load_tasks


def load(name, **options):
    return load_tasks(name, Reading(**options), Recorder()).tasks


def test_a_data_set_by_name(write, monkeypatch, tmp_path):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    Path("sums").mkdir()
    for split in ("train", "test"):
        write(f"sums/{split}.jsonl", json.dumps({"question": split, "answer": "1"}))
    assert [load(name)[0].prompt for name in ("hf:./sums", "hf:./sums@test")] == ["train", "test"]
    assert load("hf:./sums", usual_split="test")[0].prompt == "test"
    with pytest.raises(InputError, match="Cannot load the data set"):
        load("hf:./sums@other")


@pytest.mark.slow
def test_reasoning_gym_gives_no_partial_credit(endpoint):
    pytest.importorskip("reasoning_gym")
    name = "gym:chain_sum:size=6,max_terms=2"
    answers = {task.prompt: task.answer for task in load(name)}
    for form, accuracy in (("So the answer is {}.", 1), ("Answer: 1{}", 0)):
        endpoint.answer = lambda body, form=form: completion(
            form.format(answers[body["messages"][-1]["content"]])
        )
        result = etude.eval(name, base_url=endpoint.url, progress=False)
        assert (result.checker, result.accuracy, result.mean_score) == (["gym"], accuracy, accuracy)
    for bad in ("gym:nothing", "gym:chain_sum:nope=1", "gym:chain_sum:size=0"):
        with pytest.raises(InputError):
            load(bad)


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["countdown", "spiral_matrix"])
def test_the_gyms_scorers_never_run_a_models_code(generator):
    pytest.importorskip("reasoning_gym")
    (task,) = load(f"gym:{generator}:size=1")
    replies = ["open('touched', 'w')", f"({task.answer})"]  # Only arithmetic may be bracketed.
    rows = [{**task.fields, "reply": reply} for reply in replies]
    verdicts = etude.grade(rows, progress=False).verdicts
    assert [verdict.correct for verdict in verdicts] == [False, generator == "countdown"]
    assert not Path("touched").exists()


@pytest.mark.slow
def test_tensorboard(model):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = train(model, track="tensorboard", holdout=1, validation=1)
    logged = events.EventAccumulator(str(result.run / "tensorboard")).Reload()
    assert [e.value for e in logged.Scalars("train/reward")] == pytest.approx(
        [s.reward for s in result.steps]
    )
    assert [event.step for event in logged.Scalars("validation/accuracy")] == [0, 3]


@pytest.mark.slow
def test_weights_and_biases_offline(model, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    result = train(model, track="wandb")
    wandb.teardown()
    (log,) = result.run.glob("wandb/offline-run-*/*.wandb")
    assert b"train/reward" in log.read_bytes()


def test_a_missing_extra_says_how_to_install_it(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r"pip install '.\[wandb\]'"):
        train(model, track="wandb")
    assert not Path("runs").exists()
