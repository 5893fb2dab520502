import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from endpoint import completion, error, prompt_of
from helpers import COLOURS
from pytest import approx

import etude
from etude import EtudeError, InputError

# The endpoint echoes, so the first thirty are right and the last ten wrong.
ROWS = [{"prompt": str(i), "answer": i if i < 30 else -1, "kind": "ab"[i >= 20]} for i in range(40)]


def evaluate(endpoint, tasks=ROWS, **options):
    return etude.eval(tasks, base_url=endpoint.url, progress=False, **options)


def test_the_figures(endpoint):
    def answer(body):
        replies = {
            "0": completion("Pass."),
            "1": completion("1", finish="length"),
            "2": error(400, "long"),
        }
        return replies.get(prompt_of(body)) or completion(prompt_of(body))

    endpoint.answer = answer
    result = evaluate(endpoint)
    assert result.outcomes == {
        "right": 27,
        "wrong": 10,
        "no_answer": 1,
        "truncated": 1,
        "abstained": 0,
        "checker_failed": 1,
    }
    assert (result.n, result.accuracy, result.model) == (40, approx(27 / 40), "stand-in")
    assert (result.unjudged, result.complete) == (1, False)
    assert (result.low, result.high) == approx((0.5202, 0.7992), abs=1e-3)
    assert {kind: s.accuracy for kind, s in result.by_kind.items()} == approx(
        {"a": 17 / 20, "b": 0.5}
    )
    assert (result.tokens.prompt, result.tokens.completion) == (390, 195)
    assert "1 of 40 attempts failed" in result.warnings[0]

    endpoint.answer, endpoint.requests = lambda body: completion("2"), []
    assert evaluate(endpoint, out=result.run).complete
    assert list(map(prompt_of, endpoint.requests)) == ["2"]


def test_pass_at_k(endpoint):
    asked, lock = Counter(), threading.Lock()

    def right_once(body):
        with lock:
            asked[prompt_of(body)] += 1
            return completion(prompt_of(body) if asked[prompt_of(body)] == 1 else "99")

    endpoint.answer = right_once
    result = evaluate(endpoint, ROWS[:10], samples=4)
    assert (result.n, result.accuracy, result.pass_at) == (10, 0.25, {"1": 0.25, "2": 0.5, "4": 1})
    assert {body["temperature"] for body in endpoint.requests} == {1}
    assert len({body["seed"] for body in endpoint.requests}) == 40


def test_limit_is_a_seeded_sample_and_not_the_top_of_the_file(endpoint):
    def asked(rows, **options):
        endpoint.requests = []
        evaluate(endpoint, rows, limit=10, **options)
        return {int(prompt_of(body)) for body in endpoint.requests}

    first = asked(ROWS)
    assert len(first) == 10 and max(first) >= 20
    assert first == asked(ROWS[::-1], seed=5) != asked(ROWS, split_seed=1)


def test_concurrency_is_used_and_bounded(endpoint):
    barrier, inside, most = threading.Barrier(4), [], []

    def answer(body):
        inside.append(1)
        most.append(len(inside))
        barrier.wait(30)
        inside.pop()
        return completion("1")

    endpoint.answer = answer
    assert evaluate(endpoint, concurrency=4).n == 40
    assert max(most) == 4


@pytest.mark.slow
def test_an_estimate_asks_nothing_and_a_cap_stops_resumably(endpoint):
    estimate = evaluate(endpoint, max_tokens=20, estimate=True)
    assert (estimate.requests, estimate.max_completion_tokens) == (40, 800)
    assert (endpoint.requests, Path("runs").exists()) == ([], False)

    part = evaluate(endpoint, max_tokens=20, token_cap=400, out="run")
    assert not part.complete and "token cap" in part.warnings[0]
    assert 250 < part.tokens.total == 15 * len(endpoint.requests) <= 400
    assert evaluate(endpoint, out="run", estimate=True).requests == 40 - part.n
    whole = etude.eval(resume=True, out="run", token_cap=10_000, progress=False)
    assert (whole.complete, whole.n, whole.tokens.total, len(endpoint.requests)) == (
        True,
        40,
        600,
        40,
    )


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("number", "paid_twice"), [(signal.SIGINT, 0), (signal.SIGKILL, 3)])
def test_an_interrupted_evaluation_does_not_pay_again(endpoint, write, cli, number, paid_twice):
    def answer(body):
        if len(endpoint.requests) >= 15 and not sent:
            sent.append(process.send_signal(number))
        time.sleep(0.5 * bool(sent))
        return completion(prompt_of(body))

    sent, endpoint.answer = [], answer
    write("t.csv", "prompt,answer\n" + "".join(f"{i},{i}\n" for i in range(40)))
    arguments = ["eval", "t.csv", "--base-url", endpoint.url, "--out", "run", "--concurrency", "3"]
    process = subprocess.Popen(
        [sys.executable, "-m", "etude", *arguments], stderr=subprocess.DEVNULL
    )
    assert process.wait(120) in (130, -signal.SIGKILL)
    assert len(endpoint.requests) < 40
    endpoint.answer = lambda body: completion(prompt_of(body))
    assert cli(*arguments, "--json").json["accuracy"] == 1
    assert 40 <= len(endpoint.requests) <= 40 + paid_twice


@pytest.mark.slow
def test_replies_are_kept_when_the_checker_is_broken(endpoint, write):
    write("c.py", "def check(reply, task): return task.missing")
    with pytest.raises(EtudeError, match=r"in a row failed.*AttributeError"):
        evaluate(endpoint, checker="c.py:check", out="run")
    assert len(endpoint.requests) < 30
    write("c.py", "def check(reply, task): return reply == task.answer  # mended")
    assert evaluate(endpoint, out="run").accuracy == 0.75
    assert len(endpoint.requests) == 40


