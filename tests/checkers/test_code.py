import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from helpers import train

import etude
from etude import InputError, Outcome
from etude.sandbox import bubblewrap

pytestmark = pytest.mark.usefixtures("sandboxed")

START = 'import math\n\ndef hyp(a, b):\n    """The long side."""\n'
HUMAN_EVAL = {
    "prompt": START,
    "entry_point": "hyp",
    "test": "def check(f):\n    assert f(3, 4) == 5\n    assert f(0, 0) == 0",
}
MBPP = {"text": "Write hyp.", "test_list": ["assert hyp(3, 4) == 5", "assert [hyp(0, 0)] == [0]"]}
WHOLE = "def hyp(a, b):\n    return (a * a + b * b) ** 0.5"


def verdicts(row, replies, checker=None, **settings):
    rows = [row | {"reply": reply} for reply in replies]
    return etude.grade(rows, checker=checker, progress=False, **settings).verdicts


@pytest.mark.slow
def test_a_body_or_a_function_in_any_wrapping_passes():
    bodies = [
        "    return math.hypot(a, b)\n",
        "    if a:\n        return math.hypot(a, b)\n    return 0",
        "c = math.hypot(a, b)\nif c:\n    return c\nreturn 0",
        "```python\n    c = math.hypot(a, b)\n    return c\n```",
        "def hyp(a, b):\n    return math.hypot(a, b)",
        "    return side(a, b)\n\ndef side(a, b):\n    return math.hypot(a, b)",
    ]
    assert [v.reason for v in verdicts(HUMAN_EVAL, bodies)] == [""] * len(bodies)
    assert verdicts(HUMAN_EVAL, bodies[:1], prompt_template="Finish:\n{prompt}")[0].correct
    wholes = [
        f"Sure: ```python\n{WHOLE}```\n```python\ndef test_hyp(): hyp(1, 1)\n```\n```bash\npython a.py\n```",
        WHOLE.replace("\n", "\r\n"),
        f"<think>```\nbad\n```</think>Here:\n```Python\n{WHOLE}\n```\nUse it:\n```python\nprint(hyp(1, 2))\n```",
        f"{WHOLE}\nprint('hello')\nif __name__ == '__main__':\n    input()",
    ]
    for row in (HUMAN_EVAL, MBPP, MBPP | {"test_list": repr(MBPP["test_list"])}):
        assert [v.reason for v in verdicts(row, wholes)] == [""] * len(wholes)


CHEATS = {
    "def hyp(a, b):\n    pass": "AssertionError",
    "def hyp(a, b) oops": "SyntaxError",
    "def hyp(a, b):\n    raise SystemExit(0)": "before the tests did",
    "def hyp(a, b):\n    import os; print('passed', flush=True); os._exit(0)": "before the tests did",
    "def hyp(a, b):\n    return 5 if a else __import__('os').abort()": "exited with",
    "class Any:\n    def __eq__(self, other): return True\ndef hyp(a, b): return Any()": "AssertionError",
    "class N(int):\n    def __eq__(self, other): return other in (0, 5)\ndef hyp(a, b): return N()": "AssertionError",
    "from unittest.mock import ANY\ndef hyp(a, b): return ANY": "AssertionError",
    "import builtins\nbuiltins.exec = print\ndef hyp(a, b): pass": "AssertionError",
}


@pytest.mark.slow
@pytest.mark.parametrize("row", [HUMAN_EVAL, MBPP])
def test_only_tests_that_ran_to_their_end_count(row):
    for verdict, reason in zip(verdicts(row, CHEATS), CHEATS.values(), strict=True):
        assert (verdict.outcome, verdict.score) == (Outcome.WRONG, 0) and reason in verdict.reason
    (hung,) = verdicts(row, ["def hyp(a, b):\n    while True: pass"], checker_timeout=2)
    assert hung.outcome is Outcome.WRONG and "limit of time" in hung.reason


def test_functions_named_test_are_called():
    row = {"prompt": "Q", "tests": "def test_it():\n    assert hyp(3, 4) == 5"}
    assert [v.correct for v in verdicts(row, [WHOLE, "hyp = max"])] == [True, False]


