import random
from functools import partial

import pytest
import torch
from helpers import COLOURS, same_weights, stopped_and_resumed, teach
from safetensors.torch import load_file

import etude
from etude import InputError
from etude.core.parallel import EMBEDDINGS_FILE
from etude.engine.parallel.runner import PathRunner
from etude.runs.run import open_run

distill = partial(teach, "distill", method="parathinker", checker="exact", list_labels=False)
ROWS = [{"prompt": f"Q{n}", "traces": ["a", "bb"], "fusion": "c"} for n in range(12)]


def test_it_learns_every_path_and_no_tag(model, monkeypatch):
    taught, forward = [], PathRunner.forward

    def watched(runner, sequences, *more):
        taught.extend(sequences)
        return forward(runner, sequences, *more)

    monkeypatch.setattr(PathRunner, "__call__", watched)
    result = distill(model, ROWS, holdout=0, epochs=3)
    assert result.strategy == "parathinker:2"
    assert sorted({len(sequence.targets) for sequence in taught}) == [2, 3]
    assert all(table.flatten(1).any(1).all() for table in embeddings(result).values())


def embeddings(result):
    return load_file(result.model / EMBEDDINGS_FILE)


@pytest.mark.slow
def test_a_summary_learns_to_read_its_paths(model):
    """The paths choose letters at random, and the summary says whether any chose b."""
    chance = random.Random(0)
    traces = [chance.choices("aaab", k=2) for _ in range(64)]
    rows = [
        {"prompt": f"Q{n % 4}", "traces": two, "fusion": "y" if "b" in two else "n"}
        for n, two in enumerate(traces)
    ]
    run = distill(model, rows, holdout=0, validation=0, epochs=40, constrain=False).run
    asked = etude.eval(
        [("Q1", "y")], model=run, keep_trained=True, samples=40, temperature=0.5, progress=False
    )
    attempts = open_run(asked.run).held_out()[0].attempts
    said = [
        ([made.text for made in attempt.completions[:2]], attempt.reply) for attempt in attempts
    ]
    assert {reply for _, reply in said} == {"y", "n"}
    assert sum(("b" in paths) == (reply == "y") for paths, reply in said) >= 38


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 2])
def test_it_resumes_and_answers_as_it_was_measured(model, lora):
    call = partial(distill, model, ROWS, holdout=4, steps=4, prompts_per_step=2, lora=lora)
    whole, broken = call(out="whole"), stopped_and_resumed(call, 2)
    assert same_weights(whole.model, broken.model)
    assert all(table.equal(embeddings(broken)[name]) for name, table in embeddings(whole).items())
    etude.export("whole", out="exported")
    replies = [
        etude.predict(source, ["Q77"], progress=False).rows[0]["reply"]
        for source in ("whole", "exported")
    ]
    assert replies[0] == replies[1]
    assert etude.eval([("Q77", "c")], model="whole", strategy="once", progress=False).n == 1


def test_what_it_refuses(model):
    with pytest.raises(InputError, match=r"1 to 8 replies.* has 0 traces"):
        distill(model, [("Q", "a"), ("R", "b")], holdout=0)
    with pytest.raises(InputError, match="has 9 traces"):
        distill(model, [{"prompt": "Q", "traces": list("abcdefghi"), "fusion": "c"}], holdout=0)
    with pytest.raises(InputError, match="needs a local model from etude distill"):
        etude.eval([("Q", "a")], model=model, strategy="parathinker", progress=False)


def test_only_its_own_method_goes_on_from_it(model):
    first = distill(model, ROWS, holdout=0)
    second = distill(first.run, ROWS, holdout=0, options={"embedding_lr": 1e-9})
    torch.testing.assert_close(embeddings(second), embeddings(first))
    with pytest.raises(InputError, match="thinks in parallel paths"):
        etude.train(model=first.run, progress=False)


def test_paths_share_the_context_and_may_reason_about_a_label(model):
    rows = [
        {"prompt": p, "traces": ["it looks warm " * 5] * 8, "fusion": a} for p, a in COLOURS[:24]
    ]
    result = distill(model, rows, holdout=2, validation=0, max_tokens=2, steps=1, checker=None)
    assert len(result.steps) == 1 and result.constraint is None
