import datetime
import random
import re

import pytest
from helpers import Recorder
from tickets import LABELS, chat, copies, random_texts

from etude import InputError
from etude.checkers.specs import parse_specs
from etude.config.improve import EvolveSettings
from etude.config.train import TrainSettings
from etude.core.progress import Progress
from etude.jobs import dataset
from etude.jobs.improve.splits import split
from etude.tasks import splitting
from etude.tasks.loading import Reading
from etude.tasks.partition import Past
from etude.tasks.passages import read_passages


def read(rows):
    return rows and dataset.read_tasks(rows, Reading(), Progress())


def prepare(rows, test=None, past=None, **settings):
    """Checks that the notes account for every row."""
    notes, tasks = Recorder(), read(rows)
    made = dataset.prepare(
        tasks, read(test), parse_specs("exact"), TrainSettings(**settings), past or Past(), notes
    )
    counted = re.findall(r"Left out ([\d,]+) (?:training )?task", " ".join(notes.lines))
    placed = len(made.train) + len(made.validation) + (0 if test else len(made.test))
    assert placed + sum(int(n.replace(",", "")) for n in counted) == len(tasks)
    return made, notes


def parts(made):
    return made.train, made.validation, made.test


def sizes(made):
    return tuple(map(len, parts(made)))


def are_apart(made, column="text_number"):
    sides = [{task.fields[column] for task in part} for part in parts(made)]
    return len(set.union(*sides)) == sum(map(len, sides))


def plain(n):
    return copies(random_texts(n), lambda text, _: text, times=1)


def test_four_replies_to_each_prompt_all_find_a_place():
    rows = [row | {"answer": label} for row in plain(250) for label in LABELS]
    made, notes = prepare(rows)
    assert sizes(made) == (720, 80, 200) and are_apart(made)
    assert "720 tasks to train on, 80 to choose the best step, 200 held out." in notes


def test_near_copies_stay_on_one_side():
    made, _ = prepare(copies(random_texts(50)))
    assert sizes(made) == (144, 16, 40) and are_apart(made) and not made.relations["near_copies"]


def test_a_chat_stays_with_its_first_exchange():
    texts = iter(random_texts(120, words=5))
    chats = [(next(texts), LABELS[i % 4], next(texts), LABELS[i % 3]) for i in range(60)]
    rows = [
        {"messages": chat(*turns[:end]), "text_number": number}
        for number, turns in enumerate(chats)
        for end in (2, 4)
    ]
    made, _ = prepare(rows)
    assert sizes(made) == (86, 10, 24) and are_apart(made)


@pytest.mark.parametrize("seed", range(5))
def test_a_row_that_others_show_as_an_example_is_not_held_out(seed):
    rows = plain(30)
    lead = [text for row in rows[:8] for text in (row["prompt"], row["answer"])]
    made, _ = prepare(
        [{"messages": chat(*lead, row["prompt"], row["answer"])} for row in rows], split_seed=seed
    )
    assert len(made.test) == 6
    assert not any(task.prompt in lead for task in made.test + made.validation)


def test_unrelated_rows_are_drawn_as_they_always_were():
    made, _ = prepare(rows := plain(300), split_seed=3)
    expected = splitting.sample_by_content(read(rows), 60, 3)
    assert [task.id for task in made.test] == [task.id for task in expected]


@pytest.mark.parametrize(
    ("n", "expected"),
    [(2, (1, 0, 1)), (3, (1, 1, 1)), (20, (13, 3, 4)), (60, (39, 9, 12)), (200, (144, 16, 40))],
)
def test_a_small_file_has_validation_tasks(n, expected):
    assert sizes(prepare(plain(n))[0]) == expected


def test_no_holdout_means_no_validation_unless_it_is_asked_for():
    assert sizes(prepare(plain(30), holdout=0)[0]) == (30, 0, 0)
    assert sizes(prepare(plain(30), holdout=0, validation=5)[0]) == (25, 5, 0)


def in_groups(*group_sizes):
    names = [name for name, size in enumerate(group_sizes) for _ in range(size)]
    return [row | {"split_group": name} for row, name in zip(plain(len(names)), names, strict=True)]


@pytest.mark.parametrize(
    ("groups", "options", "expected"),
    [
        ((40, 40, 40), {}, (40, 40, 40)),
        ((40, 40, 40), {"holdout": 24, "validation": 0}, (80, 0, 24)),
        ((40, 40), {}, (40, 0, 40)),
        ((300, 300, 300), {}, (300, 100, 200)),
        ((95, 1, 1), {}, (95, 0, 2)),
    ],
)
def test_large_groups_are_never_parted(groups, options, expected):
    made, _ = prepare(in_groups(*groups), **options)
    assert sizes(made) == expected and are_apart(made, "split_group")


def test_one_group_cannot_be_split():
    with pytest.raises(InputError, match="all 30 share a prompt, conversation, group or near copy"):
        prepare(in_groups(30))


