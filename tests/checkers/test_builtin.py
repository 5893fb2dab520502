import gzip
import json

import pytest
from helpers import task

import etude
from etude import InputError, Outcome
from etude.checkers.choosing import choose_checker

QUIZ = "Which is a bird?\nA. Bat\nB. Owl\nC. Bee\nD. Flying fox"
CASES = {
    ("number", "12"): {
        True: [
            "12", "12.0", "So she has **12** apples in 3 boxes.", "The answer is 12 (3 rows of 4).",
            "Answer: 5 + 7 = 12", "It is 12, not 14.", "12 cm^2", "１２", "24/2", "1.2e1",
            "\\boxed{\\frac{24}{2}}", "The answer is 5. No wait, it is 12.", "<answer>12</answer> of 30",
            "The answer is 12. I hope this answer is useful.", "Answer:\n\n12\n\nAll 3 steps hold.",
            "#### 1. Add\n5 + 7 = 12", "Answer: 12\n" + "Then came 7 more words. " * 90,
            "It rose from 9 to 12.", "The answer is 12. Let me check the answer: 20 - 12 = 8.",
            "On day 3, 12 apples are left.", "The answer is 12, 4 for each child.",
            "The answer is 12 and 3 are left over.", "**Answer:** 12\n\nThis answer is based on 3 facts.",
            "The answer is 12.\nThe answer is rounded to 2 places.", "Answer: 12. Tell me if this is wrong.",
            "Answer: 12. By that I mean all of them, with no wait.", "### Final Answer\n12\n\nChecked 2 ways.",
            "**12** apples fit in 3 boxes.", "Answer: 12 = 4 × 3", "The answer is 13. Actually, 12.",
            "The answer is 13. Wait, I miscounted. It's 12.", "I don't think the answer is 9. It is 12.",
            "The answer is 11... no, 12.", "\\boxed{12}\n\n#### Check with 3 boxes", "12 is the answer, as 3 x 4.",
            "12 or 12.0", "A: 12", "It is 12. That isn't 13.",
        ],
        False: [
            "112", "12.5", "-12", "1/12", "x12", "3^12", "11, 12", "Answer: 12, 13, 14", "10-12",
            "between 10 and 12", "11 apples or 12 apples", "The answer is 12 or maybe 13.",
            "The answer is 12. Or 13.", "The answer isn't 12.", "12 is wrong.", "12 million",
            "The answer is 12. Actually, it is 13.", "The answer is 12. Sorry, that is wrong.",
            "\\boxed{11} or \\boxed{12}", "Answer: 12 + 5", "4:12", "12/0", "9" * 5000, "12π",
            "The answer is 12.</think>I give up.", "I don't think the answer is 12.", "It is not \\boxed{12}.",
            "The answer is 11 or the answer is 12.", "minus 12", "Either 11 or, more likely, 12.",
            "The answer is greater than 12.", "12 can't be right.", "12 is not the total.",
            "The answer is 12. Wait, I miscounted. It's 13.",
            "Answer: 12\nOops, I made a mistake. It should be 13.", "The answer is 12. Actually, 13.",
            "Answer: \\sqrt{12}", "√12", "12½", "12²", "12k", "negative 12", "The answer is 12 or about 13.",
            "It could be 11, but it could also be 12.", "The answer is 11 or \\boxed{12}", "Answer: 12 and 13",
            "The answer is 12. On reflection, the answer is not 12.",
        ],
    },
    ("number", "-1,234.5"): {True: ["-$1,234.50", "−1 234.5", "-1{,}234.5"], False: ["1234.5"]},
    ("number", "0.75"): {True: ["The answer is 0.75, or 75%.", "It is 3/4 (75%)."], False: ["0.75 or 70%"]},
    ("math", "2\\sqrt{3}"): {True: ["The answer is 2√3"], False: ["The answer is $2\\sqrt{3}$ or 4."]},
    ("math", "11/2"): {True: ["5.5"], False: ["\\boxed{1 1/2}"]},
    ("number", "1 1/2"): {True: ["1.5", "3/2 cups", "1\\frac{1}{2}"], False: ["1/2", "1.49999"]},
    ("math", "\\frac{1}{2}"): {
        True: ["0.5", "1/2", "So it is $\\frac12$.", "The answer is 1/2. Done.", "\\boxed{0.5} or \\boxed{1/2}"],
        False: ["\\boxed{1/2} or \\boxed{2}", "It is not \\boxed{0.5}.", "\\boxed{1/2", "$2$ or $0.5$", "\\boxed{}"],
    },
    ("math", "1, 4"): {
        True: ["x = \\boxed{4} and x = \\boxed{1}", "Answer: $x = 1$ or $x = 4$", "The roots are $x=1$ and $x=4$."],
        False: ["\\boxed{4}"],
    },
    ("math", "2"): {
        True: ["The answer is 2 because $x^2=4$.", "\\boxed{2}\nTell me if this is wrong.", "She has 2 apples."],
        False: ["The answer is 5 because $x=2$.", "The answer is $2$ and $3$.", "I doubt the answer is 2.", "It is not 2."],
    },
    ("math", "6 - 5i"): {True: ["So the result is 6 - 5i."], False: ["So the result is 5."]},
    ("exact", "A*"): {True: ["a*"], False: ["A"]},
    ("exact", "> 50"): {True: ["> 50."], False: ["50"]},
    ("exact", "Lisbon"): {
        True: ["*Lisbon*", "**Answer: Lisbon**", "Answer: $\\text{Lisbon}$", "Answer:\n```\nLisbon\n```"],
        False: ["The wrong answer is Lisbon.", "The answer is Porto or the answer is Lisbon."],
    },
    ("exact", "top_up"): {
        True: ["Top up.", "'top\\_up'", "Because.\nThe answer is top_up.", "\\boxed{\\text{top up}}", "```\ntop_up\n```"],
        False: ["It is top_up", "Answer: top_up or refund", "Answer: not top_up", "top_up\nrefund", "topup"],
    },
    ("exact", "?"): {True: ["?"], False: ["!", ""]},
    ("exact", ".NET"): {True: [".net."], False: ["NET"]},
    ("choice", "B"): {
        True: ["b", "(B)", "Owl", "B) Owl", "I pick option B.", "The answer is Owl.", "B. An owl is a bird, unlike C.", "Not A but B.",
               "A) Bat - no\nB) Owl - yes\nThe correct option is B.", "The correct option is B. A and D are mammals.",
               "B is correct. A is a mammal.", "Option A is a mammal. Option C is an insect. Therefore, B.",
               "The answer is C. Actually, B.", "A) is a mammal, so I choose B.", "The answer is an owl."],
        False: ["A or B", "B and C", "B. Owl or C. Bee", "A. Bat\nB. Owl\nC. Bee", "B is wrong.", "Bee", "Answer: B, C",
                "I don't think the answer is B.", "The answer is A or the answer is B."],
    },
    ("choice", "A"): {True: ["A is right.", "Option A fits best"], False: ["A bat flies.", "It is a guess"]},
    ("json", '{"a": [1, "Answer: 2"]}'): {
        True: ['See [note] and {x}: {"a": [1.0, "Answer: 2"]}', 'Answer: {"a": [1, "Answer: 2"]} as in [1]', '```json\n{"a":[1,"Answer: 2"]}\n```\nSee [1].'],
        False: ['{"b": {"a": [1, "Answer: 2"]}', '{"a": [true, "Answer: 2"]}', '{"a": 0} or {"a": [1, "Answer: 2"]}', '{"a": 0, "a": [1, "Answer: 2"]}', "[" * 100_000],
    },
    ("json", '{"a": 1}'): {
        True: ['Values are in [0, 5). {"a": 1}', '{"a": 1} See [1], {} and data["a"].', '```json\n{"a": 1}\n```\n```python\nd = {"b": 2}\n```'],
        False: ['Answer: {"a": 1}. No wait, it is {"a": 2}', '```json\n{"a": 2}\n```\nor\n```json\n{"a": 1}\n```',
                'I doubt the answer is {"a": 1}.', 'The answer is {"a": 2} or the answer is {"a": 1}'],
    },
    ("json", "true"): {True: ["true", "Answer: true", "```json\ntrue\n```"], False: ["1", '"true"']},
    ("json", "[1, 2]"): {True: ["[1,2]"], False: ['{"x": [1, 2]', "[[1, 2],]", "[1, 2, NaN]"]},
    ("regex", r"\d{3}-\d{2}"): {True: ["123-45", "Answer: 123-45"], False: ["x 123-45", "123-456"]},
    ("regex:<id>(\\w+)</id>", "k7"): {True: ["<id>a</id> <id>K7</id>."], False: ["k7", "<id>k8</id>"]},
}  # fmt: skip


