"""What a server keeps of its clients' text, and who can reach it."""

import socket
from pathlib import Path

import openai
import pytest
from helpers import Recorder

import etude
from etude.server import replies
from etude.store.feedback import graded_in

FILE = Path("served/feedback.sqlite")


@pytest.fixture
def serving(endpoint):
    def serving(**settings):
        usual = {"port": 0, "background": True, "progress": False, "out": "served"}
        return etude.serve(base_url=endpoint.url, **usual | settings)

    return serving


def ask(server, text, **fields):
    client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model="any", messages=messages, **fields).id


def grade(server, identity, correct=True):
    client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
    client.post("/feedback", body={"id": identity, "correct": correct}, cast_to=object)


def on_disk(text):
    return any(text.encode() in file.read_bytes() for file in Path().rglob("*") if file.is_file())


def modes():
    return {file.name: file.stat().st_mode & 0o777 for file in FILE.parent.glob("feedback*")}


def test_text_is_written_only_on_request_or_with_feedback(serving):
    with serving() as server:
        ask(server, "card 4111")
        graded = ask(server, "graded text")
        assert not FILE.exists()
        grade(server, graded)
        grade(server, graded, correct=False)
        stored = ask(server, "stored text", store=True)
        assert modes() == {FILE.name + suffix: 0o600 for suffix in ("", "-wal", "-shm")}
    assert on_disk("graded text") and on_disk("stored text") and not on_disk("card 4111")
    assert [(each.reply, each.correct) for each in graded_in(FILE)] == [("graded text", False)]
    FILE.chmod(0o644)
    with serving() as server:
        grade(server, stored)
        assert set(modes().values()) == {0o600}


def test_a_flag_stores_all_but_what_a_client_withholds(serving):
    with serving(store_replies=True) as server:
        ask(server, "plain text")
        ask(server, "card 4111", store=False)
    assert on_disk("plain text") and not on_disk("card 4111")


def test_memory_is_bounded(serving, monkeypatch):
    monkeypatch.setattr(replies, "MOST_BYTES", 50_000)
    with serving() as server:
        first, second = ask(server, "a" * 20_000), ask(server, "b" * 20_000)
        grade(server, second)
        with pytest.raises(openai.NotFoundError):
            grade(server, first)


@pytest.mark.slow
@pytest.mark.parametrize("host", ["0.0.0.0", "0", "::"])
def test_it_listens_beyond_loopback_only_with_a_key_or_when_told(serving, monkeypatch, host):
    asked, create = [], socket.create_server

    def on_loopback(address, **_):
        asked.append(address[0])
        return create(("127.0.0.1", 0))

    monkeypatch.setattr(socket, "create_server", on_loopback)
    monkeypatch.delenv("ETUDE_API_KEY", raising=False)
    with pytest.raises(etude.InputError, match="ETUDE_API_KEY"):
        serving(host=host)
    assert not asked
    serving(host=host, api_key="k").close()
    serving(host=host, allow_no_key=True).close()
    assert len(asked) == 2 and set(asked) <= {"0.0.0.0", "::"}


def test_another_user_does_without_the_feedback(serving, monkeypatch):
    with serving() as server:
        grade(server, ask(server, "graded text"))
    monkeypatch.setattr("os.access", lambda *_: False)  # Root can read any file.
    progress = Recorder()
    assert graded_in(FILE, progress) == []
    assert "private to another user" in progress