@pytest.mark.slow
def test_the_key_is_sent_and_never_stored_or_shown(endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    endpoint.answer = lambda body: (
        completion("1") if prompt_of(body) != "3" else error(400, "sk-secret?")
    )
    etude.report(evaluate(endpoint, api_key_env="MY_KEY", out="run").run)
    assert endpoint.keys == {"Bearer sk-secret"}
    assert not any(b"sk-secret" in path.read_bytes() for path in Path("run").iterdir())
    endpoint.answer = lambda body: error(401, "Bad key sk-secret")
    with pytest.raises(InputError, match="refused the key in MY_KEY") as raised:
        evaluate(endpoint, api_key_env="MY_KEY")
    assert "sk-secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "words"),
    [(404, "Check --base-url"), (429, "keeps limiting"), (500, "in a row failed")],
)
def test_an_endpoint_that_never_answers_stops_it_early(endpoint, status, words):
    endpoint.answer = lambda body: error(status, "no")
    with pytest.raises(EtudeError, match=words):
        evaluate(endpoint, concurrency=2)
    assert len(set(map(prompt_of, endpoint.requests))) < 20


def test_a_pilot_grows_without_paying_again(endpoint):
    evaluate(endpoint, limit=5, temperature=1, out="run")
    result = evaluate(endpoint, limit=12, samples=2, temperature=1, out="run")
    assert (result.n, sum(result.outcomes.values()), len(endpoint.requests)) == (12, 24, 24)


def test_a_request_that_times_out_is_sent_once_and_counts_against_the_cap(endpoint):
    endpoint.answer = lambda body: time.sleep(2) or completion("1")
    with pytest.raises(EtudeError, match="no reply within"):
        evaluate(endpoint, request_timeout=0.5, max_tokens=100, token_cap=300)
    assert len(endpoint.requests) == 1


def test_what_the_provider_refuses_is_unjudged(endpoint):
    replies = {"0": error(403, "flagged"), "1": completion("1", finish="error")}
    endpoint.answer = lambda body: (
        replies.get(prompt_of(body)) or completion([{"text": prompt_of(body)}])
    )
    result = evaluate(endpoint, ROWS[:10])
    assert (result.accuracy, result.outcomes["checker_failed"]) == (0.8, 2)
    assert "2 of 10 attempts could not be judged" in etude.report(result.run).out.read_text()


@pytest.mark.slow
def test_compare_names_what_else_differs(endpoint, write):
    runs = []
    for verdict, tokens in (("False", 8), ("True or 1", 9)):
        checker = write("c.py", f"def check(reply, task): return {verdict}") + ":check"
        runs.append(evaluate(endpoint, checker=checker, max_tokens=tokens).run)
    checker, limit = etude.compare(*runs).warnings
    assert "checker" in checker and "token limit" in limit


@pytest.mark.slow
def test_bad_input(endpoint):
    evaluate(endpoint, out="run")
    for options, words in [
        ({"out": "run", "samples": 2}, "another --samples"),
        ({"out": "run", "tasks": ROWS[1:]}, "other tasks"),
        ({"out": "run", "checker": "exact"}, "another checker"),
        ({"extra_body": {"max_tokens": 999}}, "etude sets itself"),
        ({"extra_body": {"api_key": "x"}}, "is stored"),
        ({"strategy": "guess"}, "Unknown strategy"),
        ({"tasks": None}, "Give a file of tasks"),
    ]:
        with pytest.raises(InputError, match=words):
            evaluate(endpoint, **options)
    for url in ("localhost:1", endpoint.url.replace("//", "//me:hunter2@")):
        with pytest.raises(InputError, match="--base-url") as raised:
            etude.eval(ROWS, base_url=url)
        assert "hunter2" not in str(raised.value)
    endpoint.models = ["a", "b"]
    with pytest.raises(InputError, match="The endpoint has: a, b"):
        evaluate(endpoint)
    endpoint.close()
    with pytest.raises(EtudeError, match="Cannot reach"):
        evaluate(endpoint)


@pytest.mark.slow
def test_a_run_is_asked_as_it_was_trained(colours, model, endpoint):
    again = etude.eval(model=colours.run, progress=False, dtype="float32")
    assert (again.accuracy, again.n, again.warnings) == (colours.after.accuracy, 40, [])
    seen = etude.eval(COLOURS, model=colours.model, progress=False)
    assert seen.left_out_trained == len(COLOURS) - seen.n == 80
    evaluate(endpoint, COLOURS[:1], model=colours.run)
    assert endpoint.requests[0]["messages"][0] == {"role": "system", "content": "Hue"}
    assert endpoint.requests[0]["model"] == "stand-in"

    base = etude.eval(COLOURS, model=model, max_tokens=8, progress=False)
    compared = etude.compare(base.run, colours.run)
    assert (compared.finding, compared.n, compared.unpaired) == ("better", 40, 80)


def test_the_command(cli, endpoint, write):
    write("t.csv", "prompt,answer,kind\n1,1,a\n2,3,b\n")
    arguments = ("eval", "t.csv", "--base-url", endpoint.url, "--extra-body", '{"top_k": 0}')
    assert cli(*arguments, "--json").json.keys() >= {"accuracy", "low", "high", "n"}
    assert endpoint.requests[0]["top_k"] == 0
    assert "2 right, 2 wrong" in cli(*arguments, "--samples", 2).out
    assert "2 requests" in cli(*arguments, "--estimate").out
