"""What holds for any reply, tried on seeded random ones. benchmarks/fuzz_readers.py goes further."""

import json
import random
import time
from fractions import Fraction

import pytest
from verdicts import verdicts

from etude.checkers.code.base import code_blocks
from etude.checkers.reading import answer_part
from etude.checkers.specs import bare_checker, parse_specs

QUIZ = "Which one?\nA. Red\nB. Blue\nC. Grey\nD. White"
WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "größe", "север"]
PIECES = [
    *" \n.,:-+*/=^$%#()[]{}\"`\\", "1", "12", "3.5", "1,234", "3/4", "½", "٤٣", "万", "A", "B) ", "x", "Blue",
    "\\boxed{", "\\frac{", "<answer>", "</answer>", "Answer:", "The answer is ", "答案是", "####", " or ", "not ",
    "No, wait", " cents", " after ", "<think>", "</think>", "\nQuestion: ", "```", '{"a": ', "true", "İ",
]  # fmt: skip
FORMS = ["{}", "Answer: {}", "Let me see.\nThe answer is {}.", "<answer>{}</answer>", "Antwort: {}"]
THINKING = [("<think>", "</think>"), ("<seed:think>", "</seed:think>"), ("[THINK]", "[/THINK]")]


def number(draw):
    value = Fraction(draw.randint(-(10**7), 10**7), draw.choice([1, 1, 10, 100]))
    return draw.choice([str(value), f"{float(value):,.2f}", f"{float(value):.2f}"])


ANSWERS = {
    "number": number,
    "math": lambda draw: f"\\frac{{{draw.randint(1, 99)}}}{{x^{draw.randint(2, 9)}}}",
    "choice": lambda draw: ", ".join(sorted(draw.sample("ABCD", draw.choice([1, 1, 2, 3])))),
    "exact": lambda draw: " ".join(draw.sample(WORDS, 2)),
    "set": lambda draw: ", ".join(draw.sample(WORDS, 3)),
    "f1": lambda draw: f"{draw.randint(1, 999) / 10} {draw.choice(WORDS)}",
    "json": lambda draw: json.dumps({draw.choice(WORDS): [draw.randint(0, 99), noise(draw, 3)]}),
    "regex": lambda draw: f"{draw.choice(WORDS)}-{draw.randint(0, 99)}",
}


def noise(draw, most=25, without=("<think>", "</think>", "\nQuestion: ", "```", "`")):
    pieces = [piece for piece in PIECES if piece not in without]
    return "".join(draw.choices(pieces, k=draw.randint(0, most)))


def reader(name):
    checker = bare_checker(parse_specs(name)[0])

    def read(reply):
        return checker.extract(answer_part(reply, QUIZ), QUIZ)

    return checker, read


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_is_read_back_whatever_was_thought_before(name):
    draw, (checker, read) = random.Random(1), reader(name)
    for _ in range(100):
        answer, (opener, closer) = ANSWERS[name](draw), draw.choice(THINKING)
        reply = draw.choice(FORMS).format(answer)
        assert checker.same(read(reply), checker.reference(answer, QUIZ)), reply
        assert read(f"{opener}{noise(draw)}{closer}{reply}") == read(reply)
        assert read(f"{opener}{noise(draw)}{reply}") is None


@pytest.mark.parametrize("name", ANSWERS)
def test_a_hedge_a_denial_or_a_broken_mark_gives_no_right_answer(name):
    draw, (checker, read) = random.Random(2), reader(name)
    for _ in range(100):
        answer, other = ANSWERS[name](draw), ANSWERS[name](draw)
        reference = checker.reference(answer, QUIZ)
        if set(reference.split(", ")) >= set(checker.reference(other, QUIZ).split(", ")):
            continue
        either = draw.choice([" or ", " oder ", " ou ", " или ", "或"])
        for reply in (
            f"Answer: {answer}{either}{other}",
            f"Answer: {other}{either}{answer}",
            f"Answer: {draw.choice(['not ', 'nicht ', '不是'])}{answer}",
            f"Answer: {answer}\nNo, that is wrong.\nAnswer: {other}",
            f"Answer: {answer}\nOnce more: " + draw.choice(["\\boxed{", "<answer>", "Answer:"]),
        ):
            extracted = read(reply)
            assert extracted is None or not checker.same(extracted, reference), reply


@pytest.mark.parametrize("name", [name for name in ANSWERS if name != "math"])
def test_any_text_gets_a_verdict(name):
    draw = random.Random(3)
    replies = [noise(draw, without=()) for _ in range(300)]
    for verdict in verdicts(name, QUIZ, ANSWERS[name](draw), replies):
        assert not verdict.failed
        assert 0 <= verdict.score <= 1


def test_what_math_extracts_from_any_text_is_not_empty():
    draw, (_, read) = random.Random(3), reader("math")
    assert "" not in [read(noise(draw, without=())) for _ in range(300)]


def test_a_run_on_changes_nothing():
    draw, (_, read) = random.Random(4), reader("number")
    for _ in range(100):
        reply = f"The answer is {number(draw)}."
        question = (
            f"{draw.choice(['Question', 'Problem', 'Q'])}: What is {draw.randint(2, 99)} * 7?"
        )
        assert read(f"{reply}\n\n{question}\n{noise(draw)}") == read(reply)


def test_a_code_block_is_read_back():
    draw = random.Random(5)
    for _ in range(200):
        code = f"x = {noise(draw, without=('```', '`'))!r}"
        opener, closer = draw.choice(THINKING)
        reply = f"{opener}```python\ndraft\n```{closer}Here it is:\n```python\n{code}\n```\nDone."
        assert code_blocks(reply) == [code]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_reply_that_loops_is_cheap(name):
    _, read = reader(name)
    started = time.process_time()
    for unit in (" ", "\n", "1", "1 ", "A, ", "\\boxed{", '["\\"', "$", "Answer: "):
        read(f"Answer: 1 {unit * (20_000 // len(unit))}!")
    read("Answer: 1 or" + " la" * 13 + " x 2, or" + " o" * 20 + " x 3")
    assert time.process_time() - started < 5
