import shutil
from collections import Counter

import numpy as np
import openai
import pytest
from endpoint import completion, error, prompt_of
from helpers import Recorder

import etude
from etude.experience.memory import Case, Memory, Query

pytestmark = pytest.mark.usefixtures("by_words")
TOPICS = {"card": "cards", "loan": "loans", "pin": "security"}
TASKS = [(f"{word} number {word}{i}", label) for i in range(20) for word, label in TOPICS.items()]


def copying(body):
    """Repeats the last example's answer."""
    earlier = [m["content"] for m in body["messages"] if m["role"] == "assistant"]
    return completion(earlier[-1] if earlier else "unsure")


def remember(endpoint, tasks=TASKS, **settings):
    return etude.remember(tasks, **{"base_url": endpoint.url, "progress": False} | settings)


@pytest.mark.slow
def test_the_result_is_a_run_like_any_other(endpoint, cli, write):
    endpoint.answer = copying
    write("t.csv", "prompt,answer\n" + "".join(f"{p},{a}\n" for p, a in TASKS))
    command = ("remember", "t.csv", "--base-url", endpoint.url, "--out", "run", "--json")
    found = cli(*command).json
    assert (
        found["before"]["accuracy"],
        found["after"]["accuracy"],
        found["nearest"]["accuracy"],
    ) == (0, 1, 1)
    assert found["gain"]["low"] > 0.5 and found["cases"] == 48
    assert cli(*command).json == found and found["calls"] == len(endpoint.requests) == 24
    assert "The memory holds 48 cases" in cli(*command[:-1]).out
    assert cli(*command, "--shots", 2).status == cli("eval", "--resume", "--out", "run").status == 2

    moved = shutil.move("run", "moved")
    assert (
        cli("eval", "--model", moved, "--strategy", "vote:3", "--out", "votes", "--json").json[
            "accuracy"
        ]
        == 1
    )
    assert (
        cli("eval", "--model", moved, "--cases", "none", "--out", "bare", "--json").json["accuracy"]
        == 0
    )
    assert (
        cli("compare", "bare", moved, "--json").json["gain"]
        == cli("compare", moved, "--json").json["gain"]
        == found["gain"]
    )
    assert etude.predict(moved, ["a loan"], progress=False).rows[0]["prediction"] == "loans"


@pytest.mark.slow
def test_a_memory_that_misleads_is_not_used(endpoint):
    def misled(body):
        has_cases = any(m["role"] == "assistant" for m in body["messages"])
        return completion("unsure" if has_cases else TOPICS[prompt_of(body).split()[0]])

    endpoint.answer = misled
    result = remember(endpoint)
    assert result.after == result.before and "Worse: -100.0 points" in result.verdict
    assert etude.eval(model=result.run, progress=False).accuracy == 1
    assert etude.eval(model=result.run, cases=str(result.run), progress=False).accuracy == 0


def test_a_task_is_never_shown_its_own_answer(endpoint):
    endpoint.answer = copying
    tasks = [(f"word{i}", f"secret{i}") for i in range(30)]
    run = remember(endpoint, tasks, shots=64, checker="exact", recall="learned").run
    shouted = [(f" {prompt.upper()}?", answer) for prompt, answer in tasks]
    assert etude.eval(shouted, model=run, progress=False).accuracy == 0
    for body in endpoint.requests:
        own = prompt_of(body).strip(" ?").lower().replace("word", "secret")
        assert own not in [m["content"] for m in body["messages"]]
    assert len(endpoint.requests[-1]["messages"]) > 40


@pytest.mark.slow
def test_nothing_from_a_tasks_time_or_later_is_recalled(endpoint):
    endpoint.answer = copying
    rows = [
        {"prompt": f"day {day} {part}", "answer": "ab"[day % 2], "When": f"2024/03/{day:02d}"}
        for day in range(28, 0, -1)
        for part in "xy"
    ]
    run = remember(endpoint, rows, time_column="when", shots=64, holdout=5, recall="learned").run
    assert etude.eval(rows, model=run, keep_trained=True, progress=False).n == 56
    for body in endpoint.requests:
        *past, today = [
            int(m["content"].split()[1]) for m in body["messages"] if m["role"] == "user"
        ]
        assert max(past, default=0) < min(today, 26)
    assert max(len(body["messages"]) for body in endpoint.requests) > 100
    for cell, words in ((None, "has no time"), ("03/04/2024", "day and month")):
        with pytest.raises(etude.InputError, match=words):
            etude.eval([rows[0] | {"When": cell}], model=run, progress=False)


