"""Columns that only keep a sheet in order, and those like them that change a row's meaning."""

import pytest
from helpers import Recorder

from etude import InputError
from etude.tasks import quality, replies
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.splitting import cluster_ids


def load(rows, wanted=None):
    return load_tasks(rows, Reading(wanted or Wanted()), Recorder()).tasks


def quiz(**columns):
    return [
        {"question": f"Where is {i}?", "answer": f"Town{i}x"}
        | {name: cell(i) for name, cell in columns.items()}
        for i in range(12)
    ]


@pytest.mark.parametrize(
    "columns",
    [
        {"title": lambda i: f"Question {i}"},
        {"subject": lambda i: ("algebra", "world history")[i % 2]},
        {"review": lambda i: ("done", "pending")[i % 2]},
        {"paragraph": str},
        {"image": lambda i: i % 2 == 0},
        {"explanation": lambda i: f"Number {i} lies in Town{i}x, as maps show."},
        {"description": lambda i: f"Tests the knowledge of place {i}."},
        {"possible_answers": lambda i: [f"Town{i}x", f"The town {i}"]},
    ],
)
def test_bookkeeping_stays_out_of_the_prompt(columns):
    assert load(quiz(**columns))[0].prompt == "Where is 0?"


def test_a_short_column_is_joined_if_it_is_all_that_tells_rows_apart():
    rows = [{"question": "Prime?", "passage": i, "answer": "x"} for i in range(6)]
    assert load(rows)[3].prompt == "Passage: 3\n\nPrime?"


def test_prose_that_the_answers_are_copied_from_is_named():
    with pytest.raises(InputError, match="depend on 'details'"):
        load(quiz(details=lambda i: f"Number {i} lies in Town{i}x, by the sea."))


@pytest.mark.parametrize(
    "options",
    [
        {"candidates": ["x", "y"], "answer": "y"},
        {"possible_answers": ["x", "y"], "answer": "B"},
        {"mc_options": ["x", "y"], "answer": "y"},
        {"Antwort A": "x", "Antwort B": "y", "answer": "B"},
        {"opa": "x", "opb": "y", "cop": "b"},
    ],
)
def test_options_under_rarer_names(options):
    (task,) = load([{"question": "Q?"} | options])
    assert (task.prompt, task.answer) == ("Q?\nA. x\nB. y", "B")


@pytest.mark.parametrize(
    "history",
    [
        [["Hi", "Hello"]],
        '[["Hi", "Hello"]]',
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
    ],
)
def test_a_history_is_earlier_turns_of_one_conversation(history):
    rows = [
        {"instruction": "Hi", "history": [], "output": "Hello"},
        {"instruction": "Well?", "history": history, "output": "Yes"},
        *({"instruction": word, "history": [], "output": "No"} for word in ("Up", "In", "On")),
    ]
    tasks = load(rows, replies.wanting_demonstrations(Wanted(), None))
    tasks = [replies.with_demonstration(task, None, 2) for task in tasks]
    turns = [(message.role, message.text) for message in tasks[1].messages]
    assert turns == [("user", "Hi"), ("assistant", "Hello"), ("user", "Well?")]
    first, second, other, *_ = cluster_ids(tasks)
    assert first == second != other


def test_the_weight_of_a_parcel_is_no_weight_for_training():
    for rows in quiz(weight=lambda i: 7.5 * i), quiz(weight=lambda i: i % 3, height=str):
        assert len(quality.without_weightless(load(rows), Recorder())) == 12


@pytest.mark.parametrize(
    "columns",
    [{"weight": lambda i: i / 10}, {"weight": lambda i: i % 9}, {"sample_weight": lambda i: 9 * i}],
)
def test_weights_for_training_are_still_refused(columns):
    with pytest.raises(InputError, match="learns all rows alike"):
        quality.without_weightless(load(quiz(**columns)), Recorder())


@pytest.mark.parametrize(
    ("name", "cells", "kept"),
    [
        ("status", ["approved", "rejected"], ["0"]),
        ("flag", ["", "bad"], ["0"]),
        ("outcome", ["right", "wrong", "no_answer"], ["0"]),
        ("label", ["good", "bad", "unsure"], ["0", "2"]),
        ("do_not_train", [False, True], ["0"]),
        ("status", [True, False], ["0", "1"]),
        ("status", ["open", "failed"], ["0", "1"]),
    ],
)
def test_marks_in_words(name, cells, kept):
    rows = [{"prompt": str(i), "completion": "Hm.", name: cell} for i, cell in enumerate(cells)]
    tasks = load(rows, replies.wanting_demonstrations(Wanted(), None))
    assert [task.prompt for task in quality.without_bad(tasks, Recorder())] == kept


def test_a_class_that_the_replies_state_is_no_mark():
    rows = [
        {"prompt": f"Review {i}", "completion": f"It is {label}.", "label": label}
        for i, label in enumerate(["good", "bad", "neutral"])
    ]
    tasks = load(rows, replies.wanting_demonstrations(Wanted(), None))
    assert len(quality.without_bad(tasks, Recorder())) == 3
