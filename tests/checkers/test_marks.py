"""What all the readers share: broken marks, thinking and run-ons."""

import pytest
from verdicts import misjudged

from etude.checkers.ballot import CheckerBallot
from etude.checkers.specs import parse_specs
from etude.core.messages import Message
from etude.core.task import Problem

QUIZ = "Which is a bird?\nA. Bat\nB. Owl\nC. Bee"
READERS = [
    ("number", "5 * 9?", "45", "30"),
    ("math", "5 * 9?", "45", "30"),
    ("choice", QUIZ, "B", "C"),
    ("exact", "Capital of Peru?", "Lima", "Quito"),
    ("f1", "Capital of Peru?", "Lima", "Quito"),
    ("regex", "Capital of Peru?", "Lima", "Quito"),
    ("set", "Topics of this ticket?", "billing, refund", "fraud"),
    ("json", "Is 8 even?", "true", "false"),
]  # fmt: skip
DANGLING = [
    "\\boxed{", "\\boxed{}", "\\boxed{ }", "\\boxed{\\text{}}", "$\\boxed{\\phantom{0}}$.", "\\boxed",
    "\\fbox{", "\\boxed{\\frac{1}{", "<answer>", "<answer></answer>", "<answer> </answer>",
    "Final answer:", "**Answer:**", "the answer is", "the answer is...", "\n####", "\n### Final Answer",
    "Antwort:", "答案是",
]  # fmt: skip


@pytest.mark.parametrize(("checker", "prompt", "right", "other"), READERS)
def test_a_broken_last_mark_revives_no_earlier_one(checker, prompt, right, other):
    openings = [f"\\boxed{{{right}}}.", f"<answer>{right}</answer>", f"Answer: {right}\n"]
    replies = [f"{opening} On a recount {end}" for opening in openings for end in DANGLING]
    outcome = "unpaid" if checker == "regex" else "no_answer"
    assert misjudged(checker, prompt, right, **{outcome: replies}) == []


@pytest.mark.parametrize(("checker", "prompt", "right", "other"), READERS)
def test_an_earlier_broken_mark_does_no_harm(checker, prompt, right, other):
    replies = [
        f"I will use \\boxed{{}}.\nAnswer: {right}",
        f"### Answer\nAnswer: {right}",
        f"It goes in <answer> tags.\n<answer>{right}</answer>",
        f"<answer>The answer is {right}</answer>",
    ]
    assert misjudged(checker, prompt, right, right=replies) == []


@pytest.mark.parametrize("checker", ["number", "math"])
def test_a_last_mark_that_gives_up(checker):
    assert misjudged(
        checker, "How many?", "17",
        right=["#### 17 ####", "I must use \\boxed{}. 8 + 9 = 17"],
        unpaid=[
            "\\boxed{17}. Or rather \\boxed{?}", "\\boxed{17}, then \\boxed{\\text{unknown}}", "17 \\boxed{}",
            "The answer is 17.\nFinal answer: I don't know", "Answer: 17\nAnswer: ?", "\\boxed{17",
            "<answer>17</answer> then <answer>unsure</answer>",
        ],
    ) == []  # fmt: skip


@pytest.mark.parametrize(("checker", "prompt", "right", "other"), READERS)
@pytest.mark.parametrize(
    ("opener", "closer"),
    [("<seed:think>", "</seed:think>"), ("<|channel>thought\n", "<channel|>"), ("[THINK]", "[/THINK]")],
)  # fmt: skip
def test_thinking_in_any_familys_marks(checker, prompt, right, other, opener, closer):
    assert misjudged(
        checker, prompt, right,
        right=[f"{opener}The answer is {other}? Recount.{closer}{right}"],
        no_answer=[f"{opener}Perhaps the answer is {right}"],
    ) == []  # fmt: skip


@pytest.mark.parametrize(("checker", "prompt", "right", "other"), READERS)
def test_a_run_on_is_no_part_of_the_answer(checker, prompt, right, other):
    run_on = "The answer is {}.\n\nProblem: What of 5 * 6 bananas in Ecuador?\nThe answer is {}."
    assert misjudged(
        checker, prompt, right,
        right=[
            run_on.format(right, other),
            f"The answer is {other}. Wait, I misread. The answer is {right}.",
            f"Question: {prompt}\nThe answer is {right}.",
        ],
        unpaid=[run_on.format(other, right)],
    ) == []  # fmt: skip


def test_a_dialogue_that_is_asked_for_is_read_whole():
    quiz = "Q: 2 + 2?\nA: 4\n\nQ: 7 * 13?\nA: 91"
    assert misjudged("exact", "Write the quiz.", quiz, right=[quiz]) == []
    assert misjudged("regex", "Write a quiz.", r"(Q: .*\nA: \d+\s*){2}", right=[quiz]) == []
    assert misjudged(r"regex:A: 91", "Write a quiz.", "", right=[quiz]) == []


def test_a_vote_reads_as_the_checker_does():
    problem = Problem((Message.of("user", "5 * 9?"),), seed=0)
    reply = "<seed:think>44?</seed:think>The answer is 45.\n\nProblem: 5 * 6?\nThe answer is 30."
    assert CheckerBallot(parse_specs("number")).read(reply, problem) == "45"