def test_a_file_of_a_few_templates_is_split_and_its_copies_are_named():
    made, notes = prepare(copies(random_texts(3), times=30))
    assert (
        len(made.test) == len(made.relations["near_copies"]) == 18
        and "near copies of a few texts" in notes
    )


def test_a_test_file_stays_whole_and_its_near_copies_are_named():
    rows = copies(random_texts(30), times=2)
    test = rows[:20:2] + rows[40:] + rows[21:22]
    made, _ = prepare(rows[1:40:2], test)
    assert len(made.test) == 31 and len(made.train) + len(made.validation) == 19
    named = [
        task.fields["text_number"] for task in made.test if task.id in made.relations["near_copies"]
    ]
    assert named == list(range(10))


def test_a_chat_that_holds_a_test_task_is_not_trained_on():
    rows = [{"messages": chat(text, "north", "Why?", "south")} for text in random_texts(10)]
    made, _ = prepare(rows, [(random_texts(1)[0], "north")], validation=0)
    assert len(made.train) == 9 and not made.relations["near_copies"]


def past_of(made, column=None):
    seen = splitting.keys_of(made.train + made.validation, column)
    return Past(seen, made.train, splitting.keys_of(made.test, column))


def test_a_later_run_respects_copies_of_what_an_earlier_one_learned_or_held_out():
    rows = copies(random_texts(60), times=2)
    first, _ = prepare(rows[:60:2])
    later, _ = prepare(rows[1::2], past=past_of(first))

    def numbers(*tasks):
        return {task.fields["text_number"] for part in tasks for task in part}

    assert later.test and numbers(later.test).isdisjoint(numbers(first.train, first.validation))
    assert numbers(later.train, later.validation).isdisjoint(numbers(first.test))
    assert numbers(later.validation).isdisjoint(numbers(first.train))


def dated(rows, a_day=1):
    start = datetime.date(1950, 1, 1)
    rows = [r | {"date": str(start + datetime.timedelta(i // a_day))} for i, r in enumerate(rows)]
    return random.Random(0).sample(rows, len(rows))


def runs_forward(made):
    train, validation, test = ([task.fields["date"] for task in part] for part in parts(made))
    return max(train) < min(validation) and max(validation) < min(test)


@pytest.mark.parametrize(("a_day", "expected"), [(1, (70, 10, 20)), (7, (63, 14, 23))])
def test_time_runs_forward_and_no_day_is_parted(a_day, expected):
    made, _ = prepare(dated(plain(100), a_day), time_column="date")
    assert sizes(made) == expected and runs_forward(made)


def test_years_are_times():
    rows = [row | {"date": 1950 + i} for i, row in enumerate(plain(60))]
    made, _ = prepare(rows, time_column="date")
    assert runs_forward(made) and made.test[-1].fields["date"] == 2009


def test_an_earlier_copy_of_a_late_task_is_left_out():
    rows = copies(random_texts(50), times=2)
    made, _ = prepare(dated(rows[:10:2] + rows[10:] + rows[1:10:2]), time_column="date")
    assert runs_forward(made) and are_apart(made)


def test_one_question_asked_every_day_is_many_tasks():
    rows = [{"prompt": "Up or down?", "answer": ["up", "down"][i % 3 > 0]} for i in range(50)]
    made, _ = prepare(dated(rows), time_column="date")
    assert sizes(made) == (32, 8, 10) and runs_forward(made) and not made.relations["near_copies"]
    again, _ = prepare(dated(rows), past=past_of(made, "date"), time_column="date")
    assert parts(again) == parts(made)


def test_nothing_later_than_a_test_file_is_trained_on():
    rows = sorted(dated(plain(60)), key=lambda row: row["date"])
    made, notes = prepare(rows[:30] + rows[40:], rows[30:40], time_column="date")
    assert runs_forward(made) and "Left out 20 training tasks no earlier than a test task" in notes


def test_one_date_cannot_be_split():
    with pytest.raises(InputError, match="none is earlier than the held-out tasks"):
        prepare(dated(plain(20), a_day=20), time_column="date")


def test_learning_without_weights_splits_in_the_same_way():
    tasks = read(copies(random_texts(50)))
    made = split(tasks, None, [], [], EvolveSettings(method="genetic"), 2, Progress())
    assert sizes(made) == (112, 48, 40) and are_apart(made)


def test_two_versions_of_a_document_stay_on_one_side(tmp_path):
    sentences = iter(random_texts(2000))
    for number in range(12):
        paragraphs = [" ".join(next(sentences) for _ in range(8)) for _ in range(9)]
        (tmp_path / f"{number}.md").write_text("\n\n".join(paragraphs[1:]))
        (tmp_path / f"{number}-new.md").write_text("\n\n".join(paragraphs))
    passages = read_passages(str(tmp_path), Reading(), Progress())
    settings = TrainSettings().model_copy(update={"method": "text"})
    made = dataset.prepare(passages, None, [], settings, Past(), Progress())
    sides = [{p for task in part for p in task.prompt.split("\n\n")} for part in parts(made)]
    assert all(sides) and len(set.union(*sides)) == sum(map(len, sides))
