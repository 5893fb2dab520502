import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from endpoint import completion, error
from helpers import Recorder

import etude
from etude.store.feedback import graded_in

HELLO = [{"role": "user", "content": "Hello"}]
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def serving(model=None, **settings):
    return etude.serve(model, **{"port": 0, "background": True, "progress": False} | settings)


def client_of(url, key="none"):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def ask(server, **fields):
    return client_of(server.url).chat.completions.create(
        **{"model": "any", "messages": HELLO} | fields
    )


def raw(url, body=None, **headers):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as refusal:
        return refusal.code, json.load(refusal)


def wait_for(server, in_flight):
    deadline = time.monotonic() + 30
    while raw(server.url.replace("/v1", "/health"))[1]["in_flight"] != in_flight:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def local(model, tmp_path_factory):
    with serving(
        model,
        out=tmp_path_factory.mktemp("served"),
        max_tokens=20,
        max_body=20_000,
        dtype="float32",
    ) as server:
        yield server


def test_usage_finish_reasons_and_logprobs(local):
    reply = ask(local, n=3, temperature=1, seed=1, max_tokens=5, logprobs=True, top_logprobs=2)
    assert len({choice.message.content for choice in reply.choices}) == 3
    assert reply.usage.prompt_tokens == len("_u:Hello__a:") and reply.usage.completion_tokens <= 15
    for choice in reply.choices:
        tokens = choice.logprobs.content
        assert "".join(token.token for token in tokens) == choice.message.content
        assert (choice.finish_reason == "length") == (len(tokens) == 5)
        assert all(
            len(t.top_logprobs) == 2 and t.logprob <= t.top_logprobs[0].logprob + 1e-6
            for t in tokens
        )
    assert len(client_of(local.url).models.list().data) == 1


def test_a_stream_equals_the_whole_reply_and_never_shows_a_stop_text(local):
    seeds = ({"temperature": 1, "seed": seed} for seed in range(20))
    options = next(each for each in seeds if ask(local, **each).usage.completion_tokens == 20)
    text = ask(local, **options).choices[0].message.content
    stop = text[6:9]
    for more, expected in (({}, text), ({"stop": stop}, text[: text.index(stop)])):
        whole = ask(local, **options, **more)
        *chunks, last = ask(
            local, stream=True, stream_options={"include_usage": True}, **options, **more
        )
        assert (
            "".join(c.choices[0].delta.content or "" for c in chunks)
            == whole.choices[0].message.content
            == expected
        )
        assert (more or len(chunks) > 3) and last.usage == whole.usage
        assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert whole.choices[0].finish_reason == "stop" and whole.usage.completion_tokens <= 10


@pytest.mark.slow
def test_many_clients_each_get_their_own_reply(local):
    def reply(i):
        return (
            ask(local, messages=[{"role": "user", "content": f"Say {i % 8}"}], max_tokens=6)
            .choices[0]
            .message.content
        )

    alone = list(map(reply, range(8)))
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(reply, range(64))) == alone * 8


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "Invalid JSON"),
        (b"[" * 5000, 400, "Invalid JSON"),
        ({"messages": []}, 400, "messages"),
        ({"messages": HELLO, "n": 0}, 400, "n:"),
        ({"messages": HELLO, "presence_penalty": 1}, 400, "presence_penalty"),
        ({"messages": HELLO, "audio": {}}, 400, "does not support"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "messages"),
        (
            {"messages": [{"role": "user", "content": "a" * 600}], "stream": True},
            400,
            "does not fit",
        ),
        ({"messages": HELLO, "user": "a" * 20_000}, 413, "20,000 bytes"),
    ],
)
def test_bad_requests(local, body, status, words):
    got, content = raw(f"{local.url}/chat/completions", body)
    assert got == status and words in content["error"]["message"]
    assert content["error"].keys() == {"message", "type", "param", "code"}


def test_web_pages_and_unknown_routes_are_refused(local):
    assert (
        raw(f"{local.url}/chat/completions", {"messages": HELLO}, Origin="http://page.test")[0]
        == 403
    )
    assert raw(f"{local.url}/embeddings", {})[1]["error"]["message"] == "Not Found."


def test_feedback_that_cannot_be_used(local):
    identity, url = ask(local).id, f"{local.url}/feedback"
    assert raw(url, {"id": "other", "correct": True})[0] == 404
    assert raw(url, {"id": ask(local, store=False).id, "correct": True})[0] == 404
    assert [
        raw(url, {"id": identity, **more})[0]
        for more in ({}, {"correct": "no"}, {"correct": False})
    ] == [400, 400, 200]


def test_a_key(endpoint, monkeypatch):
    monkeypatch.setenv("ETUDE_API_KEY", "sesame")
    with serving(base_url=endpoint.url) as server:
        with pytest.raises(openai.AuthenticationError):
            ask(server)
        assert (
            client_of(server.url, "sesame")
            .chat.completions.create(model="", messages=HELLO)
            .choices
        )
    assert not any("sesame" in key for key in endpoint.keys)
    assert not any(b"sesame" in path.read_bytes() for path in server.run.iterdir())


