"""What `distill` and `prefer` take from a row."""

import json

import pytest
from helpers import Recorder, teach

from etude import InputError
from etude.config.train import DistillSettings, PreferSettings, TrainSettings
from etude.jobs.dataset import digest
from etude.jobs.train import data
from etude.store.record import RunRecord
from etude.tasks import recorded
from etude.tasks.given import as_message, given_of
from etude.training.offline_stage import OfflineStage

CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Brest"}}}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {}}}]


def user(text):
    return {"role": "user", "content": text}


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}


def read(rows, kind=DistillSettings, notes=None, **given):
    settings = kind(**given)
    return data.read(rows, settings, settings.reading([]), notes or Recorder())


def replies(rows, **options):
    return [as_message(g[-1]) for task in read(rows, **options) for g in given_of(task)]


def texts(rows, **options):
    return [message.text for message in replies(rows, **options)]


def tide(port: str) -> str:
    """Tells the tide."""
    return "high"


def test_what_has_a_loss(model, monkeypatch):
    learned, prepare = [], OfflineStage.prepare

    def watched(stage, step):
        decode = stage.learner.model.chat.tokenizer.decode
        learned[:] = [decode(s.ids[s.targets[0] :]) for item in stage.items for s in item]
        return prepare(stage, step)

    monkeypatch.setattr(OfflineStage, "prepare", watched)
    chats = [
        [user("a"), reply("6", weight=0), user("Check."), reply("5", weight=1)],
        [user("b"), reply("7"), user("More."), reply("8", weight=0)],
        [user("c"), reply("1", weight=0)],
        [user("d"), reply("9", reasoning_content="Split 18."), user("e"), reply("    return x")],
        [user("f"), reply(None, tool_calls=[CALL])],
    ]
    notes = Recorder()
    teach("distill", model, chats, holdout=0, steps=1, tools=tide, progress=notes)
    checked, early, reasoned, indented, call = learned
    assert (checked, early, indented) == ("5<end>", "7<end>", "    return x<end>")
    assert "Split 18." in reasoned and reasoned.endswith("9<end>")
    assert call.startswith("<tool_call>") and "tide" in call and "Brest" in call
    assert "Left out 1 row with no demonstration" in notes


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [user("Q"), reply("9", reasoning_content="Halve it.")]},
        {"messages": [user("Q"), reply("9", thinking="Halve it.", reasoning=None)]},
        {"messages": [user("Q"), reply([{"type": "thinking", "thinking": "Halve it."}, {"type": "text", "text": "9"}])]},
        {"prompt": "Q", "completion": [reply("9", reasoning="Halve it.")]},
        {"prompt": "Q", "response": "9", "Reasoning": "Halve it."},
        {"text": "Q", "category": "9", "rationale": "Halve it."},
        {"question": "Q", "answer": 9, "chain_of_thought": ["Halve it."]},
    ],
)  # fmt: skip
def test_reasoning_is_kept_apart_from_the_answer(row):
    (message,) = replies([row])
    assert (message.reasoning, message.text) == ("Halve it.", "9")
    assert read([row])[0].answers == ("9",)


def test_a_setting_is_no_reasoning():
    assert replies([{"prompt": "Q", "response": "9", "reasoning": "off"}])[0].reasoning == ""


@pytest.mark.parametrize(
    ("marks", "beside"),
    [({"train": False}, {}), ({"loss": 0}, {}), ({"masked": True}, {}),
     ({}, {"loss_mask": [0, 0, 0, 1]}), ({}, {"loss_mask": "[false, true]"})],
)  # fmt: skip
def test_the_spellings_of_a_turn_without_loss(marks, beside):
    chat = [user("a"), reply("6", **marks), user("b"), reply("5")]
    for kind in (DistillSettings, TrainSettings):
        (task,) = read([{"messages": chat, **beside}], kind)
        assert task.fields["etude_context_turns"] == [0] and task.answers == ("5",)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"messages": [user("a"), reply("b", weight=0.5)]}, "'weight' is 0.5"),
        ({"messages": [user("a"), reply("b")], "loss_mask": [0, 1, 1]}, "'loss_mask' must have"),
        ({"prompt": "a", "completion": "b", "sample_weight": 2}, "'sample_weight' is 2"),
        ({"messages": [user("a"), reply("b")], "tools": json.dumps(TOOLS)}, "column 'tools'"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(row, words):
    with pytest.raises(InputError, match=words):
        read(
            [
                {name: row[name] for name in list(row)[:1]}
                | {"completion": "c", "sample_weight": 1},
                row,
            ]
        )


def test_rows_of_weight_0_are_left_out_and_counted():
    rows, notes = [{"prompt": p, "completion": p, "weight": w} for p, w in ("a1", "b0")], Recorder()
    assert texts(rows, notes=notes) == ["a"]
    assert "Left out 1 row with weight 0 in 'weight'" in notes


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("label", True, False), ("label", "TRUE", "FALSE"), ("Label", "1", "0"), ("label", "yes", "no"),
     ("label", "good", "bad"), ("kto_tag", True, False), ("is_bad", 0, 1), ("correct", "WAHR", "FALSCH")],
)  # fmt: skip
def test_rows_marked_as_bad_are_left_out_and_counted(name, good, bad):
    rows = [
        {"prompt": "Greet me.", "completion": "Hello", name: good},
        {"prompt": "Thank me.", "completion": "Never", name: bad},
    ]
    notes = Recorder()
    (task,) = read(rows, notes=notes)
    assert given_of(task) == [["Hello"]] and task.answers == ("Hello",)
    assert f"Left out 1 row marked as bad in {name!r}" in notes
    with pytest.raises(InputError, match=f"'{name}' seems to mark"):
        read(rows, TrainSettings)


