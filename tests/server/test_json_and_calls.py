"""JSON and calls from the server, through the real client."""

import json
import re
import shutil
from dataclasses import replace
from typing import Literal

import openai
import pytest
import subwords
from endpoint import completion
from helpers import stored, teach
from pydantic import BaseModel, ConfigDict, Field

import etude
from etude.engine.sampler import LocalSampler
from etude.store.feedback import graded_in

pytestmark = pytest.mark.usefixtures("blank_reports")

TOWNS = [
    f"{first}{last}" for first in ("Os", "Ri", "Ba", "Ke") for last in ["lo", "ga", "ri", "vo"]
]
PROMPTS = [(f"{words} {town}", town) for town in TOWNS for words in ("rain in", "sun at")]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
PAUSE = {"type": "function", "function": {"name": "pause"}}
TOOLS = [WEATHER, PAUSE]
UNENFORCEABLE = {"type": "object", "properties": {"tags": {"type": "array", "contains": {}}}}


class Sky(BaseModel):
    model_config = ConfigDict(extra="forbid")

    city: str = Field(max_length=4)
    colour: Literal["red", "green", "grey"]
    days: int | None = Field(ge=0, le=99)


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def serving(model=None, **settings):
    return etude.serve(model, port=0, background=True, progress=False, **settings)


def client_of(server):
    return openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)


def chat(prompt="rain in Oslo"):
    return {"model": "any", "messages": [{"role": "user", "content": prompt}]}


def ask(server, prompt="rain in Oslo", **fields):
    return client_of(server).chat.completions.create(**chat(prompt) | fields)


def grade(server, reply, **fields):
    return client_of(server).post("/feedback", body={"id": reply.id, **fields}, cast_to=object)


def calls_of(choice):
    made = choice.message.tool_calls or []
    return [call(each.function.name, **json.loads(each.function.arguments)) for each in made]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return subwords.save(tmp_path_factory.mktemp("bytes"))


@pytest.fixture(scope="module")
def plain(base, tmp_path_factory):
    with serving(base, out=tmp_path_factory.mktemp("served"), dtype="float32") as server:
        yield server


def taught(base, rows, folder):
    return teach("distill", base, rows, steps=1, holdout=0, out=folder / "run").run


@pytest.fixture(scope="module")
def json_run(base, tmp_path_factory):
    rows = [{"prompt": prompt, "answer": {"city": town}} for prompt, town in PROMPTS]
    return taught(base, rows, tmp_path_factory.mktemp("json"))


def call_row(prompt, *made):
    listed = [{"id": "1", "type": "function", "function": each} for each in made]
    turns = [{"role": "user", "content": prompt}, {"role": "assistant", "tool_calls": listed}]
    return {"messages": turns, "tools": TOOLS}


@pytest.fixture(scope="module")
def call_run(base, tmp_path_factory):
    rows = [call_row(prompt, call("weather", city=town)) for prompt, town in PROMPTS]
    return taught(base, [*rows, call_row("wait", call("pause"))], tmp_path_factory.mktemp("calls"))


@pytest.fixture
def requests(monkeypatch):
    """What the local model is asked."""
    seen, sample = [], LocalSampler.sample

    async def noting(sampler, request):
        seen.append(request)
        return await sample(sampler, request)

    monkeypatch.setattr(LocalSampler, "sample", noting)
    return seen


def test_parse_works_on_a_model_that_knows_no_json(plain):
    completions = client_of(plain).chat.completions
    (choice,) = completions.parse(**chat(), response_format=Sky).choices
    assert isinstance(choice.message.parsed, Sky) and choice.finish_reason == "stop"
    with completions.stream(**chat(), response_format=Sky) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        assert stream.get_final_completion().choices[0].message.parsed == choice.message.parsed
    assert len(pieces) > 3
    free, held = (
        ask(plain, max_tokens=5, response_format={"type": kind}).choices[0].message.content
        for kind in ("text", "json_object")
    )
    assert held.startswith("{") and not free.startswith("{")


