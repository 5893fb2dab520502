import pytest
from helpers import Recorder

import etude
from etude import InputError
from etude.tasks.loading import Reading, load_tasks

LISTED = "Q?\nA. Mars\nB. Saturn\nC. Venus"
PLANETS = ["Mars", "Saturn", "Venus"]


def load(rows, checkers=()):
    rows = [{"question": "Q?", **row} for row in rows]
    return load_tasks(rows, Reading(checkers=checkers), Recorder()).tasks


def columns(*names):
    return dict(zip(names, PLANETS, strict=True))


@pytest.mark.parametrize(
    "row",
    [
        columns(*"ABC") | {"answer": "B"},
        columns(*"abc") | {"d": "", "correct": "b"},
        columns(*"ABC") | {"answer": "saturn"},
        columns("Option A", "Option B", "Option C") | {"Correct option": "(B)"},
        columns("choice1", "choice2", "choice3") | {"answer": 2},
        columns("ending0", "ending1", "ending2") | {"label": "1"},
        columns("answerA", "answerB", "answerC") | {"label": "B"},
        {"choices": PLANETS, "answer": 1},
        {"options": '["Mars", "Saturn", "Venus"]', "answer": "Saturn"},
        {"options": "['Mars' 'Saturn'\n 'Venus']", "answer": "B"},
        {"options": "Mars | Saturn | Venus", "answer": "B"},
        {"options": ["A)Mars", "B)Saturn", "C)Venus"], "correct": "B"},
        {"options": columns(*"ABC"), "answer_idx": "B"},
        {"choices": {"text": PLANETS, "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"choices": {"text": PLANETS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": [{"label": k, "text": t} for k, t in columns(*"FGH").items()], "answer": "G"},
    ],
)
def test_options_are_listed_and_the_answer_is_a_letter(row):
    (task,) = load([row])
    assert (task.prompt, task.answers) == (LISTED, ("B",))


def test_the_whole_column_says_how_options_are_counted():
    def letters(options, *answers):
        return "".join(task.answer for task in load([options | {"answer": a} for a in answers]))

    assert letters({"choices": PLANETS}, 1, 3) == "AC"
    assert letters(columns("choice1", "choice2", "choice3"), 0, 1) == "AB"
    assert letters({"choices": ["2", "0", "1"]}, 0, 1) == "AB"
    assert letters({"choices": [2, 0, 1]}, 0, 1) == "BC"
    assert letters({"A": "4", "B": "1", "C": "9"}, "1", "9") == "BC"
    with pytest.raises(InputError, match="'answer' could count the options from 0 or from 1"):
        letters(columns(*"ABC"), 1, 2)


def test_replies_are_graded_by_letter_or_by_text():
    row = {"question": "Q?", **columns(*"ABC"), "answer": "Saturn"}
    rows = [row | {"reply": reply} for reply in ("B", "Saturn", "B. Saturn", "A")]
    result = etude.grade(rows, progress=False)
    assert [verdict.correct for verdict in result.verdicts] == [True, True, True, False]


def test_several_right_options_and_another_checker():
    assert load([{"choices": PLANETS, "answer": [0, 2]}])[0].answers == ("A, C",)
    assert load([{"choices": PLANETS, "answers": ["Mars", "Venus"]}])[0].answers == ("A", "C")
    assert load([{"choices": PLANETS, "answer": "Mars"}], ("exact",))[0].answers == ("Mars",)


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ({"question": "What is 3 + 4?", "a": 3, "b": 4, "answer": 7}, "7"),
        ({"question": "Q?", "a": "Mars"}, "Mars"),
        ({"question": "Q?", "answer": "x", "answer1": "x", "answer2": "y"}, "x"),
        ({"question": "Q?", "answer": "x", "alternatives": ["x", "y"]}, "x"),
        ({"question": "Q?", "answer": "x", "options": {"temperature": 0}}, "x"),
        ({"question": LISTED, "choices": PLANETS, "answer": 1}, "B"),
    ],
)
def test_nothing_is_added_that_is_no_option_or_is_there_already(row, answer):
    (task,) = load([row])
    assert (task.prompt, task.answer) == (row["question"], answer)
