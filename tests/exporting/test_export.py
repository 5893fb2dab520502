import json
from pathlib import Path

import peft
import pytest
import torch
import transformers
from helpers import COLOURS, group, same_weights, train

import etude
from etude import EtudeError, InputError
from etude.exporting.attempts import pair_rows
from etude.exporting.ollama import modelfile


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.slow
def test_the_merged_model_has_a_card_with_its_figures(colours, cli, model):
    assert cli("export", colours.run, "--to", "merged", "--out", "a/b").status == 0
    assert same_weights("a/b", colours.model)
    card = Path("a/b/README.md").read_text()
    assert f"| 40 | {colours.before.accuracy:.1%} | {colours.after.accuracy:.1%} |" in card
    assert '"content": "Hue"' in card
    assert str(Path(model).parent) not in card
    assert "already exists" in cli("export", colours.run, "--out", "a/b").err


@pytest.mark.slow
def test_the_adapter_gives_the_merged_models_logits(model):
    result = train(model, lora=4)
    folder = etude.export(result.run, to="adapter").out
    assert not (folder / "model.safetensors").exists()
    ids = torch.tensor([[1, 9, 8]])
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(folder)(ids).logits
    merged, base = map(transformers.AutoModelForCausalLM.from_pretrained, (result.model, model))
    torch.testing.assert_close(adapted, merged(ids).logits, atol=1e-4, rtol=0)
    assert (adapted - base(ids).logits).abs().max() > 0.01


@pytest.mark.slow
def test_attempts_are_right_distinct_and_never_held_out(colours):
    chats = lines(etude.export(colours.run, to="chat", out="chat.jsonl").out)
    pairs = lines(etude.export(colours.run, to="pairs", out="pairs.jsonl").out)
    held_out = {task.prompt for task in etude.compare(colours.run).fixed_tasks}
    answers = dict(COLOURS)
    assert chats and pairs and len({json.dumps(row) for row in chats}) == len(chats)
    for system, user, reply in [row["messages"] for row in chats] + [
        r["prompt"] + r["chosen"] for r in pairs
    ]:
        assert system["content"] == "Hue" and user["content"] not in held_out
        assert reply["content"].lower().strip(" .,:?_\n") == answers[user["content"]]
    assert all(row["rejected"] != row["chosen"] for row in pairs)


def test_no_pair_comes_from_a_failed_checker():
    assert list(pair_rows([group([1.0, None]), group([0.0, 0.0])])) == []


@pytest.mark.slow
def test_gguf_goes_through_the_users_converter(colours, write):
    write(
        "convert_hf_to_gguf.py", "import sys\nopen(sys.argv[3], 'w').write(' '.join(sys.argv[1:]))"
    )
    folder = etude.export(colours.run, to="gguf", converter=".", gguf_type="q8_0", out="g").out
    called = (folder / "model.gguf").read_text().split()
    assert (called[0], called[-1]) == (str(colours.model), "q8_0")
    text = (folder / "Modelfile").read_text()
    for part in (
        "FROM ./model.gguf",
        'SYSTEM """Hue"""',
        'PARAMETER stop "<end>"',
        '{{ "<end><s>a:" }}',
    ):
        assert part in text
    write("convert_hf_to_gguf.py", "import not_installed")
    with pytest.raises(EtudeError, match="--converter-python"):
        etude.export(colours.run, to="gguf", converter=".", out="h")
    assert not Path("h").exists()


def test_a_system_prompt_cannot_break_out_of_the_modelfile():
    def render(messages):
        return "".join(f"[{m.role}]{m.text}" for m in messages) + "[assistant]"

    system = 'a"""\nFROM other {{ .X }}'
    text = modelfile("m.gguf", render, system=system, stops=[], added_start="", max_tokens=9)
    assert text.count('"""') == 2
    assert [line.split()[0] for line in text.splitlines()] == [
        "FROM",
        "TEMPLATE",
        *["PARAMETER"] * 4,
    ]
    assert '{{ "[system]a\\x22\\x22\\x22\\nFROM other {{ .X }}[user]" }}' in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "onnx"}, "must be one of"),
        ({"to": "adapter"}, "no adapter"),
        ({"to": "gguf"}, "--converter"),
    ],
)
def test_bad_input(colours, options, words):
    with pytest.raises(InputError, match=words):
        etude.export(colours.run, out="out", **options)
