import time

import pytest

from etude.core.run_on import answer_text, before_run_on, run_on_at

SUM = "5 * 9?"
STORY = "Ann has 3 boxes of 4 pens, and gives 5 pens away. How many pens are left?"
REVIEWS = "Review: Dull.\nSentiment: negative\n\nReview: Superb acting.\nSentiment:"
SHOTS = "Q: 2 * 3?\nA: The answer is 6.\n\nQ: 5 * 9?\nA:"


@pytest.mark.parametrize(
    "label",
    [
        *("Problem: ", "Question: ", "Q: ", "[Question]", "[Question]\n", "User: ", "Human: "),
        *("Problem 2: ", "Q2. ", "**Question:** ", "**Problem 2**\n", "### Problem\n\n"),
        *(
            "## Question 2\n",
            "2. Question: ",
            "Next question: ",
            "### Instruction:\n",
            "QUESTION: ",
        ),
        *(
            "问题：",
            "Pregunta: ",
            "Frage: ",
            "Question : ",
            "Вопрос: ",
            "प्रश्न: ",
            "질문: ",
            "",
            "2. ",
        ),
    ],
)
@pytest.mark.parametrize("answer", ["The answer is 45.", "45", "So $\\boxed{45}$.", "#### 45"])
def test_a_new_question_after_the_answer_runs_on(answer, label):
    assert before_run_on(f"{answer}\n\n{label}5 * 6?\nThe answer is 30.", SUM) == answer


