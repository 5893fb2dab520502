import csv
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from helpers import Recorder
from openpyxl.chart import BarChart, Reference

from etude import InputError
from etude.tasks.annotating import annotator
from etude.tasks.columns import Wanted
from etude.tasks.sources import read_tables


def annotated(source, target, reply="yes", progress=None):
    (table,) = read_tables(source, Wanted(needs_answer=False))
    annotate = annotator(table, ["reply"], Path(target), progress or Recorder())
    annotate([[reply]] * len(table.rows), Path(target))
    return rows_in(target)


def rows_in(name):
    path = Path(name)
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path, data_only=True, read_only=True)
        names, *rows = book.active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix in (".csv", ".tsv"):
            return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
        return json.load(file) if path.suffix == ".json" else list(map(json.loads, file))


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def edit_sheet(name, edit):
    with zipfile.ZipFile(name) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    parts["xl/worksheets/sheet1.xml"] = edit(parts["xl/worksheets/sheet1.xml"].decode())
    with zipfile.ZipFile(name, "w") as archive:
        for part, content in parts.items():
            archive.writestr(part, content)


TEXTS = {
    "prompt": "one, two, ",
    "code": "    def f():\n\tpass ",
    "zeros": "007",
    "phone": "+44 (20) 7946-0958",
    "item": "- milk",
    "mention": "@ann thanks!",
    "lines": "a\r\nb\rc",
    "markup": '<a href="x">&amp;</a> 😀',
}
SUFFIXES = ["csv", "tsv", "json", "jsonl", "xlsx", "parquet"]


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("source", SUFFIXES)
def test_text_stays_as_it_was_in_every_pair_of_formats(source, target):
    assert annotated([TEXTS], f"in.{source}") == [TEXTS | {"reply": "yes"}]
    (row,) = annotated(f"in.{source}", f"out.{target}")
    assert row == TEXTS | {"reply": "yes", "etude_reply": "yes"}


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize(
    "values",
    [
        [1234567890123456789, 1],
        [10**30, -(2**63)],
        [2**53 + 1, 0.5],
        [0.1 + 0.2, 1e-320],
        [{}, {}],
        [{"a": 1}, {"b": [1, {"c": None}]}],
        [[1, "a"], []],
        [True, False],
    ],
)
def test_numbers_and_nested_values_come_back_whole(values, target):
    rows = annotated([{"prompt": "q", "value": value} for value in values], f"out.{target}")
    cells = [row["value"] for row in rows]
    assert [json.loads(c.lower()) if isinstance(c, str) else c for c in cells] == values


@pytest.mark.parametrize("target", SUFFIXES)
def test_an_array_is_written_in_full(target):
    (row,) = annotated([{"prompt": "q", "vector": np.arange(2000)}], f"out.{target}")
    assert str(row["vector"]) == str(list(range(2000)))


@pytest.mark.parametrize(
    ("value", "target", "cause"),
    [
        ("x" * 40_000, "out.xlsx", "has 40,000 characters"),
        ("a\x0bb", "out.xlsx", "has the control character U.000B"),
        (["\ud800"], "out.parquet", "holds half of a surrogate pair"),
        ({"image": b"\x89PNG"}, "out.jsonl", "holds bytes"),
    ],
    ids=range(4),
)
def test_what_a_format_cannot_hold_is_refused_by_name(value, target, cause):
    with pytest.raises(InputError, match=f"item 2, the column 'note' {cause}"):
        annotated([{"prompt": "a"}, {"prompt": "b", "note": value}], target)
    assert not Path(target).exists()


@pytest.mark.parametrize(
    "text", ["=1", " =A1", "@SUM(A1)", "-2+3", "+cmd|' /C calc'!A0", "-Sheet2!A1", "+A1"]
)
def test_a_cell_that_a_spreadsheet_would_calculate_is_marked_as_text_in_csv(text):
    said = Recorder()
    (row,) = annotated([{"prompt": text}], "out.csv", progress=said)
    assert row["prompt"] == f"'{text}" and "leading apostrophe" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"prompt":"\\u00e9", "n":1.10, "x":1e400@ }\n\n{"prompt": "}"@}\n'),
        ("a.json", '[\n  {\n    "prompt": "a",\n    "n": 0.12345678901234567890@\n  }\n]'),
        ("a.json", '{"tags": [{"x": 1}], "data": [{"prompt": "a"@}], "version": 2}'),
    ],
)
def test_json_keeps_every_character(write, name, text):
    (table,) = read_tables(write(name, text.replace("@", "")), Wanted(needs_answer=False))
    out = Path(f"out-{name}")
    annotator(table, ["reply"], out, Recorder())([["yes"]] * len(table.rows), out)
    assert out.read_text() == text.replace("@", ', "reply": "yes"')


