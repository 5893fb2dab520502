import datetime
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import stored, teach

import etude
from etude import InputError

ROWS = [{"prompt": f"{i}", "answer": f"{i}", "email": f"user{i}@example.org"} for i in range(10)]
BY_EMAIL = 'def check(reply, task):\n    return task.fields["email"].startswith("user")\n'


@pytest.fixture
def evaluate(endpoint):
    def evaluate(tasks=None, **options):
        return etude.eval(tasks, base_url=endpoint.url, progress=False, **options)

    return evaluate


@pytest.fixture
def file(write):
    return write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS))


def holds_an_address(run):
    return any(b"@example.org" in path.read_bytes() for path in run.rglob("*") if path.is_file())


@pytest.mark.slow
def test_an_unread_column_is_not_stored_and_a_later_checker_still_gets_it(
    model, file, write, evaluate
):
    run = teach("distill", model, file, steps=1, max_tokens=2).run
    assert not holds_an_address(run)
    checker = write("check.py", BY_EMAIL) + ":check"
    assert evaluate(model=run, checker=checker).accuracy == 1

    Path(file).unlink()
    with pytest.raises(InputError, match="did not store the column 'email'"):
        evaluate(model=run, checker=checker)
    assert evaluate(model=run, checker=lambda reply, task: reply == task.answer).accuracy == 1


def test_a_run_without_weights_stores_no_unread_column(file, endpoint, by_words):
    options = {"base_url": endpoint.url, "progress": False}
    assert not holds_an_address(etude.remember(file, **options).run)


def test_a_larger_sample_stores_no_unread_column(file, evaluate):
    run = evaluate(file, limit=2).run
    assert evaluate(file, limit=5, out=run).n == 5 and not holds_an_address(run)


def test_groups_and_times_are_stored(evaluate):
    rows = [row | {"split_group": row["prompt"], "Day": "2024-01-01"} for row in ROWS]
    (task, *_) = stored(evaluate(rows, time_column="day").run, "test")
    assert task.fields.keys() == {"prompt", "answer", "split_group", "Day"}


def test_all_columns_are_stored_for_the_users_own_checker(file, write, evaluate):
    run = evaluate(file, checker=write("check.py", BY_EMAIL) + ":check", temperature=1).run
    Path(file).unlink()
    assert evaluate(out=run, samples=2).accuracy == 1


@pytest.mark.slow
def test_dates_are_still_dates_after_a_resume(write, evaluate):
    rows = [row | {"due": datetime.date(2024, 1, 1)} for row in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    write(
        "check.py", 'def check(reply, task):\n    return not isinstance(task.fields["due"], str)\n'
    )
    run = evaluate("rows.parquet", checker="check.py:check", temperature=1).run
    assert evaluate(out=run, samples=2).accuracy == 1

    run = evaluate(rows, checker="check.py:check", temperature=1).run
    with pytest.raises(InputError, match="only as text"):
        evaluate(out=run, samples=2)
    assert evaluate(rows, out=run, samples=2).accuracy == 1


@pytest.mark.parametrize("made", [{"etude_made": "made"}, {}])
def test_only_a_made_task_keeps_its_change(evaluate, made):
    (task,) = stored(evaluate([ROWS[0] | made | {"change": "x"}]).run, "test")
    assert ("change" in task.fields) == bool(made) and "email" not in task.fields