def grade(checker, rows):
    return etude.grade(rows, checker=checker, progress=False).verdicts


@pytest.mark.slow
@pytest.mark.parametrize(("checker", "answer"), CASES)
def test_replies(checker, answer):
    cases = [(reply, right) for right, found in CASES[checker, answer].items() for reply in found]
    rows = [{"prompt": QUIZ, "answer": answer, "reply": reply} for reply, _ in cases]
    verdicts = zip(cases, grade(checker, rows), strict=True)
    assert [
        (reply[:60], v) for (reply, right), v in verdicts if v.correct != right or v.failed
    ] == []


def test_options_whose_text_holds_letters():
    prompt = "Which?\nA. Vitamin C\nB. A. A. Milne\nC. Vitamin A."
    replies = {"Vitamin C": "A", "The answer is Vitamin C.": "A", "C. Vitamin A": "C", "B": "B"}
    rows = [
        {"prompt": prompt, "answer": letter, "reply": reply} for reply, letter in replies.items()
    ]
    assert [verdict.extracted for verdict in grade("choice", rows)] == list(replies.values())


def test_any_accepted_answer_is_right():
    rows = [{"answers": ["NYC", "New York"], "reply": reply} for reply in ("new york", "York", "")]
    outcomes = [verdict.outcome for verdict in grade("exact", rows)]
    assert outcomes == [Outcome.RIGHT, Outcome.WRONG, Outcome.NO_ANSWER]


