import pytest
from helpers import Recorder, task

import etude
from etude import InputError
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.prompting import closed_labels, set_instruction

CITIES = ["Oslo", "Lima", "Rome", "Bern", "Riga"]


def load(source, checkers=()):
    return load_tasks(source, Reading(checkers=checkers), Recorder()).tasks


@pytest.mark.parametrize("name", ["label", "labels", "tags", "Intents", "category"])
@pytest.mark.parametrize("cell", [["billing", "refund"], "['billing', 'refund']"])
def test_a_list_of_labels_is_a_set(name, cell):
    replies = ("billing", "refund, billing", '["billing", "refund"]', "billing, refund, login")
    result = etude.grade([{"text": "T", name: cell, "reply": r} for r in replies], progress=False)
    assert [verdict.correct for verdict in result.verdicts] == [False, True, True, False]


@pytest.mark.parametrize(
    ("cells", "checkers", "answers"),
    [
        ([["a"], [], "b"], (), ["a", "none", "b"]),
        ([["a"], ["b"]], (), ["a", "b"]),
        ([["a, b", "c"]], (), ["a, b; c"]),
        ([["b", "a"]], ("json",), ['["b", "a"]']),
        ([["O", "O", "CITY"]], (), ['["O", "O", "CITY"]']),
    ],
)
def test_lists_of_other_lengths_and_sequences(cells, checkers, answers):
    tasks = load([{"text": "T", "label": cell} for cell in cells], checkers)
    assert [each.answers for each in tasks] == [(answer,) for answer in answers]


def test_labels_under_another_name_are_asked_about():
    rows = [{"text": "T", "target": list(pair)} for pair in ("ab", "bc", "ca")] * 2
    with pytest.raises(InputError, match="'target' look like sets of labels"):
        load(rows)
    assert load(rows, ("set",))[0].answers == ("a, b",)
    assert load(rows, ("exact",))[0].answers == ("a", "b")
    assert load([{"text": "T", "answers": row["target"]} for row in rows])[0].answers == ("a", "b")
    assert load([{"text": "T", "answer": ["NYC", "New York"]}] * 6)[0].answers[0] == "NYC"


def test_the_members_of_sets_are_listed():
    cells = [["b", "a"], ["a"], ["c", "b"], ["c"], []] * 3
    tasks = load([{"text": f"T{i}", "labels": cell} for i, cell in enumerate(cells)])
    assert set_instruction(tasks).endswith("that apply, or with none: a, b, c")
    assert set_instruction([task("T", "a"), task("U", "b")] * 4) is None


@pytest.mark.parametrize("text", ["I flew to {0}.", "From {1} to {0}", "我住在{0}市"])
def test_answers_that_are_copied_from_the_prompts_are_no_labels(text):
    tasks = [task(text.format(c, CITIES[i - 1]), c) for i, c in enumerate(CITIES)] * 4
    assert closed_labels([*tasks, *[task("I stayed at home.", "nowhere")] * 6]) == []


def test_labels_that_the_prompts_offer_or_seldom_name_stay_labels():
    offered = [task(f"Where is it? One of {', '.join(CITIES)}", city) for city in CITIES] * 3
    seldom = [task(text, city) for city in CITIES for text in (city, "Here", "There")]
    assert closed_labels(offered) == closed_labels(seldom) == sorted(CITIES)


def test_class_names_in_a_parquet_file():
    datasets = pytest.importorskip("datasets")
    names = datasets.ClassLabel(names=["ham", "spam"])
    rows = {"text": ["Win cash", "Lunch?"], "label": [1, 0], "reply": ["spam", "ham"]}
    datasets.Dataset.from_dict(rows).cast_column("label", names).to_parquet("one.parquet")
    assert etude.grade("one.parquet", progress=False).accuracy == 1
    several = datasets.Dataset.from_dict({"text": ["T"], "labels": [[1, 0]]})
    several = several.cast_column("labels", datasets.Sequence(names))
    several.to_parquet("several.parquet")
    assert load(several)[0].answers == load("several.parquet")[0].answers == ("spam, ham",)


@pytest.mark.parametrize("named", [{}, {"answer_column": "reward_model.ground_truth"}])
def test_an_answer_inside_an_object(named):
    row = {"prompt": "2 + 2?", "reward_model": {"style": "rule", "ground_truth": "4"}, "reply": "4"}
    assert etude.grade([row], progress=False, **named).accuracy == 1
