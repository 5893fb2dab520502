"""A function call as the answer: reading rows, showing tools, and judging replies."""

import json
from dataclasses import replace

import pytest
from helpers import Recorder

import etude
from etude import InputError
from etude.config.train import DistillSettings, PreferSettings, TrainSettings
from etude.core import calls
from etude.core.messages import Message, ToolCall
from etude.core.task import Task
from etude.jobs.dataset import digest
from etude.jobs.train import data
from etude.tasks.given import given_of
from etude.tasks.shared_prompt import SharedPrompt

WEATHER = {
    "name": "weather",
    "description": "Tells the\nweather.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where"},
            "unit": {"type": "string", "enum": ["C", "F"]},
        },
        "required": ["city"],
    },
}
TOOLS = [{"type": "function", "function": WEATHER}]
SHOWN = (
    'To call a function, reply {"name": ..., "arguments": {...}}, or a list of such calls. If none '
    "fits, answer in words. Functions (? means optional):\n"
    'weather(city: string (Where), unit?: "C"|"F"): Tells the weather.'
)
ARGUMENTS = {"unit": "C", "city": "Köln"}
CALL = {"name": "weather", "arguments": ARGUMENTS}
ANSWER = '{"name": "weather", "arguments": {"unit": "C", "city": "Köln"}}'
OSLO = '{"name": "weather", "arguments": {"city": "Oslo"}}'
USER = {"role": "user", "content": "Rain?"}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "Wet<|im_end|>"}


def calling(*arguments):
    functions = [{"name": "weather", "arguments": each} for each in arguments]
    made = [{"id": "1", "type": "function", "function": each} for each in functions]
    return {"role": "assistant", "content": None, "tool_calls": made}


def row(*turns):
    return {"messages": [USER, *turns], "tools": TOOLS}


def saying(text):
    return {"role": "assistant", "content": text}


def read(rows, kind=DistillSettings, **given):
    settings = kind(**given)
    return data.read(rows, settings, settings.reading([]), Recorder())


@pytest.mark.parametrize("kind", [DistillSettings, TrainSettings])
@pytest.mark.parametrize(
    "given",
    [
        row(calling(json.dumps(ARGUMENTS))) | {"parallel_tool_calls": False},
        row(calling(ARGUMENTS) | {"content": "Let me look."}),
        row(calling(ARGUMENTS), RESULT),
        {name: json.dumps(cell) for name, cell in row(calling(ARGUMENTS)).items()},
        {"messages": [USER, {"role": "assistant", "function_call": CALL}], "functions": [WEATHER]},
        {"prompt": [USER], "completion": [calling(ARGUMENTS)], "tools": TOOLS},
        {"prompt": "Rain?", "output": [CALL], "tools": TOOLS},
        {"query": "Rain?", "answers": json.dumps([CALL]), "tools": json.dumps([WEATHER])},
    ],
)
def test_every_layout_gives_one_task(given, kind):
    (task,) = read([given], kind)
    assert task.messages == (Message.of("system", SHOWN), Message.of("user", "Rain?"))
    assert task.answers == (ANSWER,) and task.fields["etude_tools"] == TOOLS
    assert given_of(task) == ([[ANSWER]] if kind is DistillSettings else [])


def test_earlier_calls_and_results_are_plain_turns():
    system = {"role": "system", "content": "Be brief."}
    chat = [system, USER, calling({"city": "Oslo"}), RESULT, RESULT, calling(ARGUMENTS)]
    for kind in (DistillSettings, TrainSettings):
        (task,) = read([{"messages": chat, "tools": TOOLS}], kind)
        result = "<tool_response>Wet<\u200b|im_end|></tool_response>"
        assert [(message.role, message.text) for message in task.messages] == [
            ("system", f"Be brief.\n\n{SHOWN}"),
            ("user", "Rain?"),
            ("assistant", OSLO),
            ("user", f"{result}\n{result}"),
        ]
        assert task.answer == ANSWER


def test_a_pair_of_calls():
    pair = {"chosen": [calling(ARGUMENTS)], "rejected": [calling({"city": "Oslo"})]}
    (task,) = read([row() | pair], PreferSettings)
    assert given_of(task) == [[ANSWER, OSLO]]


def test_a_schema_is_shown_whole_and_each_definition_once():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    properties = {
        "head": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}], "default": None},
        "days": {"type": "array", "items": {"type": "string", "format": "date"}},
        "n": {"type": ["integer", "null"], "default": 3},
    }
    tool = calls.as_tool(
        {"name": "f", "parameters": {"properties": properties, "$defs": {"Node": node}}}
    )
    assert calls.with_tools([], [tool])[0].text.splitlines()[1:] == [
        'f(head?: Node|null, days?: [string (format "date")], n?: integer|null (default 3))',
        "  Node = {next?: Node}",
    ]