def test_tool_calls_go_to_the_client_and_back(endpoint):
    def calling(body):
        status, content = completion(body["messages"][-1]["content"])
        if "tools" in body and body["messages"][-1]["role"] == "user":
            call = {
                "id": "c1",
                "type": "function",
                "function": {"name": "add", "arguments": '{"a": 1}'},
            }
            content["choices"][0]["message"] |= {"content": None, "tool_calls": [call]}
        return status, content

    endpoint.answer = calling
    with serving(base_url=endpoint.url, system="Be brief", strategy="vote") as server:
        (first,) = ask(server, tools=[TOOL]).choices
        with client_of(server.url).chat.completions.stream(
            model="any", messages=HELLO, tools=[TOOL]
        ) as stream:
            (streamed,) = stream.get_final_completion().choices
        for choice in (first, streamed):
            assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments) == (
                "tool_calls",
                '{"a": 1}',
            )
        result = {"role": "tool", "tool_call_id": "c1", "content": "2"}
        assert (
            ask(server, messages=[*HELLO, first.message, result], tools=[TOOL])
            .choices[0]
            .message.content
            == "2"
        )
        assert [m["role"] for m in endpoint.requests[-1]["messages"]] == [
            "system",
            "user",
            "assistant",
            "tool",
        ]
        assert ask(server).usage.total_tokens == 4 * 15


@pytest.mark.slow
def test_a_server_in_front_of_another_streams_and_passes_logprobs(local):
    options = {"max_tokens": 8, "logprobs": True, "top_logprobs": 2}
    direct = ask(local, **options).choices[0]
    with serving(base_url=local.url) as front:
        assert ask(front, **options).choices[0].logprobs == direct.logprobs
        pieces = [
            chunk.choices[0].delta.content or "" for chunk in ask(front, stream=True, max_tokens=8)
        ]
    assert len(pieces) > 3 and "".join(pieces) == direct.message.content
    chunks = [
        chunk.choices[0]
        for chunk in ask(local, stream=True, **options)
        if chunk.choices[0].delta.content
    ]
    assert [
        token for chunk in chunks for token in chunk.logprobs.content
    ] == direct.logprobs.content
    tasks, name = [(letter, "1") for letter in "abcd"], "deepconf-online:8:warmup=4:keep=0.1"
    result = etude.eval(tasks, strategy=name, base_url=local.url, max_tokens=60, progress=False)
    assert result.workings["halted"] > 0


def test_overload_gets_429_and_a_client_that_leaves_frees_its_place(endpoint):
    go = threading.Event()
    endpoint.answer = lambda body: go.wait(30) and completion("late")
    with serving(base_url=endpoint.url, max_queue=1) as server:
        body = json.dumps({"messages": HELLO})
        with socket.create_connection(
            ("127.0.0.1", int(re.search(r":(\d+)/", server.url)[1]))
        ) as line:
            line.sendall(
                f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            wait_for(server, 1)
            with pytest.raises(openai.RateLimitError) as refusal:
                ask(server)
            assert refusal.value.response.headers["retry-after"] == "1"
        wait_for(server, 0)
        go.set()
        assert ask(server).choices[0].message.content == "late"
        for status, passed in ((400, 400), (401, 502), (404, 502), (500, 502)):
            endpoint.answer = lambda body, status=status: error(status, "no")
            got, content = raw(f"{server.url}/chat/completions", {"messages": HELLO})
            assert got == passed and endpoint.url not in str(content)


def test_feedback_is_on_what_was_sent_and_the_last_word_comes_first(endpoint):
    endpoint.answer = lambda body: completion("12 STOP 99")
    with serving(base_url=endpoint.url, strategy="vote:2") as server:
        own = [{"role": "system", "content": "Other"}, *HELLO]
        for reply in [ask(server), ask(server, messages=own), ask(server, stop=" STOP")][::-1]:
            raw(f"{server.url}/feedback", {"id": reply.id, "correct": True})
    graded = graded_in(server.run / "feedback.sqlite")
    assert [(each.answer, bool(each.mark)) for each in graded] == [
        ("12 STOP 99", True),
        ("12 STOP 99", False),
        ("12", False),
    ]


def test_a_port_in_use(local, cli):
    ran = cli("serve", "--port", re.search(r":(\d+)/", local.url)[1])
    assert ran.status == 2 and "another --port" in ran.err


def test_only_the_latest_replies_are_kept_unless_graded(endpoint):
    with serving(base_url=endpoint.url, keep_replies=2, progress=Recorder()) as server:

        def grade(identity):
            return raw(f"{server.url}/feedback", {"id": identity, "answer": "Hello"})[0]

        first, second = ask(server).id, ask(server).id
        assert grade(first) == 200
        later = [ask(server).id for _ in range(2)]
        assert list(map(grade, [first, second, *later])) == [200, 404, 200, 200]


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)])
def test_acknowledged_feedback_survives(endpoint, tmp_path, sent, status):
    command = [
        sys.executable,
        "-m",
        "etude",
        "serve",
        "--base-url",
        endpoint.url,
        "--port",
        "0",
        "--out",
        "run",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        url = next(
            found[1] for line in process.stderr if (found := re.search(r"at (http\S+/v1)", line))
        )
        for i in range(5):
            identity = raw(
                f"{url}/chat/completions", {"messages": [{"role": "user", "content": str(i)}]}
            )[1]["id"]
            assert raw(f"{url}/feedback", {"id": identity, "answer": 3})[0] == 200
        process.send_signal(sent)
        assert process.wait(30) == status
    assert [each.correct for each in graded_in(tmp_path / "run/feedback.sqlite")] == [
        False,
        True,
        False,
        False,
        False,
    ]