@pytest.mark.slow
def test_a_thousand_sampled_replies_conform_or_are_cut_off(plain):
    wanted = {"response_format": schema_format(Sky.model_json_schema()), "max_tokens": 30}
    replies = [ask(plain, n=125, temperature=1, seed=seed, **wanted) for seed in range(8)]
    choices = [choice for reply in replies for choice in reply.choices]
    whole = [choice.message.content for choice in choices if choice.finish_reason == "stop"]
    assert len(choices) == 1000 and {c.finish_reason for c in choices} == {"stop", "length"}
    assert len({Sky.model_validate_json(text, strict=True).city for text in whole}) > 50


def test_thinking_is_left_out_of_json(base, monkeypatch):
    sample = LocalSampler.sample

    async def briefly(sampler, request):
        thought = sampler._model.chat.encode_text("Hm.</think>")
        return await sample(sampler, replace(request, prefill=thought))

    monkeypatch.setattr(LocalSampler, "sample", briefly)
    with serving(base, chat_template_kwargs={"think": True}) as server:
        completions = client_of(server).chat.completions
        parsed = completions.parse(**chat(), response_format=Sky).choices[0].message.parsed
        with completions.stream(**chat(), response_format=Sky) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == parsed
        (choice,) = ask(server, tools=TOOLS, tool_choice=named("pause")).choices
    assert isinstance(parsed, Sky) and calls_of(choice) == [call("pause")]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"response_format": schema_format(UNENFORCEABLE)}, "#/properties/tags: .*'contains'"),
        ({"response_format": {"type": "json_schema"}}, "json_schema.schema must be"),
        ({"response_format": {"type": "yaml"}}, "must be 'text', 'json_object' or"),
        ({"response_format": {"type": "json_object"}, "tools": TOOLS}, "cannot call a tool"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tool_choice": "always", "tools": TOOLS}, "tool_choice"),
        ({"tool_choice": named("fly"), "tools": TOOLS}, "'fly', but no such tool"),
        (
            {
                "tool_choice": "required",
                "tools": [{"function": {"name": "tag", "parameters": UNENFORCEABLE}}],
            },
            "Tool 'tag': .*#/properties/tags",
        ),
    ],
)
def test_what_cannot_be_enforced_is_refused(plain, fields, words):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(plain, **fields)
    assert re.search(words, refusal.value.body["message"])


def test_a_forced_call_from_a_model_that_knows_no_tools(plain):
    tools = [openai.pydantic_function_tool(Sky), PAUSE]
    completions = client_of(plain).chat.completions
    (choice,) = completions.parse(**chat(), tools=tools[:1], tool_choice=named("Sky")).choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Sky)

    reply = ask(plain, tools=tools, tool_choice="required", n=16, temperature=2, seed=0)
    made = [each for choice in reply.choices for each in choice.message.tool_calls]
    assert {each.function.name for each in made} == {"Sky", "pause"}
    assert len({each.id for each in made}) == 16
    (cut,) = ask(plain, tools=tools, tool_choice="required", max_tokens=5).choices
    assert (cut.finish_reason, cut.message.tool_calls) == ("length", None)


def test_an_endpoint_is_given_the_schema(endpoint):
    endpoint.answer = lambda body: completion('{"city": "Oslo", "colour": "red", "days": null}')
    with serving(base_url=endpoint.url, strategy="vote:3") as server:
        reply = client_of(server).chat.completions.parse(**chat(), response_format=Sky)
        assert reply.choices[0].message.parsed.city == "Oslo"
        (sent,) = endpoint.requests
        assert sent["response_format"]["json_schema"]["schema"]["required"] == [*Sky.model_fields]
        assert sent["response_format"]["json_schema"]["strict"]
        for wanted in ({"type": "json_object"}, schema_format(UNENFORCEABLE)):
            ask(server, response_format=wanted)
            assert endpoint.requests[-1]["response_format"] == wanted

        endpoint.answer = lambda body: completion(json.dumps(call("pause", why="</think>")))
        (choice,) = ask(server, tools=TOOLS, tool_choice=named("pause")).choices
    assert calls_of(choice) == [call("pause", why="</think>")]
    assert '"const": "pause"' in json.dumps(endpoint.requests[-1]["response_format"])


