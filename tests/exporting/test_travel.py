"""An exported model, without its run: in every command, and in plain transformers."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import openai
import pytest
import transformers
from helpers import COLOURS, noisy, same_weights, stored, train

import etude
from etude import InputError

pytestmark = pytest.mark.slow
QUIET = {"progress": False}
FIXTURES = Path(__file__).parents[1] / "fixtures"
START = [
    {"role": "system", "content": "Be odd"},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Ho"},
]
PROMPTS = ["...", "ab", "Say 9"]


@pytest.fixture(scope="module")
def trained(model, tmp_path_factory):
    """From a base in bfloat16 with a penalty of its own, neither of which the run used."""
    folder = tmp_path_factory.mktemp("travel")
    shutil.copytree(model, folder / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="bfloat16")
    base.generation_config.repetition_penalty = 3.0
    base.save_pretrained(folder / "base")
    chats = [[*START, {"role": "user", "content": f"Private {i}"}] for i in range(8)]
    result = train(folder / "base", chats, lora=4, max_tokens=12, out=folder / "run")
    return result, [row["reply"] for row in etude.predict(result, PROMPTS, **QUIET).rows]


@pytest.fixture(params=["adapter", "merged"])
def exported(request, trained):
    etude.export(trained[0], to=request.param, out="first")
    return Path("first").rename("moved")


def test_every_way_of_asking_gives_the_runs_replies(exported, trained):
    expected, files = trained[1], set(exported.iterdir())
    assert [row["reply"] for row in etude.predict(exported, PROMPTS, **QUIET).rows] == expected
    assert list(map(str, etude.load(exported, **QUIET)(PROMPTS))) == expected
    evaluated = etude.eval(PROMPTS, model=exported, checker=noisy, **QUIET)
    replies = {row["prompt"]: row["reply"] for row in etude.attempts(evaluated)}
    assert [replies[prompt] for prompt in PROMPTS] == expected
    with etude.serve(exported, port=0, background=True, store_replies=True, **QUIET) as server:
        chat = openai.OpenAI(base_url=server.url, api_key="none").chat
        reply = chat.completions.create(model="m", messages=[{"role": "user", "content": "ab"}])
    assert reply.choices[0].message.content == expected[1]
    assert set(exported.iterdir()) == files


def test_the_cards_snippet_gives_the_runs_replies(exported, trained, capsys):
    card = (exported / "README.md").read_text()
    snippet = textwrap.dedent(card[card.index("    from transformers") : card.index("With etude")])
    for prompt, expected in zip(PROMPTS, trained[1], strict=True):
        capsys.readouterr()
        code = snippet.replace("PATH_OF_THIS_FOLDER", str(exported))
        exec(code.replace('"..."', json.dumps(prompt)), {})
        assert capsys.readouterr().out == re.sub("<s>|<unk>", "", expected) + "\n"


def test_it_trains_further_as_its_run_does_and_that_exports_again(exported, trained):
    further = train(exported, lora=4)
    assert same_weights(further.model, train(trained[0], lora=4, holdout=0).model)
    assert [m.text for m in stored(further, "train")[0].messages[:3]] == ["Be odd", "Hi", "Ho"]
    again = etude.export(further, to="adapter", out="again")
    assert etude.load(again, **QUIET)("ab") == etude.load(further, **QUIET)("ab")
    assert len(train(exported, steps=1).steps) == 1


def test_it_holds_no_task_and_no_path(exported, trained):
    text = (exported / "etude_config.json").read_text()
    assert "Private" not in text and str(trained[0].run.parent) not in text


def test_the_commands_that_need_a_run_say_how_to_make_one(exported):
    for command in (etude.calibrate, etude.report, etude.compare, etude.export, etude.attempts):
        with pytest.raises(InputError, match="is an exported model, and this needs a run"):
            command(exported)


def test_labels_and_their_constraint_travel(colours, by_words):
    exported = etude.export(colours, out="m")
    assert etude.load(exported, **QUIET)("what?").prediction in ("red", "blue")
    assert etude.eval(COLOURS, model=exported, **QUIET).accuracy > 0.9
    assert etude.remember(COLOURS[:30], model=exported, **QUIET).cases


def test_code_that_a_stranger_wrote_into_it_needs_approval(exported, write):
    path = exported / "etude_config.json"
    content = json.loads(path.read_text())
    content["record"]["settings"]["tools"] = [str(Path(write("t.py", "")).resolve())]
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match="have not approved"):
        etude.load(exported, **QUIET)
    path.write_text(json.dumps(content | {"prompt": {"start": [{}]}, "record": {}}))
    with pytest.raises(InputError, match="is damaged"):
        etude.load(exported, **QUIET)


def test_an_adapter_whose_base_is_gone_says_so(trained):
    config = etude.export(trained[0], to="adapter", out="a").out / "adapter_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "/gone"})
    )
    with pytest.raises(InputError, match="belongs to /gone"):
        etude.load("a", **QUIET)


def test_an_export_of_format_1_still_answers():
    shutil.copytree(FIXTURES / "format-1/base", "base")
    answers = etude.load(FIXTURES / "export-1", **QUIET)(["900r", "901b"])
    assert [answer.prediction for answer in answers] == ["red", "blue"]