def test_a_workbook_keeps_stored_values_long_numbers_and_all_other_parts():
    book = workbook(["prompt", "id", "twice"], ["q", 5, "=2*21"])
    chart = BarChart()
    chart.add_data(Reference(book.active, 2, 1, 2, 2))
    book.active.add_chart(chart)
    book.save("in.xlsx")

    def as_saved_by_a_spreadsheet(xml):
        xml = xml.replace("<v>5</v>", "<v>1234567890123456789</v>")
        return xml.replace("<v />", "<v>42</v>").replace("<v></v>", "<v>42</v>")

    edit_sheet("in.xlsx", as_saved_by_a_spreadsheet)
    (row,) = annotated("in.xlsx", "out.xlsx")
    assert row == {"prompt": "q", "id": 1234567890123456789, "twice": 42, "reply": "yes"}
    assert openpyxl.load_workbook("out.xlsx").active["C2"].value == "=2*21"
    before, after = zipfile.ZipFile("in.xlsx"), zipfile.ZipFile("out.xlsx")
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert changed == ["xl/worksheets/sheet1.xml"]


def test_formatted_empty_cells_cost_nothing_and_push_no_column_away():
    book = workbook(["prompt"], ["q"])
    for place in ("B2", "D2", "Z1048576"):
        book.active[place].number_format = "0%"
    book.save("in.xlsx")
    (table,) = read_tables("in.xlsx", Wanted(needs_answer=False))
    annotator(table, ["reply"], Path("out.xlsx"), Recorder())([["yes"]], Path("out.xlsx"))
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert (sheet["B1"].value, sheet["B2"].value) == ("reply", "yes")
    assert sheet["D2"].number_format == sheet["Z1048576"].number_format == "0%"


def test_a_sheet_with_a_namespace_prefix_and_no_cell_references():
    workbook().save("in.xlsx")
    row = '<x:row spans="1:1"><x:c t="inlineStr"><x:is><x:t>{}</x:t></x:is></x:c><x:c/></x:row>'
    xml = (
        '<x:worksheet xmlns:x="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
        f"<x:sheetData>{row.format('prompt')}{row.format('é')}</x:sheetData></x:worksheet>"
    )
    edit_sheet("in.xlsx", lambda _: xml)
    assert annotated("in.xlsx", "out.xlsx") == [{"prompt": "é", "reply": "yes"}]


def test_a_formula_with_no_stored_value_is_not_written_as_an_empty_cell():
    workbook(["prompt", "twice"], ["q", "=2*21"]).save("in.xlsx")
    with pytest.raises(InputError, match="row 2 has a formula whose value is not stored"):
        annotated("in.xlsx", "out.csv")


def test_a_reply_too_long_for_a_cell_goes_on_in_the_next_column():
    (row,) = annotated(["q"], "out.xlsx", reply="ab" * 20_000)
    assert row["reply"] + row["reply_2"] == "ab" * 20_000


def test_grade_writes_an_empty_object_and_refuses_what_it_would_cut(cli, write):
    row = {"question": "q", "answer": "1", "reply": "1", "meta": {}}
    assert cli("grade", write("a.jsonl", json.dumps(row)), "--out", "a.parquet").status == 0
    assert rows_in("a.parquet")[0]["meta"] == "{}"
    long = json.dumps(row | {"meta": "x" * 40_000})
    ran = cli("grade", write("b.jsonl", long), "--out", "b.xlsx")
    assert ran.status == 2 and "'meta' has 40,000 characters" in ran.err


def test_text_that_a_spreadsheet_would_read_as_an_escape_stays(write):
    text = "one_x000D_ _x0041_x0042_"
    rows = annotated(write("t.jsonl", json.dumps({"prompt": text})), "out.xlsx")
    assert rows[0]["prompt"] == text
    with zipfile.ZipFile("out.xlsx") as archive:
        assert b"_x00" not in archive.read("xl/worksheets/sheet1.xml")
