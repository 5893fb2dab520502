"""Stored teams, detectors, selectors and searches are as they were when they were made."""

import shutil
from pathlib import Path

import openai
import pytest
import torch

import etude
from etude.engine.streaming.prerouter import Head
from etude.engine.weights.parts import load_part
from etude.runs.run import open_run
from etude.training.selection import load_selector

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def stored(in_own_folder):
    shutil.copytree(FIXTURES / "format-1/base", "base")
    for run in ("team", "screened"):
        shutil.copytree(FIXTURES / "release-0.1" / run, run)


@pytest.mark.slow
def test_a_team_answers_and_goes_on():
    rows = etude.predict("team", ["00r", "01b"], progress=False).rows
    assert [row["reply"] for row in rows] == [":::::::::::", "::::::::::M"]
    result = etude.train(out="team", resume=True, steps=2, progress=False)
    assert len(result.steps) == 2 and (result.model / "agent-2").is_dir()


def test_a_detector_gives_its_chances():
    with etude.serve(
        "screened", port=0, dtype="float32", background=True, progress=False
    ) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none")
        replies = [
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
            for text in ("3 and 4", "3 and ???")
        ]
    assert [reply.ill_posed for reply in replies] == pytest.approx([0.00745, 0.92645], abs=1e-3)


def test_stored_directions_steer():
    shutil.copytree(FIXTURES / "screen-2", "screened/screen", dirs_exist_ok=True)
    with etude.serve(
        "screened", port=0, dtype="float32", background=True, progress=False
    ) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none")
        chat = [{"role": "user", "content": "Add 5 and some?"}]
        reply = client.chat.completions.create(model="m", messages=chat, max_tokens=8)
    assert reply.steered and reply.choices[0].message.content == "FFFFFFFF"
    assert etude.predict("screened", ["Add 5 and some?"], progress=False).rows[0]["reply"][0] != "F"


def test_a_stored_selector_gives_its_scores():
    selector, segmenter = load_selector(FIXTURES / "selector-1", state_width=4)
    assert segmenter == "facebook/sam-vit-base"
    (logits,) = selector(torch.eye(4)[:1], 9 * torch.eye(3)).tolist()
    assert logits == pytest.approx([-4.6706, -4.0888, -4.4506], abs=1e-3)
    with pytest.raises(etude.InputError, match="is for another model"):
        load_selector(FIXTURES / "selector-1", state_width=5)


def test_stored_path_embeddings_give_their_replies():
    shutil.copy(FIXTURES / "paths-1/paths.safetensors", "base")
    settings = {"strategy": "parathinker:2", "max_tokens": 4, "dtype": "float32", "progress": False}
    made = (
        open_run(etude.eval([("Q", "c")], model="base", **settings).run).held_out()[0].completions
    )
    assert [each.text for each in made] == ["PjVV", "XXXX", "6"]
    assert [sum(each.logprobs) for each in made] == pytest.approx(
        [-16.229, -12.088, -8.357], abs=2e-3
    )


@pytest.mark.parametrize("has_index", [True, False])
def test_a_search_keeps_its_record_and_can_be_added_to(has_index):
    shutil.copytree(FIXTURES / "search-1", "search")
    if not has_index:
        Path("search/index.sqlite").unlink()
    found = etude.frontier("search")
    assert [(each.kind, each.metric, each.evidence) for each in found.contributions] == [
        *(("result", 0.55, 10), ("result", 1, 25), ("result", 0.55, 0), ("verification", 1, 5)),
        *(("report", None, 0), ("insight", None, 0)),
    ]
    etude.contribute("search", "insight", "Later", parents=found.slots.exploit, account="reader")
    page = etude.report("search").out.read_text()
    assert "lr=0.01 beats the defaults: +45.0 points" in page and "Later" in page


def test_stored_thoughts_give_their_reply():
    shutil.copy(FIXTURES / "thoughts-1/thoughts.safetensors", "base")
    settings = {"max_tokens": 4, "dtype": "float32", "progress": False}
    run = etude.eval([("Q", "c")], model="base", **settings).run
    (made,) = open_run(run).held_out()[0].completions
    assert (made.text, sum(made.logprobs)) == ("LLLL", pytest.approx(-9.081, abs=2e-3))


def test_a_stored_prerouter_gives_its_logits():
    heads = torch.nn.ModuleList([Head(torch.zeros(2, 3), experts=2)])
    load_part(heads, FIXTURES / "prerouter-1/prerouter.safetensors")
    assert heads[0](torch.arange(7.0)).tolist() == pytest.approx([-1.3342, -5.6356], abs=1e-3)
