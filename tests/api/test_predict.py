import csv
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import Recorder, train

import etude
from etude.tasks.annotating import annotator
from etude.tasks.columns import Wanted
from etude.tasks.sources import read_tables


def grid(name, separator):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.slow
def test_a_csv_keeps_its_rows_and_columns(colours, cli, write):
    text = (
        "Tomorrow\nid;Text;note;note;prediction\n007;900r; a;=1+1;x\n\n8;;b\n9;901b;c;d\n007;900r\n"
    )
    result = cli("predict", colours.run, write("new.csv", text), "--json").json
    assert result == {"n": 3, "unanswered": 0, "failed": 0, "out": "new-predicted.csv"}
    assert grid("new-predicted.csv", ";") == [
        ["Tomorrow"],
        ["id", "Text", "note", "note", "prediction", "etude_prediction", "reply"],
        ["007", "900r", " a", "=1+1", "x", "red", "red"],
        [],
        ["8", "", "b", "", "", "", ""],
        ["9", "901b", "c", "d", "", "blue", "blue"],
        ["007", "900r", "", "", "", "red", "red"],
    ]
    assert Path("new.csv").read_text() == text
    assert cli("predict", colours.run, "new.csv", "--json").json["out"] == "new-predicted-2.csv"
    assert cli("predict", colours.run, "new.csv", "--out", "new.csv").status == 2


@pytest.mark.slow
def test_a_workbook_keeps_its_sheets_formulas_and_formats(colours):
    book = openpyxl.Workbook()
    for row in (["prompt", "cost", "twice"], ["900r", 0.5, "=B2*2"], [], ["901b", 1, "=B4*2"]):
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.create_sheet("notes").append(["mine"])
    book.save("new.xlsx")
    out = openpyxl.load_workbook(etude.predict(colours.run, "new.xlsx", progress=False).out)
    rows = list(out.active.iter_rows(values_only=True))
    assert rows[1:] == [
        ("900r", 0.5, "=B2*2", "red", "red"),
        (None,) * 5,
        ("901b", 1, "=B4*2", "blue", "blue"),
    ]
    assert (out.active["B2"].number_format, out["notes"]["A1"].value) == ("0%", "mine")


@pytest.mark.slow
def test_other_sources_and_formats(colours):
    result = etude.predict(colours.run, ["900r", "901b"], out="a.jsonl", progress=False)
    assert [row["prediction"] for row in result.rows] == ["red", "blue"]
    assert list(map(json.loads, Path("a.jsonl").read_text().splitlines())) == result.rows
    pyarrow.parquet.write_table(
        pa.table({"q": ["900r"], "n": pa.array([1], pa.int8())}), "a.parquet"
    )
    out = pyarrow.parquet.read_table(etude.predict(colours.run, "a.parquet", progress=False).out)
    assert (out["n"].type, out["prediction"].to_pylist()) == (pa.int8(), ["red"])


@pytest.mark.slow
def test_the_column_of_the_run_wins_and_a_long_row_spoils_no_other(model):
    run = train(model, [{"text": "a", "label": "b"}], checker="regex:.*").run
    notes = Recorder()
    rows = [{"question": "x", "text": text} for text in ("long " * 200, "short")]
    replies = [row["reply"] for row in etude.predict(run, rows, progress=notes).rows]
    assert replies == ["", etude.predict(run, rows[1:], progress=False).rows[0]["reply"]]
    assert "prompts come from 'text'" in notes and "item 1 gets no answer" in notes


@pytest.mark.slow
def test_the_active_sheet_is_the_one_answered(colours):
    book = openpyxl.Workbook()
    book.active.append(["prompt", "answer"])
    book.active.append(["901b", "blue"])
    book.active = book.create_sheet("New")
    for cell in ("prompt", "900r"):
        book.active.append([cell])
    book.save("new.xlsx")
    assert [
        row["prediction"] for row in etude.predict(colours.run, "new.xlsx", progress=False).rows
    ] == ["red"]


@pytest.mark.slow
def test_a_reply_that_is_cut_off_gives_no_prediction(colours):
    result = etude.predict(colours.run, ["901b"], max_tokens=2, progress=False)
    assert (result.unanswered, result.rows) == (
        1,
        [{"prompt": "901b", "prediction": None, "reply": "bl"}],
    )


@pytest.mark.parametrize("source", ["in.csv", "in.xlsx"])
@pytest.mark.parametrize("target", ["out.csv", "out.xlsx"])
def test_a_reply_never_becomes_a_formula(write, source, target):
    replies = ["=SUM(A1)", "+cmd", "-2+3", "@x", "\t=1", "-5", "a\x00b"]
    write("in.csv", "prompt\n" + "q\n" * len(replies))
    book = openpyxl.Workbook()
    for (cell,) in grid("in.csv", ","):
        book.active.append([cell])
    book.save("in.xlsx")
    (table,) = read_tables(source, Wanted())
    annotate = annotator(table, ["reply"], Path(target), Recorder())
    annotate([[reply] for reply in replies], Path(target))
    if target == "out.csv":
        assert [row[1] for row in grid(target, ",")[1:7]] == [*(f"'{r}" for r in replies[:5]), "-5"]
    else:
        cells = openpyxl.load_workbook(target).active["B"][1:]
        assert [(c.value, c.data_type) for c in cells] == [
            (r.replace("\0", "\ufffd"), "s") for r in replies
        ]