@pytest.mark.slow
def test_huge_arithmetic_is_stopped_and_the_next_check_works():
    rows = [{"answer": "2", "reply": r} for r in ("\\boxed{8^{8^{8^{8}}}}", "\\boxed{\\sqrt{4}}")]
    result = etude.grade(rows, checker="math", checker_timeout=3, progress=False)
    assert [verdict.correct for verdict in result.verdicts] == [False, True]


@pytest.mark.slow
def test_a_pattern_that_backtracks_for_ever_is_a_failed_checker():
    rows = [{"answer": "(a|aa)+", "reply": reply} for reply in ("a" * 80 + "b", "aa")]
    assert [v.outcome for v in grade("regex", rows)] == [Outcome.CHECKER_FAILED, Outcome.RIGHT]


@pytest.mark.parametrize(
    ("checker", "answer"),
    [("number", "about 5"), ("number", "(3)"), ("number", "3-"), ("number", "1,5 or 2"),
     ("json", "{'a': 1}"), ("choice", "E"), ("regex", "("), ("math", "\\frac{1"), ("exact", "")],
)  # fmt: skip
def test_an_unreadable_reference_names_its_row(checker, answer):
    with pytest.raises(InputError, match="item 1"):
        grade(checker, [{"prompt": QUIZ, "answer": answer, "reply": "1"}])


@pytest.mark.parametrize(
    ("answers", "checker"),
    [
        (["4", "-1,200.5", "$3", "50%", "Add.\n#### 7"], "number"),
        (["4", "5", "6", "\\frac{1}{2}", "(1, 2)"], "math"),
        (["A", "(b)"], "choice"),
        (['{"a": 1}', "[1]"], "json"),
        (["yes", "no", "7"], "exact"),
        (["01234", "09876"], "exact"),
    ],
)
def test_choosing_a_checker(answers, checker):
    assert choose_checker([task(QUIZ, answer) for answer in answers])[0] == checker


def test_one_odd_answer_does_not_change_the_checker_in_silence():
    with pytest.raises(InputError, match="most answers are numbers, but 'n/a' is not"):
        choose_checker([task("Q", answer) for answer in ("1", "2", "n/a")])


def read_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["number", "math", "exact", "choice", "json"])
def test_the_labelled_cases(shared, checker):
    rows = [row for row in read_lines(shared / "cases/answers.jsonl") if row["checker"] == checker]
    assert [verdict.correct for verdict in grade(checker, rows)] == [row["correct"] for row in rows]


@pytest.mark.slow
def test_the_gsm8k_model_solutions(shared):
    tests = read_lines(shared / "data/gsm8k/test.jsonl")
    solved = read_lines(shared / "data/gsm8k/example_model_solutions.jsonl.gz")
    rows = [
        {**test, "reply": made["solution"], "flag": made["is_correct"]}
        for test, row in zip(tests, solved, strict=True)
        for made in row.values()
        if isinstance(made, dict)
    ]
    agreed = [v.correct == row["flag"] for v, row in zip(grade(None, rows), rows, strict=True)]
    assert len(agreed) == 5276
    assert sum(agreed) / len(agreed) >= 0.995


@pytest.mark.slow
def test_every_math500_solution_is_accepted(shared):
    result = etude.grade(
        shared / "data/math500/test.jsonl", reply_column="solution", progress=False
    )
    assert (result.checker, result.n, result.accuracy) == (["math"], 500, 1)


@pytest.mark.slow
def test_the_math_samples_differ_only_where_their_flags_are_wrong(shared):
    rows = [
        {
            "answer": row["answer"],
            "reply": made["text"],
            "problem_id": row["id"],
            "flag": made["correct"],
        }
        for row in read_lines(shared / "data/math_samples/samples.jsonl")
        for made in row["samples"]
    ]
    pairs = zip(grade("math", rows), rows, strict=True)
    differing = [(row["problem_id"], v.correct) for v, row in pairs if v.correct != row["flag"]]
    assert differing == [(3, True)] * 8 + [(72, True)]
