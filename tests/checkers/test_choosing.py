import pytest
from helpers import task

import etude
from etude.checkers.choosing import choose_checker


@pytest.mark.parametrize(
    ("prompt", "answers", "checker"),
    [
        ("Q", ["3.10", "3.1"], "exact"),
        ("Q", ["3.10", "3.1", "3.9", "4"], "exact"),
        ("Q", ["1.2", "1.4", "1.2.3"], "exact"),
        ("Q", ["02134", "90210", "10001"], "exact"),
        ("Q", ["7", "007"], "exact"),
        ("Q", ["+4917612345", "+4917654321"], "exact"),
        ("Q", ["3/4", "6/8"], "exact"),
        ("Which version added it?", ["3.10", "3.9"], "exact"),
        ("What does it cost?", ["2.5", "2.50"], "number"),
        ("Q", ["5", "5.0", "1,000", "1000"], "number"),
        ("Q", ["2.50", *(f"{n}.5" for n in range(60))], "number"),
        ("Q", ["8.50", "3.25"], "number"),
        ("Q", ["$23.99", "1,234.50 €", "33.3%", "1.23E+04", "3 1/3", "3.3 kg", "-$5.00"], "number"),
        ("Q", ["1 day", "1 week"] * 3, "exact"),
    ],
)
def test_codes_are_not_amounts(prompt, answers, checker):
    assert choose_checker([task(prompt, answer) for answer in answers])[0] == checker


def test_answers_that_count_as_one_are_named():
    tasks = [task("What does it cost?", answer) for answer in ("2.5", "2.50")]
    assert "'2.5' and '2.50' count as one" in choose_checker(tasks)[1]


def test_versions_are_graded_apart():
    rows = [{"prompt": "Q", "answer": answer, "reply": "3.1"} for answer in ("3.10", "3.1")]
    assert [v.correct for v in etude.grade(rows, progress=False).verdicts] == [False, True]


def test_a_list_of_labels_is_a_set():
    replies = ["billing", "refund, billing", '["billing", "refund"]']
    rows = [{"prompt": "Q", "label": ["billing", "refund"], "reply": reply} for reply in replies]
    result = etude.grade(rows, progress=False)
    assert result.checker == ["set"]
    assert [verdict.correct for verdict in result.verdicts] == [False, True, True]
