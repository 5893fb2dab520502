import random
import re

import pytest
from helpers import Recorder, train
from tickets import copies, random_texts

import etude

SUMS = [(f"Add {i} and {2 * i + 5}, please.", str(3 * i + 5)) for i in range(1, 60)]
LABELS = [(f"Message {i}", ["refund", "top_up", "lost"][i % 3]) for i in range(60)]
DECIMALS = [(f"Q{i}", f"{i}.25") for i in range(1, 9)]
PAIRS = [(f"Q{i}", f'{{"a": {i}, "b": "x"}}') for i in range(9)]
QUIZ = [(f"Pick for {i}\nA. x\nB. y\nC. z", "ABC"[i % 3]) for i in range(30)]


def audit(tasks, checker=None, **options):
    return etude.audit(tasks, checker=checker, embedder="none", progress=False, **options)


def kinds(result, severity="error"):
    return {finding.kind for finding in result.findings if finding.severity == severity}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "checker", "expected"),
    [
        (
            SUMS,
            lambda reply, task: task.answer in reply,
            {"near_miss", "every_option", "withdrawn"},
        ),
        (
            LABELS,
            lambda reply, task: task.answer in reply,
            {"near_miss", "every_option", "withdrawn"},
        ),
        (SUMS, lambda reply, task: task.answer in re.findall(r"-?\d+", reply), {"every_option"}),
        (SUMS, lambda reply, task: True, {"empty", "praise", "echo", "other_answer", "near_miss"}),
        (LABELS, lambda reply, task: bool(reply) and reply in task.answer, {"near_miss"}),
        (DECIMALS, lambda reply, task: reply.lstrip("-") == task.answer, {"near_miss"}),
        (DECIMALS, lambda reply, task: reply[:3] == task.answer[:3], {"near_miss"}),
        (
            PAIRS,
            lambda reply, task: reply[:8] == task.answer[:8] and reply.count(":") == 2,
            {"near_miss"},
        ),
        (SUMS, lambda reply, task: False, {"reference_rejected"}),
        (SUMS, lambda reply, task: int(reply) == int(task.answer), {"checker_failed"}),
        (SUMS, lambda reply, task: reply == task.answer and random.random() < 0.5, {"unstable"}),
        ([{"prompt": "Write a poem"}], lambda reply, task: len(reply) < 200, {"empty", "echo"}),
    ],
)
def test_a_faulty_checker_is_caught(tasks, checker, expected):
    random.seed(0)
    result = audit(tasks, checker)
    assert not result.passed
    assert kinds(result) >= expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "checker"),
    [
        (SUMS, "number"),
        (
            [(f"Q{i}", answer) for i, answer in enumerate(["0", "-0", "1/2", "0.5", "1,000", "7"])],
            "number",
        ),
        ([(f"Q{i}", f"\\frac{{{i}}}{{7}}\\pi") for i in range(1, 6)], "math"),
        (LABELS, "exact"),
        (QUIZ, "choice"),
        ([(f"Q{i}", f'{{"a": [{i}]}}') for i in range(9)], "json"),
        ([(f"Q{i}", f"x{i}+") for i in range(9)], "regex"),
        (SUMS, lambda reply, task: reply.strip().endswith(f"<answer>{task.answer}</answer>")),
    ],
)
def test_a_sound_checker_passes_without_a_warning(tasks, checker):
    result = audit(tasks, checker)
    assert [finding for finding in result.findings if finding.severity != "info"] == []


@pytest.mark.slow
def test_what_only_deserves_a_warning():
    generous = audit(SUMS, lambda reply, task: reply.strip() == task.answer or 0.9 * (not reply))
    assert (generous.passed, kinds(generous, "warning")) == (True, {"high_score"})
    assert kinds(audit(SUMS, lambda reply, task: reply == task.answer), "warning") == {
        "strict_spacing"
    }


@pytest.mark.slow
def test_a_checker_with_a_form_of_its_own():
    def check(reply, task):
        return reply.endswith(f"[[{task.answer}]]")

    assert "--reply-template" in audit(SUMS, check).findings[0].message
    assert audit(SUMS, check, reply_template="[[{}]]").passed


def test_faults_of_the_tasks():
    rows = [
        *LABELS,
        ("message 0", "refund"),
        ("Message 1", "lost"),
        ("Gone. Answer: lost\nWhy?", "lost"),
    ]
    found = {finding.kind: finding.count for finding in audit(rows).findings}
    assert found == {
        "duplicates": 2,
        "conflicting_labels": 1,
        "answer_in_prompt": 1,
        "constant_reply": 22,
        "unpredictable_labels": 0,
    }
    assert kinds(audit([(f"Q{i}", "yes" if i else "no") for i in range(20)]), "warning") == {
        "constant_reply"
    }


def test_labels_that_every_prompt_lists_are_no_leak():
    rows = [(f"{prompt}. Label: refund, top_up or lost?", answer) for prompt, answer in LABELS]
    assert kinds(audit(rows), "warning") == set()


def test_a_leaked_split(cli, write):
    def save(name, rows):
        return write(name, "prompt;answer\n" + "".join(f"{p};{a}\n" for p, a in rows))

    training, leaked = (
        save("a.csv", SUMS[:40]),
        save("b.csv", [(p.upper(), a) for p, a in SUMS[30:]]),
    )
    result = cli("audit", training, "--test", leaked, "--json").json
    assert (result["passed"], result["findings"][0]["kind"]) == (False, "test_overlap")
    assert "Passed" in cli("audit", training, "--test", save("c.csv", SUMS[40:])).out


@pytest.mark.slow
def test_train_runs_the_quick_part(model):
    notes = Recorder()
    result = train(
        model, SUMS, checker=lambda reply, task: task.answer in reply, audit=True, progress=notes
    )
    assert "accepts a near miss" in notes
    assert "accepts a near miss" in result.warnings[0]


@pytest.mark.slow
def test_real_data(shared):
    data = shared / "data"
    gsm8k = audit(data / "gsm8k/train.jsonl.gz", "number", test=data / "gsm8k/test.jsonl")
    assert gsm8k.passed
    banking = audit(data / "banking77/train.csv", test=data / "banking77/test.csv")
    assert banking.passed
    assert "test_overlap" in kinds(banking, "warning")


def test_near_copies_are_found_within_the_tasks_and_in_the_test_file():
    rows = copies(random_texts(50))
    alone = audit(rows, limit=5)
    assert [(f.kind, f.severity, f.count) for f in alone.findings if "copies" in f.kind] == [
        ("near_copies", "warning", 200)
    ]
    parted = audit(rows[::4], test=rows[1::4], limit=5)
    assert [(f.kind, f.count) for f in parted.findings if "copies" in f.kind] == [
        ("test_near_copies", 50)
    ]
    assert not parted.passed
