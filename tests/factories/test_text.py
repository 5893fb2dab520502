import json
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from endpoint import completion, error, prompt_of
from helpers import stored, teach

import etude
from etude.core.progress import Progress
from etude.engine import entities
from etude.factories.docs.making import retrieval_figures, spread
from etude.factories.docs.masking import Mask
from etude.factories.puzzles import bits
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.splitting import overlap


def rows_in(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(
    "text, masked",
    [
        ("Ask Zoë O'Hara, or just O'Hara.", "Ask [PERSON_1], or just [PERSON_1]."),
        ("ZOË\nO'HARA's mark, and Mark's", "[PERSON_1]'s mark, and [PERSON_2]'s"),
        ("a.b+c@mail.example.org, A.B+C@mail.example.org", "[EMAIL_1], [EMAIL_1]"),
        ("ann (at) example (dot) org", "[EMAIL_1]"),
        ("+44 (0)20 7946 0958 or (555) 010-4477.", "[PHONE_1] or [PHONE_2]."),
        ("555.010.4477, tel:5550104477, 01 23 45 67 89", "[PHONE_1], tel:[PHONE_1], [PHONE_2]"),
        ("4111 1111 1111 1111; GB82 WEST 1234 5698 7654 32", "[CARD_1]; [IBAN_1]"),
        (
            "+33 1 23\n45 67 89; 555‑010‑4477; 12,5550104477; _555-010-4477_",
            "[PHONE_1]; [PHONE_2]; 12,[PHONE_2]; _[PHONE_2]_",
        ),
        (
            "MarkAsh_CV, site.org/markash, @ash, ida\\_q@example.org",
            "[PERSON_1]_CV, site.org/[PERSON_1], @[PERSON_1], [EMAIL_1]",
        ),
        (
            "Dr Li, Zoe\u0308 and 请联系王伟经理",
            "Dr [PERSON_1], [PERSON_2] and 请联系[PRIVATE_1]经理",
        ),
        ("project blue-bird", "[PRIVATE_1]"),
        ("1998–2004, 2024-03-01, 1.3.2024, 3.1415926, 1,234,567", None),
    ],
)
def test_masking(text, masked):
    assert Mask(["Zoë O'Hara", "Mark Ash", "Wei Li"], ["Project Blue Bird", "王伟"])(text) == (
        masked or text
    )


def test_rare_topics_come_up_early():
    chance = np.random.default_rng(0)
    topics = np.array([0] * 94 + [1, 1, 2, 2, 3, 3])
    vectors = np.eye(8)[topics] + chance.normal(0, 0.01, (100, 8))
    assert set(topics[spread(vectors, 0)[:10]]) == {0, 1, 2, 3}


def test_retrieval_figures():
    assert list(retrieval_figures([1, 3, 7, 0]).values()) == pytest.approx(
        [0.25, 0.75, 0.3690], abs=1e-4
    )


def test_questions_are_supported_and_hold_no_personal_data(endpoint, by_words, monkeypatch, cli):
    def finder(_):
        return lambda text: [match.span() for match in re.finditer("Ida Quist", text)]

    def answer(body):
        n = int(re.search(r"Depot (\d)", prompt_of(body))[1])
        if "Write a question" not in prompt_of(body):
            return completion("unknown" if n == 4 else f"{n}00 crates")
        found = {1: "[PERSON_1]", 2: "Quist", 3: "many things"}.get(n, f"{n}00 crates")
        return completion(f"Question: What does Depot {n} hold?\nAnswer: {found}")

    monkeypatch.setattr(entities, "NameFinder", finder)
    endpoint.answer = answer
    Path("docs").mkdir()
    for n in range(1, 8):
        text = f"Depot {n} holds {n}00 crates. Ida Quist runs it for Acme: ida@example.org, 020 7946 0958."
        Path(f"docs/quist_{n}.md").write_text(f"{text} It is open all the year round.")
    flags = "--mask", "acme", "--search-results", 2, "--base-url", endpoint.url, "--json"
    result = cli("make", "docs", "docs", *flags).json
    assert result["kept"] == 3 and result["figures"]["hit_share"] == 1
    assert result["rejected"] == {
        "about personal data": 2,
        "the answer is not in the passage": 1,
        "the passage does not support it": 1,
    }
    written = [
        Path(result["out"]),
        *Path("docs-docs.made").rglob("*.txt"),
        Path(result["rejected_file"]),
    ]
    everything = str(endpoint.requests) + "".join(f"{path} {path.read_text()}" for path in written)
    assert not re.search(r"(?i)quist|\bida\b|7946|acme", everything)
    assert etude.audit(result["out"], progress=False).checker == ["f1"]


def solver(body):
    """It is right, but for two sums on which its routes part or fail."""
    a, b = map(int, re.search(r"(\d+) \+ (\d+)", prompt_of(body)).groups())
    if "Python program" in prompt_of(body):
        return completion({1: "print(0)", 2: "raise SystemExit(1)"}.get(a, f"print({a} + {b})"))
    return completion("No idea" if a == 2 else f"Answer: {a + b}")


SUMS = [{"prompt": f"What is {a} + 100?", "answer": a + 100 + (a % 5 == 0)} for a in range(1, 21)]


def test_suspect_labels_are_listed_and_never_changed(endpoint, sandboxed):
    endpoint.answer = solver
    result = etude.make("verified", SUMS, base_url=endpoint.url, progress=False)
    assert rows_in(result.out) == [SUMS[a - 1] for a in range(3, 21) if a % 5]
    assert result.rejected == {
        "suspect label": 4,
        "confirmed by one route only": 1,
        "unconfirmed": 1,
    }
    assert [(s["label"], s["found"]["code"]) for s in result.suspects][:2] == [
        ("106", "105"),
        ("111", "110"),
    ]
    assert "106" not in str([body["messages"] for body in endpoint.requests])


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"routes": "solve,refute"}, "refuted"),
        ({"routes": "solve", "min_confidence": 0.75}, "unconfirmed"),
    ],
)
def test_optional_gates(endpoint, options, reason):
    def answer(body):
        is_doubted = "3 + 100" in str(body)
        if "How sure" in prompt_of(body):
            return completion("60" if is_doubted else "90")
        return (
            completion("No" if is_doubted else "Yes.")
            if "objection" in prompt_of(body)
            else solver(body)
        )

    endpoint.answer = answer
    result = etude.make("verified", SUMS[2:4], base_url=endpoint.url, progress=False, **options)
    assert (result.kept, result.rejected) == (1, {reason: 1})