@pytest.mark.slow
def test_a_json_run_keeps_to_its_format_unless_the_client_has_another(json_run):
    with serving(json_run, keep_replies=0) as server:
        for more in ({}, {"response_format": {"type": "json_object"}}):
            content = ask(server, "snow in Leeds", **more).choices[0].message.content
            assert json.loads(content)["city"] in "snow in Leeds"
        # It takes more tokens than the run's answers do.
        long = {"type": "object", "properties": {"a": {"const": "b" * 150}}, "required": ["a"]}
        (choice,) = ask(server, response_format=schema_format(long)).choices
        assert json.loads(choice.message.content) == {"a": "b" * 150}
        (choice,) = ask(server, tools=TOOLS, tool_choice=named("pause")).choices
        assert calls_of(choice) == [call("pause")]
    with serving(json_run, keep_replies=0, constrain=False) as server:
        assert not ask(server).choices[0].message.content.startswith('{"city": ')


@pytest.mark.slow
def test_an_object_is_feedback_and_is_trained_on(json_run):
    run = shutil.copytree(json_run, "run")
    with serving(run) as server:
        reply = ask(server, "will it snow by Tromsø")
        assert grade(server, reply, answer=json.loads(reply.choices[0].message.content))["correct"]
        assert not grade(server, reply, answer={"city": "Tromsø", "day": 1})["correct"]
    again = teach("distill", run, None, steps=1, holdout=0, out="again")
    (task,) = [task for task in stored(again.run, "train") if "snow" in task.prompt]
    assert task.fields["etude_given"] == [['{"city": "Tromsø", "day": 1}']]


@pytest.mark.slow
def test_a_run_of_calls_is_asked_as_in_training(call_run, requests):
    learned = next(task for task in stored(call_run, "train") if task.prompt == "rain in Oslo")
    with serving(call_run, keep_replies=0) as server:
        for choice in ("auto", "required", named("weather")):
            (reply,) = ask(server, tools=TOOLS, tool_choice=choice).choices
            assert (requests[-1].messages, requests[-1].tools) == (learned.messages, ())
            assert (reply.finish_reason, reply.message.content) == ("tool_calls", None)
        (made,) = calls_of(reply)
        assert made["name"] == "weather" and made["arguments"]["city"] in "rain in Oslo"

        forced = {"tools": TOOLS, "tool_choice": named("weather")}
        with client_of(server).chat.completions.stream(**chat(), **forced) as stream:
            (streamed,) = stream.get_final_completion().choices
        assert (streamed.finish_reason, calls_of(streamed)) == ("tool_calls", [made])

        # A client that sends no tools cannot run one, and gets the call as text.
        assert json.loads(ask(server).choices[0].message.content).keys() == {"name", "arguments"}
        assert calls_of(ask(server, tools=[PAUSE]).choices[0]) == [call("pause")]
        assert "weather" not in requests[-1].messages[0].text

        several = {"tools": TOOLS, "n": 32, "temperature": 2, "seed": 0, "max_tokens": 1}
        words = ask(server, tool_choice="none", **several).choices
        assert not any(each.message.content.startswith(("{", "[")) for each in words)
        assert "weather" not in str(requests[-1].messages)
        assert all(each.message.content[0] == "{" for each in ask(server, **several).choices)

        result = {"role": "tool", "tool_call_id": reply.message.tool_calls[0].id, "content": "wet"}
        later = ask(server, messages=[*chat()["messages"], reply.message, result], **several)
        assert any(not each.message.content.startswith("{") for each in later.choices)
        assert [message.text for message in requests[-1].messages[-2:]] == [
            json.dumps(made),
            "<tool_response>wet</tool_response>",
        ]
        broken = {"role": "assistant", "tool_calls": [{"function": call("f") | {"arguments": "{"}}]}
        with pytest.raises(openai.BadRequestError, match="cannot be read"):
            ask(server, messages=[*chat()["messages"], broken, result], tools=TOOLS)