def test_a_label_that_is_the_answer_is_no_mark():
    rows = [{"text": "2 is even", "label": True}, {"text": "3 is even", "label": False}]
    assert texts(rows) == ["true", "false"]
    worked = [row | {"response": f"That is {row['label']}, as halving shows."} for row in rows]
    assert [task.answer for task in read(worked)] == ["true", "false"]
    unclear = [{"text": "T", "label": n, "response": "Let me see."} for n in (0, 1)]
    with pytest.raises(InputError, match="--answer-column label"):
        read(unclear)
    assert len(read(unclear, answer_column="label")) == 2


def test_indentation_is_kept_and_padding_is_not():
    code = "    y = x\n    return y"
    for column in ("completion", "answer"):
        assert texts([{"prompt": "def f(x):", column: f"\n{code}\n"}]) == [code]
    assert texts([{"prompt": "Q", "completion": " Yes"}]) == ["Yes"]
    (task,) = read(
        [{"prompt": "\tif x:", "chosen": code, "rejected": code.strip()}], PreferSettings
    )
    assert task.prompt == "\tif x:" and given_of(task) == [[code, code.strip()]]


def test_sharegpts_and_openais_roles():
    call = json.dumps(CALL["function"])
    turns = [("human", "Tide?"), ("function_call", call), ("observation", "high"), ("gpt", "High.")]
    chat = [{"from": role, "value": text} for role, text in turns]
    ((asks, result, last),) = given_of(read([{"conversations": chat}])[0])
    assert as_message(asks).calls[0].values() == {"port": "Brest"}
    assert (result["role"], last) == ("tool", "High.")
    assert replies([{"conversations": chat[:3]}])[0].calls[0].name == "tide"
    (task,) = read([[{"role": "developer", "content": "Be brief."}, user("Q"), reply("A")]])
    assert task.messages[0].role == "system"


def test_context_is_joined_to_a_chat_and_to_a_pair():
    (task,) = read([{"messages": [user("Q"), reply("A")], "context": "C"}])
    assert task.prompt == "Context: C\n\nQ"
    pair = {"chosen": [user("Q"), reply("a")], "rejected": [user("Q"), reply("b")], "context": "C"}
    assert read([pair], PreferSettings)[0].prompt == "Context: C\n\nQ"


def test_a_pair_may_differ_in_its_calls_or_its_reasoning():
    rows = [
        {"prompt": "Q", "chosen": [reply("", tool_calls=[CALL])], "rejected": "I cannot."},
        {"prompt": "R", "chosen": "9", "rejected": "9", "chosen_reasoning": "Halve it."},
    ]
    calling, reasoning = (as_message(given_of(t)[0][0]) for t in read(rows, PreferSettings))
    assert calling.calls and reasoning.reasoning == "Halve it."


def test_a_stored_run_reads_its_file_as_it_did():
    """The digest is the one that release 0.1 gave."""
    rows = [
        {"prompt": "  a", "context": "C", "completion": "    b", "label": False, "reasoning": "R"},
        {"prompt": "c", "completion": [user("c"), reply("d", weight=0), user("e"), reply("  f", reasoning="R")]},
        {"prompt": "g", "completion": [user("g"), reply("", tool_calls=[CALL]), {"role": "tool", "content": "  x"}, reply("h")]},
        {"prompt": "i", "completion": [user("i"), reply(None, tool_calls=[CALL])]},
    ]  # fmt: skip
    settings = DistillSettings()
    reading = recorded.as_before(settings.reading([]), RunRecord.model_construct())
    assert digest(data.read(rows, settings, reading, Recorder())) == "af634026809abd70"