def test_harder_tasks_differ_and_are_no_easier(endpoint):
    def answer(body):
        text, a = prompt_of(body), int(re.search(r"\d+", prompt_of(body))[0])
        if "Rewrite this" in text:
            return completion(
                "What is 9 + 100?" if a == 3 else f"Double {a} + 100, and say what you get."
            )
        if "Reply with one word" in text:
            return completion("Maths")
        is_passed = ("Double" in text) == (a == 4) or "Work it out" in text
        is_passed |= a == 7
        return completion(f"Answer: {(a + 100) * (1 + ('Double' in text)) * is_passed}")

    endpoint.answer = answer
    tasks = [SUMS[i] for i in (2, 3, 6, 5)]
    result = etude.make("harder", tasks, base_url=endpoint.url, routes="solve", progress=False)
    (row,) = rows_in(result.out)
    assert (row["answer"], row["topic"], row["labelled_by"]) == ("212", "maths", "stand-in")
    assert result.rejected == {"a near copy": 1, "easier": 1, "no harder": 1}
    parents, children = (load_tasks(s, Reading(), Progress()).tasks for s in (tasks, result.out))
    assert overlap(parents, children) == parents[3:]
    assert result.figures == {"parent_pass_rate": 1, "pass_rate": 0}


@pytest.mark.slow
def test_it_goes_on_after_a_kill_and_asks_nothing_twice(endpoint, write):
    write("t.jsonl", "".join(json.dumps(row) + "\n" for row in SUMS))
    options = {"base_url": endpoint.url, "routes": "solve", "concurrency": 1, "progress": False}
    endpoint.answer = solver
    whole, asked = (
        etude.make("verified", "t.jsonl", out="whole.jsonl", **options),
        len(endpoint.requests),
    )
    command = [sys.executable, "-m", "etude", "make", "verified", "t.jsonl", "--out", "o.jsonl"]
    flags = ["--base-url", endpoint.url, "--routes", "solve", "--concurrency", "1"]

    def killing(body):
        if len(endpoint.requests) == asked + 20:
            process.send_signal(signal.SIGKILL)
            time.sleep(0.1)
        return solver(body)

    endpoint.answer = killing
    with subprocess.Popen([*command, *flags]) as process:
        assert process.wait() == -signal.SIGKILL and not Path("o.jsonl").exists()
    resumed = etude.make("verified", "t.jsonl", out="o.jsonl", **options)
    assert rows_in(resumed.out) == rows_in(whole.out) and len(endpoint.requests) == 2 * asked + 1


