import gzip
import json

import pytest
from pytest import approx

import etude
from etude import InputError


def graded(name, right, tasks=range(100), samples=1):
    """A file from `grade`, in which `right(task)` says which replies are."""
    rows = [{"prompt": f"Q{i}", "answer": 1, "reply": int(right(i))} for i in tasks] * samples
    etude.grade(rows, out=name, progress=False)
    return name


def test_a_clear_gain(cli):
    a, b = graded("a.csv", lambda i: i < 50), graded("b.jsonl", lambda i: 2 <= i < 60)
    result = cli("compare", a, b, "--json").json
    assert (result["fixed"], result["broken"], result["finding"]) == (10, 2, "better")
    assert (result["gain"]["value"], result["p_value"]) == approx((0.08, 0.0386), abs=1e-4)
    assert {task["prompt"] for task in result["broken_tasks"]} == {"Q0", "Q1"}
    assert "is worse" in cli("compare", b, a).out


def test_noise_is_called_noise_with_the_tasks_that_would_settle_it(cli):
    a, b = graded("a.csv", lambda i: i < 50), graded("b.csv", lambda i: 10 <= i < 65)
    assert "within noise. About 785 tasks would settle" in cli("compare", a, b).out
    assert "both sides score the same" in etude.compare(a, a).verdict


def test_samples_of_a_task_count_as_one_task():
    sides = [lambda i: i < 50, lambda i: 10 <= i < 65]
    once = etude.compare(*(graded(f"{n}.csv", right) for n, right in enumerate(sides)))
    often = etude.compare(*(graded(f"{n}.csv", right, samples=8) for n, right in enumerate(sides)))
    assert (often.n, often.gain) == (100, once.gain)


def test_seeds_that_disagree_are_noise_though_their_mean_is_higher(cli):
    def side(name, *levels):
        return [graded(f"{name}{n}.csv", lambda i, n=n: i < n) for n in levels]

    base, erratic, steady = side("a", 39, 40, 41), side("b", 30, 60, 90), side("c", 59, 60, 61)
    assert etude.compare(base, erratic).finding == "noise"
    result = cli("compare", ",".join(base), ",".join(steady), "--json").json
    assert (result["finding"], result["seeds"], result["gain"]["value"]) == (
        "better",
        [3, 3],
        approx(0.2),
    )


@pytest.mark.slow
def test_one_training_run_is_compared_with_its_start(colours):
    assert etude.compare(colours.run).gain == colours.gain


@pytest.mark.slow
def test_bad_input(write):
    a, other = graded("a.csv", bool), graded("b.csv", bool, tasks=range(100, 110))
    plain = write("plain.csv", "prompt,answer\nQ,1")
    for sides, words in [
        ((a, other), "no task in common"),
        ((a, "gone"), "does not exist"),
        ((a, "."), "not a run folder"),
        ((a, plain), "has no outcome"),
        ((a,), "give a second run"),
        (([a, a], a), "none twice"),
    ]:
        with pytest.raises(InputError, match=words):
            etude.compare(*sides)


@pytest.mark.slow
def test_two_gsm8k_models(shared):
    with gzip.open(shared / "data/gsm8k/example_model_solutions.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    for name in ("175b_finetuning", "6b_verification"):
        replies = [
            {"question": r["question"], "answer": r["ground_truth"], "reply": r[name]["solution"]}
            for r in rows
        ]
        etude.grade(replies, checker="number", out=f"{name}.jsonl", progress=False)
    result = etude.compare("175b_finetuning.jsonl", "6b_verification.jsonl")
    assert (result.fixed, result.broken, result.p_value) == (209, 152, approx(0.00315, abs=1e-5))