@pytest.mark.slow
def test_several_calls_come_only_where_the_client_allows_them(base, tmp_path):
    run = taught(base, [call_row(p, call("pause"), call("pause")) for p, _ in PROMPTS], tmp_path)
    sampled = {"tools": [PAUSE], "n": 64, "temperature": 2, "seed": 0, "max_tokens": 200}
    with serving(run) as server:

        def most(**fields):
            return max(len(calls_of(choice)) for choice in ask(server, **sampled, **fields).choices)

        assert most() > 1 and most(tool_choice="required") > 1
        assert most(parallel_tool_calls=False) == most(tool_choice=named("pause")) == 1


@pytest.mark.slow
def test_a_call_is_feedback_and_is_trained_on_with_the_tools_of_its_request(call_run):
    run = shutil.copytree(call_run, "run")
    with serving(run) as server:
        assert grade(server, ask(server, "hold on", tools=[PAUSE]), correct=True)["answer"] == (
            json.dumps(call("pause"))
        )
        reply = ask(server, "will it snow by Leeds", tools=TOOLS, tool_choice=named("pause"))
        for wrong, words in (({"city": "Leeds"}, "has a name"), (call("fly"), "not among")):
            with pytest.raises(openai.BadRequestError, match=words):
                grade(server, reply, answer=wrong)
        assert not grade(server, reply, answer="I cannot say.")["correct"]
        right = [{"function": {"name": "weather", "arguments": '{"city": "Leeds"}'}}]
        assert not grade(server, reply, answer=right)["correct"]
    assert all(each.is_whole for each in graded_in(server.run / "feedback.sqlite"))

    again = teach("distill", run, None, steps=1, holdout=0, out="again")
    tasks = {task.prompt: task for task in stored(again.run, "train")}
    assert json.loads(tasks["will it snow by Leeds"].answer) == call("weather", city="Leeds")
    assert tasks["will it snow by Leeds"].messages[0] == tasks["wait"].messages[0]
    assert tasks["hold on"].messages[0].text.endswith("optional):\npause()")


def test_a_vote_compares_calls(endpoint):
    rows = [call_row(prompt, call("weather", city=town)) for prompt, town in PROMPTS[:2]]
    run = etude.eval(rows, base_url=endpoint.url, progress=False).run
    same = [
        json.dumps(call("weather", city="a")),
        '{"arguments": {"city": "a"}, "name": "weather"}',
    ]
    replies = iter([json.dumps(call("pause")), *same, json.dumps(call("fly"))])
    endpoint.answer = lambda body: completion(next(replies))
    with serving(run, strategy="vote:3", concurrency=1) as server:
        assert calls_of(ask(server, tools=TOOLS).choices[0]) == [call("weather", city="a")]
    with serving(run) as server:
        (unknown,) = ask(server, tools=TOOLS).choices
    assert (unknown.message.tool_calls, unknown.finish_reason) == (None, "stop")


@pytest.mark.slow
def test_an_abstention_from_json_is_a_refusal(endpoint):
    run = etude.eval([(f"q{i}", "a") for i in range(30)], base_url=endpoint.url, progress=False).run
    etude.calibrate(run, signals="stated", max_error=0.05, progress=False)
    with serving(run) as server:
        completions = client_of(server).chat.completions
        whole = completions.parse(**chat(), response_format=Sky)
        with completions.stream(**chat(), response_format=Sky) as stream:
            streamed = stream.get_final_completion()
    for message in (whole.choices[0].message, streamed.choices[0].message):
        assert (message.parsed, message.refusal) == (None, "I don't know")
