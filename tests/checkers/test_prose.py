"""Answers that stand in ordinary prose, beside other numbers, letters and questions."""

import pytest

import etude

MARBLES = "Tom had 20 marbles and lost 8. How many are left?"
PLANETS = "Which planet has rings?\nA. Mars\nB. Saturn\nC. Venus"

# The checker, the prompt, the reference, right replies and wrong ones.
CASES = [
    (
        "number",
        MARBLES,
        "12",
        [
            "What is 20 - 8? 12",
            "| start | lost | left |\n|---|---|---|\n| 20 | 8 | 12 |",
            "12\n\nExplanation: of 20 he lost 8.",
            "20 - 8 = 12\n\nWould you like to try 30 - 9?",
        ],
        ["11? 12", "11 | 12", "12\nOr maybe 8.", "12\n20 - 12 = 8", "12\nNo, he has 13."],
    ),
    (
        "number",
        "Solve it.",
        "12",
        ["Answer: She has 12 apples left after giving 3 away", "She buys 12 apples at $3 each."],
        ["She has 3 apples left after giving 12 away."],
    ),
    ("number", "How many apples after 3 days?", "12", [], ["She has 3 apples after 12 days"]),
    ("number", "Wie viel ist 9 durch 8?", "1.125", ["Die Antwort ist 1.125", "1,125"], ["1125"]),
    ("number", "Combien?", "1250.5", ["1 250,50 €"], ["1 250"]),
    (
        "number",
        "5 * 9?",
        "45",
        [
            "The answer is 45.\nWhat is 2+2? The answer is 4.",
            "The answer is 45.\n\nCompute 7 * 8.\nThe answer is 56.",
            "The answer is 45.You are an AI assistant. Name a prime.\nThe answer is 2.",
            "The answer is 40.\n\nProblem: I dropped a five. The answer is 45.",
            "The answer is 40.\nIs that right? The answer is 45.",
        ],
        ["The answer is 40.\nWhat is 15 * 3? The answer is 45."],
    ),
    (
        "math",
        "How many apples?",
        "2",
        ["2 apples", "We find x = 2 apples", "So 1 x 2 = 2 apples", "It goes 2 m/s north."],
        [
            *(f"The answer is {each} apples" for each in ("2x", "x + 2", "n/2", "sqrt(2)", "2ab")),
            "\\boxed{2d}",
        ],
    ),
    (
        "math",
        "How many apples?",
        "2x",
        ["2x apples", "The answer is 2*x apples", "Answer: x+x apples", "答案是2x个"],
        ["The answer is 2x + 1 apples", "She does not have 2x apples", "2 apples"],
    ),
    ("math", "Add.", "3+2i", ["\\boxed{2i+3}", "\\boxed{3 + 2 i}"], ["\\boxed{5}"]),
    ("math", "Multiply.", "x^2y", ["\\boxed{yx^2}"], []),
    ("math", "Find the angle.", "90^\\circ", ["\\boxed{90°}"], ["\\boxed{9°}"]),
    (
        "math",
        "Divide.",
        "\\frac{1}{6}",
        ["\\boxed{0.1\\overline{6}}"],
        ["\\boxed{0.\\overline{16}}"],
    ),
    ("math", "Divide.", "\\frac{15}{4}", ["\\boxed{3 \\text{ and } 3/4}"], []),
    (
        "choice",
        PLANETS,
        "B",
        ["I believe B", "👉 B", "Réponse B", "Es la B", "Of these, B has rings."],
        ["Of these, B is a gas giant and", "The magnetic field B"],
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("checker", "prompt", "answer", "right", "wrong"), CASES)
def test_only_the_right_replies_are_paid(checker, prompt, answer, right, wrong):
    replies = [*right, *wrong]
    rows = [{"prompt": prompt, "answer": answer, "reply": reply} for reply in replies]
    verdicts = etude.grade(rows, checker=checker, progress=False).verdicts
    assert [reply for reply, each in zip(replies, verdicts, strict=True) if each.correct] == right
