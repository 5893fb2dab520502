import random

import pytest
from helpers import Recorder

from etude import InputError
from etude.checkers.specs import parse_specs
from etude.config.train import TrainSettings
from etude.jobs import dataset
from etude.tasks import builtin
from etude.tasks.loading import Reading

LABELLED = [(f"Message {i}", ["top_up", "refund"][i % 2]) for i in range(20)]


def prepare(rows, test=None, checker="exact", **settings):
    notes = Recorder()
    tasks, test = (part and dataset.read_tasks(part, Reading(), notes) for part in (rows, test))
    splits = dataset.prepare(
        tasks, test, parse_specs(checker), TrainSettings(**settings), dataset.Past(), notes
    )
    return splits, notes


def prompts(tasks):
    return {task.prompt for task in tasks}


@pytest.mark.parametrize("seed", range(5))
def test_a_duplicate_never_lands_on_both_sides(seed):
    forms = ("What is {}?", "what  is {}", "WHAT IS {}?")
    rows = [(form.format(i), f"a{i}{form}") for i in range(30) for form in forms]
    splits, _ = prepare(rows, holdout=12, split_seed=seed)
    parts = (splits.train, splits.validation, splits.test)
    sides = [{p.split()[-1].strip("?") for p in prompts(part)} for part in parts]
    assert [len(part) for part in parts] == [69, 9, 12]
    assert [len(side) for side in sides] == [23, 3, 4]
    assert len(set.union(*sides)) == 30


def test_the_split_depends_on_the_seed_and_not_on_the_order():
    shuffled = random.Random(0).sample(LABELLED, len(LABELLED))
    held_out = prompts(prepare(LABELLED)[0].test)
    assert len(held_out) == 4
    assert (
        held_out
        == prompts(prepare(shuffled)[0].test)
        != prompts(prepare(LABELLED, split_seed=1)[0].test)
    )


def test_what_is_in_the_test_file_is_not_trained_on():
    splits, notes = prepare(LABELLED, test=[("MESSAGE 3", "refund"), ("Other", "refund")])
    learned = prompts(splits.train + splits.validation)
    assert learned == {f"Message {i}" for i in range(20) if i != 3}
    assert "Left out 1 training task" in notes


def test_a_holdout_that_leaves_nothing_is_refused():
    with pytest.raises(InputError, match="No task is left"):
        prepare(LABELLED, holdout=20)


def test_rows_that_differ_only_in_their_fields_are_all_kept():
    rows = [{"prompt": "Guess", "secret": secret} for secret in (1, 2, 2)]
    assert len({task.id for task in prepare(rows, holdout=0)[0].train}) == 2


@pytest.mark.parametrize("checker", ["exact", lambda reply, task: reply == task.answer])
def test_unlisted_labels_are_listed_and_the_user_is_told(checker):
    splits, notes = prepare(LABELLED, checker=checker, system="Be kind.")
    expected = "Be kind.\n\nReply with exactly one of these labels: refund, top_up"
    assert {task.messages[0].text for task in splits.train + splits.test} == {expected}
    assert "now lists them" in notes
    assert splits.reference_is_reply


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (LABELLED, {"list_labels": False}),
        (LABELLED, {"checker": lambda reply, task: reply == f"<a>{task.answer}</a>"}),
        ([(f"Top up or refund? {prompt}", answer) for prompt, answer in LABELLED], {}),
        ([(f"Capital {i}?", f"City {i}") for i in range(20)], {}),
    ],
)
def test_labels_are_not_listed_where_that_would_be_wrong(rows, options):
    assert prepare(rows, **options)[0].system is None


def test_the_built_in_task_is_seeded_and_its_answers_are_right():
    rows = builtin.generate(0, 100)
    assert rows == builtin.generate(0, 100) != builtin.generate(1, 100)
    for row in rows:
        numbers = row["messages"][-1]["content"].partition(":")[2].strip(" ?").split(",")
        assert int(row["answer"]) == max(map(int, numbers))