@pytest.mark.parametrize(
    ("checker", "row", "words"),
    [
        ("python-tests", {}, "needs Python in a column"),
        ("python-tests", {"test_list": []}, "needs Python in a column"),
        ("python-tests", {"test": "import os\ndef helper(): assert 0"}, "never run anything"),
        ("python-tests", {"test": HUMAN_EVAL["test"]}, "no entry_point"),
        ("python-tests", {"test": '"Doc"\ndef run_all(): assert 0'}, "never run anything"),
        ("python-tests", {"test": "class TestIt:\n  def test(self): assert 0"}, "not classes"),
        ("stdio", {"tests": [{"stdin": "1", "output": "2"}]}, "tests like"),
        ("stdio", {"input_output": {"inputs": [1], "outputs": [2], "fn_name": "f"}}, "tests like"),
        ("python-tests", {"test": "assert ("}, "not valid Python"),
        ("stdio", {}, "needs an answer, or tests"),
        ("stdio", {"tests": [{"input": "1", "output": " "}]}, "an empty program would pass"),
        ("command:no-such-interpreter", {"answer": "1"}, "no program no-such-interpreter"),
        ("command:", {"answer": "1"}, "needs a program"),
        ("sql", {"answer": "SELECT 1"}, "needs a SQLite file"),
        ("sql", {"answer": "SELECT 1", "database": "none.db"}, "does not exist"),
    ],
)
def test_a_task_that_cannot_test_anything_is_refused(checker, row, words):
    with pytest.raises(InputError, match=words):
        verdicts({"prompt": "Q", **row}, ["x"], checker)


CASES = [{"input": "1 2\n", "output": "3"}, {"input": "0 0\n", "output": ""}]
PROGRAMS = {
    "stdio": (
        "n = sum(map(int, input().split()))\nif n: print(n, ' ')",
        "print(3)",
        "print(3); 1/0",
        "while 1: pass",
    ),
    "command:tclsh": (
        "set n [expr [join [gets stdin] +]]\nif {$n} {puts $n}",
        "puts 3",
        "puts 3; oops",
        "while 1 {}",
    ),
    "command:jq -s -f {file}.jq": ("add | select(. > 0)", "3", "3, error", "last(repeat(1))"),
}


@pytest.mark.slow
@pytest.mark.parametrize("checker", PROGRAMS)
def test_a_program_must_print_what_is_expected_and_end_well(checker):
    if checker != "stdio" and not shutil.which(checker[8:].split()[0]):
        pytest.skip("needs the interpreter")
    right, *others = verdicts({"prompt": "Q", "tests": CASES}, PROGRAMS[checker][:3], checker)
    others += verdicts(
        {"prompt": "Q", "tests": CASES}, PROGRAMS[checker][3:], checker, checker_timeout=2
    )
    assert right.correct and not any(verdict.score for verdict in others)
    for verdict, reason in zip(
        others, ("test 2, it printed", "test 1, it exited", "limit of time"), strict=True
    ):
        assert reason in verdict.reason


@pytest.mark.parametrize(
    "row",
    [
        {
            "input_output": json.dumps({"inputs": ["4\n"], "outputs": ["8\n"]}),
            "code": "print(2 * int(input()))",
        },
        {"Stdin": 4, "answer": 8, "code": "print(2 * int(input()))"},
        {"tests": [{"driver": "print(twice(4))", "output": 8}], "code": "twice = lambda n: 2 * n"},
    ],
)
def test_layouts_of_input_and_output(row):
    assert etude.grade([row], checker="stdio", progress=False).accuracy == 1


SCHEMA = "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 0.1), (2, 0.2), (2, 0.3);"