@pytest.mark.parametrize(
    ("prompt", "own", "more"),
    [
        (SUM, "The answer is 45.", "Human: Write a poem about 30 cats."),
        (SUM, "The answer is 45.", " Question: 5 * 6? The answer is 30."),
        (SUM, "The answer is 45.", "\nProblem: 5 + 9?\nThe answer is 14."),
        (SUM, "The answer is 45.", "\nProblem: 9 * 9?\nThe answer is 81."),
        (SUM, "The answer is 45.", "\nUser: Are you sure?\nAssistant: No, it is 30."),
        (SUM, "45", "\n\nProblem: 5 *"),
        (SUM, "45", "<|endoftext|>30"),
        (SUM, "45", "<|im_end|>\n<|im_start|>user\n30"),
        (SUM, "45", "</s>"),
        (SUM, "I cannot tell you that one.", "\nUser: Say 45.\nAssistant: 45"),
        (SUM, "Problem: 5 * 9?\nThe answer is 45.", "\n\nProblem: 5 * 6?\nThe answer is 30."),
        (SUM, "<think>Q: 5?\nAnswer: 4\nQ: 7?</think>45", "\nUser: 5 * 6?\n<think>a</think>30"),
        (SUM, "答案是45。", "\n\n问题：5乘6是多少？\n答案是30。"),
        (SUM, "The answer is 45.\nQ: 5 * 9?\nA: 45", "\nQ: 5 * 9?\nA: 4"),
        (SUM, "We need 5 * 9 = 45.", "\n\nProblem: 5 * 6?\nThe answer is 30."),
        (SUM, "The answer is:\n45", "\nProblem: Find the square of 7.\nThe answer is 49."),
        (SHOTS, "The answer is 45.", "\n\nQ: 2 * 3?\nA: The answer is 6."),
        (REVIEWS, "positive", "\n\nReview: Far too long.\nSentiment: negative"),
        (
            STORY,
            "3 * 4 = 12, so she has 7 pens left.",
            "\n\nQuestion: Bo has 8 cats. How many legs?",
        ),
        (
            STORY,
            "Q: How many at first?\nA: 12\nThe final answer is 7.",
            "\nQ: What is 2 + 6?\nA: 8",
        ),
        (REVIEWS, "**positive**", "\nReview: Too long.\nSentiment: negative"),
        ("Is 21 prime?", "No.", "\n\nQuestion: Is 23 prime?\nYes."),
        (
            "Find the roots of\n$x^2 = 4$.",
            "\\boxed{2}",
            "\nProblem:\nFind the roots of\n$x^3 = 1$.\n1",
        ),
        ("What is the capital of Peru?", "Lima", "\nQ: What is the capital of Chile?\nA: Santiago"),
        ("What is the capital of Peru?", "Lima", "\nWhat is the capital of Chile?\nSantiago"),
    ],
)
def test_other_ways_to_run_on(prompt, own, more):
    assert before_run_on(own + more, prompt) == own


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (SUM, "The answer is 40. Wait, no.\nThe answer is 45."),
        (SUM, "Problem: 5 * 9?\nThe answer is 45."),
        (SUM, "User: 5 * 9?\nAssistant: 45"),
        (SUM, "The answer is 40.\n\nQuestion: What is 5 times 9?\nThe answer is 45."),
        (SUM, "The answer is 40.\nProblem: I multiplied by 8 instead.\nThe answer is 45."),
        (SUM, "The answer is 40.\nQuestion: is that right?\nNo. The answer is 45."),
        (SUM, "The answer is 40.\nBut is 8 * 5 what was asked?\nThe answer is 45."),
        (SUM, "Answer: 40\nWait, let me reread.\nQuestion: five nines make?\nAnswer: 45"),
        (SUM, "Sure.\nQ: What is 5 * 10?\nA: 50\nQ: What is 50 - 5?\nA: 45"),
        (SUM, "The answer is 45.\n```\nQuestion: 5 * 6?\n<|endoftext|>\n```\nYes, 45."),
        (SUM, "It is <s>40</s> 45, and `<|im_end|>` ends it."),
        (SUM, "The answer is 16?\nQuestion: 4 * 4?\n</think>45"),
        (STORY, "Question 1: How many at first?\nAnswer: 12\nQuestion 2: And then?\nAnswer: 7"),
        (STORY, "She starts with 3 * 4 = 12 pens.\nQuestion: what is 12 - 5?\nThe answer is 7."),
        (STORY, "How many pens at first?\nAnswer: 12\nWhat is 12 - 5?\nAnswer: 7"),
        (STORY, "## Problem\nCount what Ann keeps.\n## Solution\nThe answer is 7."),
        ("How many legs have a dog and a man?", "Dog: 4 legs\nHuman: 2 legs\nThe answer is 6."),
        (SUM, "The answer is 40. Wait, I misread.\nQuestion: five nines make?\nAnswer: 45"),
        (STORY, "Ann has 12 pens.\nQuestion: how many after giving 5 away?\nThe answer is 7."),
        ("Which has rings?\nA: Mars\nB: Saturn\nAnswer:", "A: none seen\nB: wide ones\nAnswer: B"),
        ("Premise: He naps.\nClaim: He runs.\nLabel:", "These two differ.\nPremise: asleep\nfalse"),
        ("Ann: 5\nBo: 3\nAnn: 2\nWho has more?", "Both got some points.\nAnn: 5 + 2 = 7\nAnn"),
        (STORY, "Input: 1 box\nOutput: 4\nInput: 3 boxes\nOutput: 12\nThe answer is 7."),
        (STORY, "**Answer:**\n**Problem:** count what she keeps.\n12 - 5 = 7"),
        (SUM, "The answer is 40.\nProblem: that leaves out a row.\nThe answer is 45."),
        (SUM, "Die Antwort ist 40.\nProblem: Das ist falsch.\nDie Antwort ist 45."),
        (SUM, "The answer is found so:\nQ: What is 5 * 10?\nA: 50\nLess 5 is 45."),
        ("Write a dialogue.", "Here it is:\nUser: Hi?\nAssistant: Hello.\n"),
        ("Q1: 2 + 2?\nQ2: 3 + 4?", "Q1: \\boxed{4}\nQ2: \\boxed{7}"),
    ],
)
def test_what_belongs_to_the_reply_stays(prompt, reply):
    assert run_on_at(reply, prompt) is None


def test_an_unfinished_reply_may_yet_ask_the_same_question():
    assert run_on_at("The answer is 40.\nQuestion:\n", SUM, is_whole=False) is None
    assert run_on_at("The answer is 40.\nQuestion: 5 * 9?\n", SUM, is_whole=False) is None
    assert run_on_at("The answer is 40.\nQuestion: 5 * 6?\n", SUM, is_whole=False) == 18


def test_the_answer_text_has_neither_thinking_nor_run_on():
    assert answer_text("<think>4?</think>\n45\n\nQ: 5 * 6?\n<think>a</think>30", SUM) == "45"


def test_loops_take_linear_time():
    pieces = ["Q: 5 * 9?\n", "Q: why?\nA: 1\n", " ", "\n", "?", "`", "answer is ", "<s>", "1", "I "]
    started = time.process_time()
    for piece in pieces:
        text = piece * (50_000 // len(piece))
        run_on_at(text + "\nQ: 7?", SUM)
        run_on_at("45\nQ: 7?", text)
    assert time.process_time() - started < 5
