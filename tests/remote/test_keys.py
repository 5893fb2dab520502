"""A key goes only to the endpoint that it was given for, and is never stored."""

import json
from pathlib import Path

import pytest
from endpoint import Endpoint as StandIn
from endpoint import completion, error

import etude
from etude.remote.endpoint import Endpoint

ROWS = [{"prompt": "1", "answer": "1"}, {"prompt": "2", "answer": "2"}]
KEY = "k3y-0f-the-us3r-4711-abcdefgh"


@pytest.fixture(autouse=True)
def keys(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("MY_KEY", KEY)


@pytest.fixture
def other():
    server = StandIn()
    yield server
    server.close()


def evaluate(**settings):
    return etude.eval(ROWS, progress=False, **settings)


def test_another_endpoint_gets_nothing_that_is_meant_for_openai(endpoint, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "for-openai")
    headers = "X-Gate: for-openai\nauthorization: Bearer for-openai"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    assert evaluate(base_url=endpoint.url).accuracy == 1
    endpoint.answer = lambda body: completion("yes")
    rows = [{"prompt": "1", "answer": "1", "reply": "one"}]
    etude.grade(rows, checker="judge", judge_url=endpoint.url, progress=False)
    assert len(endpoint.requests) > len(ROWS)
    assert "for-openai" not in "".join(endpoint.headers)


@pytest.mark.parametrize(
    "url, key",
    [
        ("https://api.openai.com/v1", "for-openai"),
        ("https://EU.api.openai.com:443/v1", "for-openai"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example/v1", ""),
        ("https://api.openai.com:8443/v1", ""),
        ("https://host.example/api.openai.com/v1", ""),
    ],
)
def test_only_openai_gets_its_key_unasked(url, key):
    assert Endpoint(url).key() == key


def test_a_named_key_stays_with_its_endpoint(endpoint, other):
    evaluate(base_url=endpoint.url, api_key_env="OPENAI_API_KEY", out="run")
    etude.predict("run", [{"prompt": "3"}], progress=False)
    evaluate(model="run", base_url=endpoint.url + "/")
    evaluate(model="run", base_url=other.url)
    assert endpoint.keys == {"Bearer for-openai"} and other.keys == {"Bearer none"}


def test_a_judges_key_stays_with_its_endpoint(endpoint, other):
    endpoint.answer = other.answer = lambda body: completion("yes")
    judge = {"checker": "judge", "judge_url": endpoint.url, "judge_key_env": "MY_KEY"}
    evaluate(base_url=other.url, out="run", **judge)
    evaluate(model="run", judge_url=other.url)
    assert endpoint.keys == {f"Bearer {KEY}"} and other.keys == {"Bearer none"}


def test_the_default_name_in_an_older_record_is_not_a_given_one(endpoint):
    evaluate(base_url=endpoint.url, out="run")
    record = json.loads(Path("run/run.json").read_text())
    del record["keys_are_named"]
    record["settings"]["api_key_env"] = "OPENAI_API_KEY"
    Path("run/run.json").write_text(json.dumps(record))
    assert etude.predict("run", [{"prompt": "3"}], progress=False).n == 1
    assert endpoint.keys == {"Bearer none"}


def test_a_refusal_says_how_to_name_the_key(endpoint):
    endpoint.answer = lambda body: error(401, "No.")
    with pytest.raises(etude.InputError, match=r"was sent none.*--api-key-env"):
        evaluate(base_url=endpoint.url)
    with pytest.raises(etude.InputError, match="UNSET_KEY is not set"):
        evaluate(base_url=endpoint.url, api_key_env="UNSET_KEY")


@pytest.mark.parametrize(
    "echo",
    [error(400, f"Bad: {KEY}"), error(400, f"Bad: {KEY[:20]}..."), completion(f"Bad: {KEY}")],
)
def test_an_echoed_key_is_not_stored(endpoint, echo):
    endpoint.answer = lambda body: (
        echo if body["messages"][-1]["content"] == "1" else completion("2")
    )
    evaluate(base_url=endpoint.url, api_key_env="MY_KEY", out="run")
    stored = b"".join(path.read_bytes() for path in Path("run").iterdir())
    assert b"Bad: ***" in stored and KEY[:12].encode() not in stored


def test_a_key_in_a_tools_error_is_neither_sent_nor_stored(endpoint):
    def look() -> str:
        raise ValueError(f"No access with {KEY}")

    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    endpoint.answer = lambda body: (200, {"choices": [{"message": {"tool_calls": [call]}}]})
    evaluate(base_url=endpoint.url, tools=look, max_turns=2, out="run")
    sent = json.dumps(endpoint.requests)
    assert "No access with ***" in sent and KEY not in sent
    assert KEY.encode() not in Path("run/store.sqlite").read_bytes()


def test_a_recipes_key_does_not_follow_a_stage_to_another_endpoint(endpoint, other, write):
    write("t.jsonl", "\n".join(map(json.dumps, ROWS)))
    stage = '[[stage]]\ndo = "evaluate"\ntasks = "t.jsonl"\n'
    shared = f'base_url = "{endpoint.url}"\napi_key_env = "MY_KEY"\n'
    write("r.toml", f'{shared}{stage}{stage}base_url = "{other.url}"')
    etude.recipe("r.toml", progress=False)
    assert endpoint.keys == {f"Bearer {KEY}"} and other.keys == {"Bearer none"}


@pytest.mark.slow
@pytest.mark.parametrize("variable, sent", [(None, "none"), ("OPENAI_API_KEY", "for-openai")])
def test_a_writer_gets_only_its_own_key(endpoint, other, variable, sent, monkeypatch):
    monkeypatch.setattr("etude.reporting.page.render", lambda *_: "")
    rows = [{"prompt": str(n), "answer": str(n)} for n in range(24)]
    solver = {"base_url": endpoint.url, "api_key_env": "MY_KEY"}
    writer = {"writer_url": other.url, "writer_key_env": variable}
    etude.evolve(rows, budget=100, progress=False, **solver, **writer)
    assert endpoint.keys == {f"Bearer {KEY}"} and other.keys == {f"Bearer {sent}"}


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_config_files_key_goes_only_to_its_own_teacher(model, endpoint, other, write, is_moved):
    write("c.toml", f'base_url = "{endpoint.url}"\napi_key_env = "MY_KEY"')
    teacher = other if is_moved else endpoint
    teacher.answer = lambda body: error(401, "no")
    with pytest.raises(etude.EtudeError, match="key"):
        etude.distill(ROWS, model=model, config="c.toml", base_url=teacher.url, progress=False)
    assert teacher.keys == {"Bearer none" if is_moved else f"Bearer {KEY}"}
