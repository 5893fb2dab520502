"""Several answer columns as one JSON object."""

import json
from pathlib import Path

import pytest
from helpers import Recorder

from etude import InputError
from etude.config.train import DistillSettings
from etude.jobs.train import data
from etude.tasks.given import given_of
from etude.tasks.writers import writer_for

ROWS = [
    {"text": "A", "song": "1999", "zip": "02134", "n": 3, "ok": True, "slots": {"city": "Köln"}},
    {"text": "B", "song": "Help", "zip": "90210", "n": 2.5, "ok": False, "slots": {"at": [1, 2]}},
    {"text": "C", "song": None, "zip": None, "n": None, "ok": None, "slots": {"city": "Rome"}},
]
NAMES = ["slots", "song", "zip", "n", "ok"]


def read(source, notes=None, **given):
    settings = DistillSettings(**given)
    return data.read(source, settings, settings.reading([]), notes or Recorder())


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_every_format_gives_the_same_objects(suffix):
    writer_for(path := Path(f"t.{suffix}"))(path, ROWS)
    wanted = [json.dumps({n: row[n] for n in NAMES}, ensure_ascii=False) for row in ROWS]
    assert [task.answer for task in read(path, answer_column=NAMES)] == wanted


def test_the_nulls_that_arrow_adds_to_objects_are_dropped():
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), "t.parquet")
    answers = [json.loads(task.answer) for task in read("t.parquet", answer_column="n,slots")]
    assert [answer["slots"] for answer in answers] == [row["slots"] for row in ROWS]


def test_a_sheet_as_people_save_it(write):
    text = "Export\nText;Price;Tags\nA;1.234,5;['x', 'y']\nB;null;\nC;;\n"
    tasks = read(write("t.csv", text), answer_column="price, tags")
    assert [task.answer for task in tasks] == [
        '{"price": 1234.5, "tags": ["x", "y"]}',
        '{"price": null, "tags": null}',
    ]


def test_a_column_with_a_comma_in_its_name_is_one_column():
    rows = [{"text": "A", "a,b": "whole", "a": 1, "b": 2}]
    assert read(rows, answer_column="a,b")[0].answer == "whole"
    assert DistillSettings(answer_column=["a"]).model_dump()["answer_column"] == "a"


def test_an_answer_column_has_no_other_role():
    rows = [{"text": "A", "kind": "bug", "response": "Sorry.", "rationale": "It crashed."}]
    (task,) = read(rows, answer_column=["kind", "response", "rationale"])
    assert task.kind == "" and given_of(task) == [[task.answer]]


@pytest.mark.parametrize(
    ("names", "last", "words"),
    [
        ("n,slots", "C,3,{broken", "line 4: in 'slots', most cells hold JSON"),
        ("n,slots", "C,#N/A,{}", "line 4: in 'n', the answer is the spreadsheet error"),
        ("n,N", "C,3,{}", "names one column twice"),
        ("n,slot", "C,3,{}", "no column 'slot'"),
    ],
)
def test_what_is_wrong_is_named(write, names, last, words):
    with pytest.raises(InputError, match=words):
        read(write("t.csv", f"text,n,slots\nA,1,{{}}\nB,2,{{}}\n{last}\n"), answer_column=names)


@pytest.mark.parametrize("cell", [{"city": "Oslo"}, '{"city": "Oslo"}', "Oslo"])
def test_more_of_the_answer_is_not_advised_for_the_prompt(cell):
    notes = Recorder()
    read([{"text": "Rain in Oslo?", "intent": "Weather", "slots": cell}], notes)
    assert "give --answer-column intent --answer-column slots" in notes
    assert "--prompt-template" not in notes
