import json
import math
from functools import partial

import pytest
import tiny
import transformers
from helpers import COLOURS, same_weights, stopped_and_resumed, stored, teach, weights

import etude
from etude import InputError
from etude.engine.forward.tree import PrefixTree
from etude.tasks.given import given_of
from etude.training import compo

prefer = partial(teach, "prefer")
PAIRS = [
    {"prompt": p, "chosen": a, "rejected": "blue" if a == "red" else "red"} for p, a in COLOURS[:60]
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dpo", "simpo"])
def test_held_out_pairs_come_to_be_ranked_rightly(model, cli, write, name):
    write("pairs.json", json.dumps(PAIRS))
    result = cli(
        "prefer",
        "pairs.json",
        "--model",
        model,
        "--method",
        name,
        "--lr",
        3e-3,
        "--steps",
        40,
        "--holdout",
        20,
        "--json",
    ).json
    assert (
        result["after"]["accuracy"] == 1
        and result["verdict"] == "The model ranks held-out pairs better."
    )
    assert {"margin", "chosen_logprob"} <= result["steps"][0]["measures"].keys()
    if name == "dpo":  # The reference is scored in float32, and training may round more.
        assert result["steps"][0]["loss"] == pytest.approx(math.log(2), abs=1e-3)


@pytest.mark.slow
def test_a_pairs_prompt_is_computed_once(model, monkeypatch):
    sizes, of = [], PrefixTree.of
    monkeypatch.setattr(
        PrefixTree, "of", lambda sequences: sizes.append(len(of(sequences).tokens)) or of(sequences)
    )
    prefer(
        model, [{"prompt": "x" * 200, "chosen": "a", "rejected": "b"}], holdout=0, batch_tokens=50
    )
    assert 200 < sizes[-1] < 250


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [
        {"Question": "Q", "Better": "a", "WORSE": "b"},
        {"prompt": chat("Q"), "chosen": chat("", "a")[1:], "rejected": chat("", "b")[1:]},
        {"prompt": "Q", "chosen": chat("Q", "a"), "rejected": chat("Q", "b")},
        {"chosen": chat("Q", "a"), "rejected": chat("Q", "b")},
        {"chosen": "\n\nHuman: Q\n\nAssistant: a", "rejected": "\n\nHuman: Q\n\nAssistant: b"},
        {
            "prompt": "Q",
            "chosen": chat("", "a")[1],
            "rejected": [{"from": "gpt", "value": "b"}],
            "category": "x",
        },
    ],
)
def test_layouts_of_a_pair(model, row):
    run = prefer(model, [row], holdout=0).run
    assert [(t.prompt, len(t.messages), given_of(t)) for t in stored(run, "train")] == [
        ("Q", 1, [["a", "b"]])
    ]
    assert json.loads((run / "run.json").read_text())["measure"] == "ranking"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        (None, {}, "Give pairs or a run"),
        (COLOURS, {}, "named chosen and rejected"),
        ([{"prompt": "Q", "chosen": "a", "rejected": "a"}], {}, "two different replies"),
        ([{"chosen": "a", "rejected": "b"}], {}, "has no prompt"),
        (PAIRS, {"chosen_column": "best"}, "no column 'best' .--chosen-column"),
        (PAIRS, {"method": "compo", "options": {"margin": 1e-9}}, "No pair is within the margin"),
        (PAIRS, {"method": "compo", "dtype": "bfloat16"}, "Use --dtype float32"),
        (PAIRS, {"options": {"gamma": 1}}, "Its options are beta"),
    ],
)
def test_refusals(model, rows, settings, words):
    with pytest.raises(InputError, match=words):
        prefer(model, rows, **settings)


@pytest.mark.slow
def test_pairs_from_a_run_are_measured_by_its_checker(colours):
    result = teach("prefer", None, colours.run, steps=2)
    assert result.before == colours.before and result.constant is not None
    assert all(
        t.answer in chosen.lower() for t in stored(result.run, "train") for chosen, _ in given_of(t)
    )


@pytest.mark.slow
def test_pairs_with_tasks_to_test_on(model):
    result = prefer(model, PAIRS, test=COLOURS[60:80], steps=1)
    assert result.after.n == 20 and result.lenient is not None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "more"),
    [("llama", {}), ("qwen2", {}), ("llama", {"lora": 2})],
)
def test_compo_changes_only_the_output_matrix_and_that_is_what_is_saved(family, more, monkeypatch):
    monkeypatch.setattr(compo, "LEAST_SHARE", 0)  # Few directions help a random model.
    folder = tiny.save("m", family)
    options = {"margin": 1000, "pairs": 12, "draws": 400}
    result = prefer(
        folder, PAIRS, method="compo", options=options, holdout=20, validation=0, **more
    )
    old, new = weights(folder), weights(result.model)
    assert [name for name in new if not new[name].equal(old.get(name, -new[name]))] == [
        "lm_head.weight"
    ]
    effect = result.findings["compo"]
    assert effect["pairs"] == 12 and effect["chosen_change"] > effect["rejected_change"]
    saved = transformers.AutoModelForCausalLM.from_pretrained(result.model)
    assert not saved.lm_head.weight.equal(saved.get_input_embeddings().weight)
    again = prefer(str(result.model), PAIRS, lr=0, steps=1)
    assert again.loss.before == pytest.approx(result.loss.after, abs=1e-4)
    assert result.loss.after != result.loss.before
    with pytest.raises(InputError, match="has no adapter"):
        etude.export(result.run, to="adapter")


@pytest.mark.slow
def test_compo_resumes_exactly_in_either_stage(model):
    options = {"margin": 3, "pairs": 8, "draws": 400}
    call = partial(prefer, model, PAIRS, method="compo", options=options, steps=3, holdout=0)
    whole = call(out="whole")
    assert [step.loss is None for step in whole.steps] == [False] * 3 + [True] * 8
    assert any(step.measures.get("accepted_share") for step in whole.steps[:8])
    for steps in (2, 8):
        assert same_weights(whole.model, stopped_and_resumed(call, steps, f"broken-{steps}").model)
    with pytest.raises(InputError, match="a stage that is over"):
        call(out="whole", resume=True, steps=5)