def test_failed_requests_are_tried_again(endpoint):
    options = {"base_url": endpoint.url, "routes": "solve", "progress": False}
    endpoint.answer = lambda body: error(400, "no") if "3 +" in prompt_of(body) else solver(body)
    assert etude.make("verified", SUMS[2:4], **options).rejected == {"request failed": 1}
    endpoint.answer = solver
    assert etude.make("verified", SUMS[2:4], **options).kept == 2


def test_no_other_file_is_overwritten(cli, write):
    assert "exists already" in cli("make", "puzzles", "bits", "--out", write("mine.jsonl", "x")).err
    assert cli("make", "puzzles", "bits", "--limit", 3, "--json").json["kept"] == 3
    assert "another --difficulty" in cli("make", "puzzles", "bits", "--difficulty", 1).err
    first = rows_in("bits-puzzles.jsonl")
    assert cli("make", "puzzles", "bits", "--limit", 5).status == 0
    assert rows_in("bits-puzzles.jsonl")[:3] == first and Path("mine.jsonl").read_text() == "x"
    assert (
        "has been edited"
        in cli("make", "puzzles", "bits", "--out", write("bits-puzzles.jsonl", "{}")).err
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["arithmetic", "sorting", "bits", "reports"])
@pytest.mark.parametrize("difficulty", [1, 3, 5])
def test_puzzles_pass_the_audit_and_their_replies_are_right(name, difficulty):
    result = etude.make("puzzles", name, difficulty=difficulty, limit=20, progress=False)
    assert result.kept == 20 and etude.audit(result.out, progress=False).passed
    assert etude.grade(result.out, progress=False).accuracy == 1


@pytest.mark.slow
def test_the_search_solves_unfiltered_puzzles_and_backtracks():
    chance, right, backtracked = random.Random(0), 0, 0
    for _ in range(200):
        (*pairs, (query, truth)), _ = bits.drawn(chance, 5)
        steps, found = bits.search(pairs, query)
        right, backtracked = right + (found == truth), backtracked + ("collision" in str(steps))
    assert right >= 180 and backtracked > 10  # The rest fit more than one rule, as this shows:
    made = etude.make("puzzles", "bits", difficulty=5, limit=100, progress=False)
    assert made.rejected.keys() - {"duplicate"} == {"underdetermined"}


@pytest.mark.slow
def test_a_group_is_never_on_both_sides_of_a_split(model):
    rows = [{"prompt": f"p{i}", "answer": "ab"[i % 2], "Split group": i // 4} for i in range(40)]
    first = teach("distill", model, rows, steps=1, holdout=6, validation=4)
    test, train, validation = (
        {task.fields["Split group"] for task in stored(first.run, split)}
        for split in ("test", "train", "validation")
    )
    assert (len(test), len(train), len(validation), len(test | train | validation)) == (2, 7, 1, 10)
    others = [row | {"prompt": f"new {row['prompt']}"} for row in rows]
    second = teach("distill", first.run, others, steps=1, validation=0)
    assert test.isdisjoint(task.fields["Split group"] for task in stored(second.run, "train"))


@pytest.mark.parametrize("name", ["arithmetic", "sorting"])
def test_a_higher_difficulty_has_more_to_do(name):
    def numbers(difficulty):
        made = etude.make(
            "puzzles",
            name,
            difficulty=difficulty,
            limit=5,
            out=f"{difficulty}.jsonl",
            progress=False,
        )
        return [len(re.findall(r"\d+", row["prompt"])) for row in rows_in(made.out)]

    assert max(numbers(1)) < min(numbers(3)) <= max(numbers(3)) < min(numbers(5))


@pytest.mark.slow
def test_made_traces_teach_what_holds_for_other_puzzles(model):
    made = etude.make("puzzles", "arithmetic", difficulty=1, limit=80, progress=False)
    result = teach("distill", model, made, epochs=3, max_tokens=2, validation=0)
    assert result.loss.change.high < -1