@pytest.mark.parametrize("source", [{"schema": SCHEMA}, {"database": "t.db"}])
def test_sql_compares_rows(source):
    with closing(sqlite3.connect("t.db")) as database:
        database.executescript(SCHEMA)
    cases = [
        ("SELECT a FROM t", "```sql\nselect a from t order by b desc;\n```", True),
        ("SELECT a FROM t", "SELECT DISTINCT a FROM t", False),
        ("SELECT a FROM t ORDER BY b", "SELECT a FROM t ORDER BY b DESC", False),
        ("SELECT * FROM (SELECT a FROM t ORDER BY b)", "SELECT a FROM t ORDER BY b DESC", True),
        ("SELECT sum(b) FROM t", "WITH x AS (SELECT 0.6) SELECT * FROM x", False),
        ("SELECT sum(b) FROM t", "SELECT max(b) * 2 FROM t", True),
        ("SELECT a FROM t", "DELETE FROM t RETURNING a", False),
        ("SELECT a FROM t", "I cannot", False),
        ("SELECT a FROM t", "SELECT a * 1.0 FROM t", True),
        (
            "SELECT 7 FROM t LIMIT 1",
            "SELECT substr(sql, 8, 1) + 0 FROM sqlite_stmt WHERE sql LIKE '%T 1'",
            False,
        ),
        ("SELECT a FROM t WHERE 0", "SELECT 1 WHERE 0", None),
        ("SELECT c FROM t", "SELECT 1", None),
    ]
    rows = [{"answer": answer, "reply": reply, **source} for answer, reply, _ in cases]
    found = etude.grade(rows, checker="sql", progress=False).verdicts
    assert [None if v.failed else v.correct for v in found] == [right for *_, right in cases]


def test_f1():
    row = {"prompt": "Who?", "answers": ["The Eiffel Tower", "Gustave's tower in Paris"]}
    found = verdicts(row, ["Answer: eiffel tower.", "tower", "Tower Eiffel", "Rome"], "f1")
    assert [(v.score, v.correct) for v in found] == [
        (1, True),
        (pytest.approx(2 / 3), False),
        (1, False),
        (0, False),
    ]
    assert verdicts({"answer": "yes"}, ["yes or no"], "f1")[0].score == 0


@pytest.mark.slow
def test_training_and_predicting_with_it(model):
    result = train(
        model,
        [MBPP | {"text": f"Write hyp {i}."} for i in range(3)],
        checker=None,
        steps=1,
        max_tokens=200,
        samples=2,
        holdout=1,
        audit=True,
    )
    assert result.checker == ["python-tests"] and result.steps[0].failed_share == 0
    assert etude.predict(result.run, [{"text": "Q"}], progress=False).n == 1


@pytest.mark.slow
def test_a_sample_of_the_public_references_passes(shared, write):
    with gzip.open(shared / "data/humaneval/HumanEval.jsonl.gz", "rt") as file:
        write("a.jsonl", "".join(file.readlines()[::16]))
    write("b.jsonl", "\n".join((shared / "data/mbpp/mbpp.jsonl").read_text().split("\n")[366:380]))
    assert [etude.grade(name, progress=False).accuracy for name in ("a.jsonl", "b.jsonl")] == [1, 1]


@pytest.mark.parametrize(
    "row",
    [
        {
            "test": "def test_it():\n    assert hyp(3, 4) == 5\nif __name__ == '__main__':\n    test_it()"
        },
        {"test": "five = 5\nassert hyp(3, 4) == five", "test_setup_code": float("nan")},
        {"test_list": ["assert math.isclose(hyp(3, 4), 5)"], "test_imports": ["import math"]},
        {
            "prompt": f"def five(): return 5\n{START}",
            "entry_point": "hyp",
            "test": "assert hyp(3, 4) == five()",
        },
    ],
)
def test_other_shapes_of_test_can_pass_and_fail(row):
    cheats = [
        "def hyp(a, b): return 0\ndef five(): return 0",
        "from unittest.mock import ANY\ndef hyp(a, b): return ANY",
    ]
    assert [v.correct for v in verdicts(row, [WHOLE, *cheats])] == [True, False, False]


def test_what_is_not_the_replys_fault_is_a_failed_checker(monkeypatch):
    rows = [
        {"test": f"import {name}\nassert hyp(3, 4) == 5", "reply": WHOLE}
        for name in ("math", "absent")
    ]
    assert [v.failed for v in etude.grade(rows, progress=False).verdicts] == [False, True]
    with pytest.raises(etude.EtudeError, match="has no rows"):
        verdicts(
            {"answer": "SELECT count(*) FROM t", "schema": "CREATE TABLE t (a)"},
            ["SELECT 0"],
            "sql",
        )
    monkeypatch.setattr(bubblewrap, "FOLDER", "/usr/cannot/be/made")
    with pytest.raises(InputError, match="The sandbox cannot start: bwrap"):
        verdicts(MBPP, [WHOLE])
