"""Who answers for a run of labels, in `predict`, `serve` and `calibrate`."""

import math
import shutil
from pathlib import Path

import openai
import pytest
from helpers import COLOURS, Recorder, stored, task

import etude
from etude import InputError, Progress
from etude.engine.model import LocalModel
from etude.rivals.blend import Blend
from etude.rivals.kept import FILE, save_rival
from etude.rivals.rival import fit_rival
from etude.store.feedback import graded_in
from etude.store.run import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_reports")]

QUIET = {"progress": False}
RIVAL = Blend(1.0)
RIVAL_WINS = Blend(0.5, model_temperature=1000)
MODEL_WINS = Blend(0.5, rival_temperature=1000)
CONTRARY = {"red": "blue", "blue": "red"}


@pytest.fixture(scope="module")
def contrary():
    """A rival that says blue wherever the model says red."""
    tasks = [task(prompt, CONTRARY[label]) for prompt, label in COLOURS]
    return fit_rival(tasks, checkers=["exact"], embedder="none", progress=Progress())


@pytest.fixture
def run_with(colours, contrary):
    def run_with(blend):
        run = Path(shutil.copytree(colours.run, "run"))
        save_rival(run, contrary, blend)
        RunFolder(run).write("result.json", RunFolder(run).result() | {"answerer": blend.answerer})
        return run

    return run_with


def predicted(run, prompts=("100r", "101b"), **settings):
    return [row["prediction"] for row in etude.predict(run, list(prompts), **QUIET | settings).rows]


def ask(server, prompt="100r", system=None, **fields):
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": prompt})
    client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
    return client.chat.completions.create(model="any", messages=messages, **fields)


def serving(run, **settings):
    return etude.serve(run, port=0, background=True, **QUIET | settings)


def test_predict_gives_the_figure_that_training_reported_as_served(colours):
    tasks = stored(colours.run, "test")
    found = predicted(colours.run, [each.prompt for each in tasks])
    right = sum(label == each.answer for label, each in zip(found, tasks, strict=True))
    assert right / len(tasks) == colours.served.accuracy


@pytest.mark.parametrize(
    ("blend", "labels"),
    [
        (Blend(), "red blue"),
        (MODEL_WINS, "red blue"),
        (RIVAL_WINS, "blue red"),
        (RIVAL, "blue red"),
    ],
)
def test_the_runs_choice_answers(run_with, blend, labels):
    run = run_with(blend)
    assert predicted(run) == labels.split()
    with serving(run) as server:
        reply, chunks = ask(server), list(ask(server, stream=True))
    assert reply.choices[0].message.content == labels.split()[0]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == labels.split()[0]
    assert getattr(reply, "answerer", "model") == blend.answerer


def test_the_rival_alone_needs_no_model(run_with, monkeypatch):
    run = run_with(RIVAL)
    monkeypatch.delattr(LocalModel, "__init__")
    assert predicted(run) == ["blue", "red"]


def test_labels_are_scored_in_batches(run_with, monkeypatch):
    run, sizes, logprobs = run_with(RIVAL_WINS), [], LocalModel.logprobs
    monkeypatch.setattr(LocalModel, "logprobs", lambda m, s: sizes.append(len(s)) or logprobs(m, s))
    assert predicted(run, [prompt for prompt, _ in COLOURS]) == [CONTRARY[c] for _, c in COLOURS]
    assert sum(sizes) == 2 * len(COLOURS) and len(sizes) < 10


def test_the_model_can_be_asked_alone_and_eval_always_does(run_with):
    run, notes = run_with(RIVAL_WINS), Recorder()
    assert predicted(run, rival=False) == ["red", "blue"]
    assert predicted(run, constrain=False, progress=notes) != ["blue", "red"]
    assert "With this --no-constrain, the model answers without" in notes
    assert etude.eval(model=run, progress=notes).accuracy == 1
    assert "This measures the model alone. predict and serve answer with the blend" in notes
    assert "compared by its model alone" in " ".join(etude.compare(run).warnings)
    with serving(run, strategy="vote:3", progress=notes) as server:
        assert ask(server, seed=0).choices[0].message.content == "red"
    assert "With this --strategy" in notes

    (run / FILE).write_bytes(b"")
    with pytest.raises(InputError, match=r"damaged.*--no-rival"):
        predicted(run)
    assert predicted(run, rival=False) == ["red", "blue"]


def test_a_request_that_the_blend_cannot_meet_goes_to_the_model(run_with):
    label = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"const": 1}}}
    with serving(run_with(RIVAL_WINS)) as server:
        for fields in (
            {"temperature": 0.1},
            {"n": 2},
            {"logprobs": True},
            {"max_tokens": 2},
            {"system": "Be brief"},
            {"response_format": label},
        ):
            assert ask(server, **fields).answerer == "model"
        for fields in ({"max_tokens": 5}, {"max_tokens": 99}, {"stop": "\n"}, {"system": "Hue"}):
            assert ask(server, **fields).choices[0].message.content == "blue"


def test_feedback_holds_both_sides_chances_of_the_label_that_was_served(run_with, contrary):
    run = run_with(RIVAL_WINS)
    with serving(run) as server:
        own = ask(server, logprobs=True, top_logprobs=2).choices[0].logprobs.content[0]
        client = openai.OpenAI(base_url=server.url, api_key="none")
        for reply in (ask(server), ask(server, temperature=0.1)):
            client.post("/feedback", body={"id": reply.id, "correct": True}, cast_to=object)
    alone, blended = graded_in(run / "feedback.sqlite")
    # Under the constraint, the first letter decides.
    by_model = {each.token: each.logprob for each in own.top_logprobs}["b"]
    by_rival = math.log(contrary.probabilities([task("100r")])[0]["blue"])
    assert blended.logprobs == pytest.approx([by_rival, by_model], abs=0.05)
    assert (blended.answer, alone.answer) == ("blue", "red") and blended.mark and not alone.mark


@pytest.mark.parametrize("blend", [RIVAL_WINS, RIVAL])
def test_a_confidence_is_about_the_answer_that_is_served(run_with, blend):
    """The model is always right, and what is served is always wrong."""
    run, notes = run_with(blend), Recorder()
    assert etude.calibrate(run, signals="logprob", **QUIET).accuracy == 0
    (row,) = etude.predict(run, ["100r"], **QUIET).rows
    assert row["prediction"] == "blue" and row["confidence"] < 0.2
    with serving(run) as server:
        assert round(ask(server).confidence, 4) == row["confidence"]
    assert "confidence" not in etude.predict(run, ["100r"], rival=False, **QUIET).rows[0]

    assert etude.calibrate(run, signals="logprob", rival=False, **QUIET).accuracy == 1
    assert etude.predict(run, ["100r"], rival=False, **QUIET).rows[0]["confidence"] > 0.8
    for other in ({}, {"rival": False, "constrain": False}):
        assert "confidence" not in etude.predict(run, ["100r"], progress=notes, **other).rows[0]
    assert "The calibration is for other weights, files or settings" in notes
