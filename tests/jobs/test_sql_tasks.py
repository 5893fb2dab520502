"""What a run makes of SQL tasks: the schema in its prompts, and scarce solutions in its split."""

import json

import pytest
import sqlite_shop
from endpoint import completion
from helpers import Recorder

import etude
from etude import InputError
from etude.checkers.code.sql.prompt import OPENING
from etude.checkers.specs import parse_specs
from etude.config.train import TrainSettings
from etude.jobs import dataset
from etude.tasks.given import given_of, with_given
from etude.tasks.loading import Reading

SHOWN = f"{OPENING}\n{sqlite_shop.SCHEMA}"
CHEAPEST = "SELECT name FROM item ORDER BY price LIMIT 1"
LIGHTEST = "SELECT name FROM item ORDER BY weight LIMIT 1"
QUIET = {"progress": False}


def rows(n=10, **cells):
    return [{"question": f"Q{i}?", "answer": json.dumps([[f"x{i}"]]), **cells} for i in range(n)]


def prepare(rows, solve=lambda place, task: [], checks_validation=True, **settings):
    tasks = dataset.read_tasks(rows, Reading(), Recorder())
    tasks = [with_given(task, solve(place, task)) for place, task in enumerate(tasks)]
    return dataset.prepare(
        tasks=tasks,
        test=None,
        specs=parse_specs("sql"),
        settings=TrainSettings(**settings),
        past=dataset.Past(),
        progress=Recorder(),
        checks_validation=checks_validation,
    )


def systems(splits):
    tasks = splits.train + splits.validation + splits.test
    return {task.messages[0].text if len(task.messages) > 1 else None for task in tasks}


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (None, SHOWN),
        ("Be brief.", f"Be brief.\n\n{SHOWN}"),
        (f"{OPENING}\nold(a)\n\nBe brief.", f"{SHOWN}\n\nBe brief."),
        ("CREATE TABLE maker (id, name)", "CREATE TABLE maker (id, name)"),
        ("Use item(name, price).", "Use item(name, price)."),
    ],
)
def test_the_system_prompt_shows_the_schema_once(system, expected):
    splits = prepare(rows(), database=sqlite_shop.make(), system=system)
    assert splits.system == expected and systems(splits) == {expected}


def test_a_schema_that_the_prompts_show_is_not_repeated():
    assert systems(prepare(rows(schema=sqlite_shop.SCRIPT))) == {None}
    assert systems(prepare(rows(schema=sqlite_shop.SCRIPT), database=sqlite_shop.make())) == {None}


def test_each_row_is_shown_its_own_database():
    script = "CREATE TABLE t\n (a); INSERT INTO t VALUES (1)"
    mixed = rows(5, database=sqlite_shop.make()) + rows(10, setup=script)[5:]
    splits = prepare(mixed, system="Hi")
    assert splits.system == "Hi"
    assert systems(splits) == {f"Hi\n\n{SHOWN}", f"Hi\n\n{OPENING}\nCREATE TABLE t (a)"}


def test_too_long_a_schema_is_refused_with_a_way_out():
    columns = ", ".join(f"column_number_{i}" for i in range(1500))
    database = sqlite_shop.make(script=f"CREATE TABLE wide ({columns})")
    with pytest.raises(InputError, match="at most 20,000"):
        prepare(rows(), database=database)
    assert prepare(rows(), database=database, system="wide(column_number_0)").train


def first(n):
    return lambda place, task: [[CHEAPEST]] if place < n else []


def solutions(splits):
    return [
        sum(map(bool, map(given_of, p))) for p in (splits.train, splits.validation, splits.test)
    ]


def test_scarce_solutions_are_kept_for_training():
    database = sqlite_shop.make()
    splits = prepare(rows(50), first(24), database=database)
    assert solutions(splits) == [24, 0, 0] and (len(splits.validation), len(splits.test)) == (8, 10)
    crowded = prepare(rows(50), first(24), database=database, holdout=30, validation=2)
    assert solutions(crowded) == [18, 2, 4]


@pytest.mark.parametrize(("solved", "checks_validation"), [(25, True), (24, False)])
def test_other_splits_take_no_notice_of_solutions(solved, checks_validation):
    database = sqlite_shop.make()
    splits = prepare(rows(50), first(solved), checks_validation, database=database)
    plain = prepare(rows(50), database=database)
    assert [t.id for t in splits.test + splits.validation] == [
        t.id for t in plain.test + plain.validation
    ]


def test_expected_rows_are_no_demonstration():
    splits = prepare(rows(), lambda _, task: [[task.answer]], database=sqlite_shop.make())
    assert solutions(splits) == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.usefixtures("sandboxed", "blank_reports")
def test_an_evaluation_hands_on_its_database_and_notices_a_change(endpoint):
    endpoint.answer = lambda body: completion(LIGHTEST)
    tasks = [{"prompt": "Cheapest?", "answer": CHEAPEST}]
    asked = {"base_url": endpoint.url, "database": sqlite_shop.make(), "out": "run", **QUIET}
    result = etude.eval(tasks, **asked)
    assert (result.checker, result.accuracy) == (["sql"], 1)
    assert "1 of the 1 right queries may be right by coincidence" in result.warnings[0]
    assert etude.eval(model="run", **QUIET).accuracy == 1
    assert [body["messages"][0]["content"] for body in endpoint.requests] == [SHOWN] * 2

    sqlite_shop.make(script="UPDATE item SET price = 0 WHERE name = 'saw'; CREATE TABLE new (a)")
    assert etude.eval(tasks, **asked).accuracy == 0 and len(endpoint.requests) == 2
    etude.eval(tasks, model="run", **QUIET)
    assert endpoint.requests[-1]["messages"][0]["content"] == f"{SHOWN}\nnew(a)"


@pytest.mark.slow
@pytest.mark.usefixtures("sandboxed", "blank_reports")
@pytest.mark.parametrize("was_shown", [True, False])
def test_a_run_is_shown_its_rows_schemas_only_if_it_was_before(endpoint, monkeypatch, was_shown):
    other = sqlite_shop.make("other.db", "CREATE TABLE t AS SELECT 1 AS a")
    with monkeypatch.context() as patch:
        if not was_shown:
            patch.setattr("etude.jobs.schemas.in_rows", lambda tasks, *_: tasks)
        first = rows(2, database=sqlite_shop.make())
        etude.eval(first, checker="sql", base_url=endpoint.url, out="run", **QUIET)
    etude.eval(rows(1, database=other), model="run", **QUIET)
    said = [message["content"] for message in endpoint.requests[-1]["messages"]]
    assert said == ([f"{OPENING}\nt(a)", "Q0?"] if was_shown else ["Q0?"])