def test_attempts_are_kept_with_their_outcome_within_the_budget(endpoint):
    endpoint.answer = lambda body: completion("Doubling gives 4")
    result = remember(
        endpoint,
        [(f"Double {i}", 2 * (i % 2 + 1)) for i in range(40)],
        checker="number",
        budget=30,
        holdout=5,
        shots=35,
    )
    assert result.calls == len(endpoint.requests) == 30 and result.cases == 35
    system, *turns = endpoint.requests[-1]["messages"]
    assert system["content"].count("This was wrong") + len(turns) // 2 == 20
    assert system["content"].count("The right answer") + len(turns) // 2 == 35
    with pytest.raises(etude.InputError, match="can take 10 calls"):
        remember(endpoint, budget=9, holdout=5)


@pytest.mark.slow
def test_usefulness_is_learned_where_the_nearest_case_misleads(endpoint):
    """A third of the labels are wrong, so a case that the others agree with is the better one."""
    endpoint.answer = copying
    noisy = [
        (f"{word} n{i}", label if i % 3 else f"noise{i % 7}")
        for i in range(60)
        for word, label in TOPICS.items()
    ]
    clean = [(f"{word} n{i} please", label) for i in range(15) for word, label in TOPICS.items()]
    similar, learned = (
        remember(endpoint, noisy, test=clean, shots=1, recall=by) for by in ("similar", "learned")
    )
    assert similar.after.accuracy < 0.7 and learned.after.accuracy > 0.9
    assert etude.eval(model=learned.run, progress=False).accuracy == learned.after.accuracy


def test_it_grows_from_feedback_at_once_and_for_good(endpoint):
    endpoint.answer = copying
    run, said = remember(endpoint).run, Recorder()

    def ask(client, text):
        return client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": text}]
        )

    with etude.serve(run, port=0, background=True, progress=False) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none")
        reply = ask(client, "card stolen abroad")
        assert reply.choices[0].message.content == "cards"
        client.post("/feedback", body={"id": reply.id, "answer": "security"}, cast_to=object)
        for text in ("card stolen abroad", "card was stolen"):
            assert ask(client, text).choices[0].message.content == "security"
    tasks = [("card was stolen", "security"), ("card stolen abroad", "security")]
    assert etude.eval(tasks, model=run, progress=said).accuracy == 0.5
    assert "1 from feedback" in said


def test_a_stopped_run_says_so_and_goes_on(endpoint):
    endpoint.answer = lambda body: (
        copying(body) if len(endpoint.requests) < 16 else error(401, "no")
    )
    with pytest.raises(etude.InputError, match="etude remember --resume"):
        remember(endpoint, out="run", concurrency=1)
    with pytest.raises(etude.InputError, match="has not finished"):
        etude.eval(model="run")
    endpoint.answer = copying
    assert etude.remember(resume=True, out="run", progress=False).after.accuracy == 1
    assert sorted(Counter(map(str, endpoint.requests)).values())[-2:] == [1, 2]


@pytest.mark.slow
def test_a_local_model(model):
    result = etude.remember(
        TASKS, model=model, max_tokens=4, list_labels=False, holdout=3, progress=False
    )
    assert result.after.n == 3 and result.tokens.prompt > 400


@pytest.mark.slow
def test_times_are_needed_on_both_sides(endpoint):
    endpoint.answer = copying
    rows = [
        {"prompt": p, "answer": a, "date": f"{1950 + i}-01-01"} for i, (p, a) in enumerate(TASKS)
    ]
    untimed, timed = (remember(endpoint, rows, time_column=c).run for c in (None, "date"))
    with pytest.raises(etude.InputError, match="have no times"):
        etude.eval(rows, model=untimed, time_column="date", progress=False)
    with pytest.raises(etude.InputError, match="no time in the column 'date'"):
        etude.eval(TASKS, base_url=endpoint.url, cases=timed, progress=False)


def test_a_bare_complaint_keeps_the_known_answer():
    memory = Memory([Case("1", "q", "q", "cards", True, "cards")], vector := np.ones((1, 1), "f"))
    memory.correct([Case("2", "q", "q", "loans", False)], vector)
    ((case, _),) = memory.recall(Query(vector[0]), 4, "similar")
    assert (case.reply, case.answer) == ("loans", "cards")