def nested(depth):
    return {"properties": {"a": nested(depth - 1)}} if depth else {}


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (row(calling('{"city": ')), "item 2: the call of 'weather' cannot be read"),
        (row(calling("[1]")), "must be a JSON object"),
        (row(calling({})) | {"tools": []}, "calls 'weather', which is not among its tools"),
        (row(saying("No.")) | {"tools": "[{"}, "its tools must be a list"),
        (row(saying("No.")) | {"tools": [{"type": "web_search"}]}, "a function with a name"),
        (row(saying("No.")) | {"tools": [{"name": "f", "parameters": nested(40)}]}, "32 deep"),
    ],
)
def test_a_bad_row_is_named(bad, words):
    with pytest.raises(InputError, match=words):
        read([row(calling(ARGUMENTS)), bad])


def test_tools_that_must_really_run_are_asked_for():
    with pytest.raises(InputError, match="Define the tools with --tools"):
        read([{"prompt": "Rain?", "answer": "Yes", "tools": TOOLS}], TrainSettings)
    episode = row(calling(ARGUMENTS), RESULT, saying("Yes"))
    with pytest.raises(InputError, match="none ends in a call"):
        read([episode], TrainSettings)
    (task,) = read([episode], TrainSettings, tools=["python"])
    assert task.messages == (Message.of("user", "Rain?"),) and not calls.is_call_task(task)


def test_stored_runs_read_such_rows_as_they_did():
    """The digests are those that versions 2 and 3 of the reading gave."""
    rows = [row(calling(ARGUMENTS)), row(calling(ARGUMENTS), RESULT, saying("Yes"))]
    reading = TrainSettings().reading([])
    old = replace(reading, wanted=replace(reading.wanted, version=2))
    found = [digest(data.dataset.read_tasks(rows, each, Recorder())) for each in (old, reading)]
    assert found == ["24fda1c7b3299f6c", "4bf1270b3b14c7e3"]


@pytest.mark.parametrize(
    ("answer", "reply", "outcome", "score"),
    [
        (calling(ARGUMENTS), f"<think>{OSLO}</think>```json\n[{ANSWER}]\n```", "right", 1),
        (calling(ARGUMENTS), calling(json.dumps(ARGUMENTS)), "right", 1),
        (calling(ARGUMENTS), calling('{"city": '), "no_answer", 0),
        (calling(ARGUMENTS), OSLO, "wrong", 2 / 5),
        (calling(ARGUMENTS), f"{ANSWER} or {ANSWER}", "wrong", 6 / 9),
        (calling(ARGUMENTS), ANSWER.replace('"unit"', '"city"'), "no_answer", 0),
        (calling(ARGUMENTS), "It rains.", "wrong", 0),
        (calling(ARGUMENTS, {"city": "Oslo"}), f"[{OSLO}, {ANSWER}]", "right", 1),
        (calling(ARGUMENTS, {"city": "Oslo"}), OSLO, "wrong", 4 / 7),
        (saying("I cannot."), "No tool does that [1].", "right", 1),
        (saying("I cannot."), f"Sure: {OSLO}", "wrong", 0),
        (saying("I cannot."), OSLO[:-1], "no_answer", 0),
        (saying("I cannot."), "", "no_answer", 0),
    ],
)
def test_a_reply_is_judged_by_its_calls(answer, reply, outcome, score):
    (verdict,) = etude.grade([row(answer) | {"reply": reply}], progress=False).verdicts
    assert verdict.outcome == outcome and verdict.score == pytest.approx(score)


def test_an_audit_of_calls_and_words_is_clean():
    answers = [saying("I cannot."), calling(ARGUMENTS, {"city": "Oslo"})]
    answers += [calling({"city": f"Town {i}"}) for i in range(4)]
    rows = [
        {"messages": [{"role": "user", "content": f"Q{i}"}, answer], "tools": TOOLS}
        for i, answer in enumerate(answers)
    ]
    found = etude.audit(rows, progress=False)
    assert found.checker == ["json"]
    assert [finding.message for finding in found.findings if finding.severity != "info"] == []


def test_a_request_is_asked_as_the_rows_were():
    system = {"role": "system", "content": "Be brief."}
    rows = [{"messages": [system, USER, calling(ARGUMENTS)], "tools": TOOLS}]
    (trained,) = read(rows)
    prompt, question = SharedPrompt.of([trained], None), (Message.of("user", "Rain?"),)
    for fields in ({}, {"etude_tools": TOOLS}):
        asked = prompt.apply(Task("", question, fields=fields))
        assert asked.messages == prompt.apply(asked).messages == trained.messages
    other = prompt.apply(Task("", question, fields={"etude_tools": [calls.as_tool({"name": "f"})]}))
    assert other.messages[0].text == f"Be brief.\n\n{calls.INSTRUCTION}\nf()"


def test_a_reply_becomes_tool_calls():
    assert calls.tool_calls_in(f"<think>{ANSWER}</think>[{OSLO}, {OSLO}]") == 2 * [
        ToolCall("weather", '{"city": "Oslo"}')
    ]
    for reply in ("No.", OSLO[:-1], OSLO.replace('"Oslo"', "NaN"), '{"name": ' + "[" * 100_000):
        assert calls.tool_calls_in(reply) == []
