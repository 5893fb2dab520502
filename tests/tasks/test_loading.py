import datetime
import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import Recorder

from etude import InputError
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_prompts, load_tasks
from etude.tasks.readers import raw

EXPECTED = [("Two, plus two?", "4"), ("café", "0")]
ROWS = [{"prompt": prompt, "answer": int(answer)} for prompt, answer in EXPECTED]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def load(source, separator=None, checkers=(), **wanted):
    return load_tasks(source, Reading(Wanted(**wanted), separator, checkers), Recorder()).tasks


def pairs(source, **options):
    return [(task.prompt, *task.answers) for task in load(source, **options)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'prompt,answer\n"Two, plus two?",4\ncafé,0'),
        (
            "a.CSV",
            '\ufeffAnswer ,QUESTION\r\n4, "Two, plus two?"\r\n\r\n  \r\n0,cafe\u0301 \r\n,\r\n',
        ),
        ("a.csv", "sep=;\nprompt;answer;\nTwo, plus two?;4;\ncafé;0;\n"),
        ("a.csv", "Questions\n\nMade by,me\ninput\ttarget\rTwo, plus two?\t4\rcafé\t0\rTotal\t4"),
        ("a.csv", '```csv\n,prompt,answer\n0,"Two, plus two?",4\n,prompt,answer\n1,café,0\n```\n'),
        ("a.tsv", "text\tlabel\nTwo,\u00a0plus two?\t4\ncafé\t0\n"),
        ("a.jsonl", "\ufeff" + LINES.replace("\n", "\r\n \r\n")),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        ("a.json", LINES),
        ("a.json", '{"prompt": {"0": "Two, plus two?", "1": "café"}, "answer": {"0": 4, "1": 0}}'),
        ("a.csv", 'question,A,correct_answer\n"Two, plus two?",x,4\ncafé,x,0'),
        ("a.json", json.dumps({"version": 2, "data": ROWS})),
        ("a.json", json.dumps({"prompt": ["Two, plus two?", "café"], "answer": [4.0, 0]})),
    ],
)
def test_files_as_people_save_them(write, name, text):
    assert pairs(write(name, text)) == EXPECTED


def test_parquet_lists_and_data_sets():
    datasets = pytest.importorskip("datasets")
    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet")
    dataset = datasets.Dataset.from_list(ROWS)
    for source in ("a.parquet", ROWS, EXPECTED, dataset, dataset.to_pandas()):
        assert pairs(source) == EXPECTED
    named = dataset.cast_column("answer", datasets.ClassLabel(names=list("vwxyz")))
    assert [task.answer for task in load(named)] == ["z", "v"]


def test_a_workbook_is_read_as_it_is_shown():
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("data")
    shown = [(4.0, "General"), (0.255, "0.0%"), (42, "00000"), (datetime.date(2020, 1, 2), None)]
    for row in (["Title"], [], [None, "Prompt", "Answer"]):
        sheet.append(row)
    for value, style in shown:
        sheet.append([None, "q", value])
        if style:
            sheet.cell(sheet.max_row, 3).number_format = style
    book.save("a.xlsx")
    tasks = load("a.xlsx")
    assert [task.answer for task in tasks] == ["4", "25.5%", "00042", "2020-01-02"]
    assert tasks[0].origin == "a.xlsx, row 4"


def test_text_survives(write):
    assert pairs(write("a.jsonl", '{"prompt": "a\u2028b", "answer": false}')) == [
        ("a\u2028b", "false")
    ]
    assert pairs(write("a.csv", 'prompt,answer\n"a\n""b""",NA\nx,007')) == [
        ('a\n"b"', "NA"),
        ("x", "007"),
    ]
    assert pairs(write("a.tsv", 'prompt\tanswer\n"Hi" she said\t1')) == [('"Hi" she said', "1")]


def test_quotes_in_a_tsv_do_not_swallow_rows(write):
    assert len(load(write("a.tsv", 'text\tlabel\n"Great\tpos\nbad\tneg\n6 ft 2"\tpos\n'))) == 3
    assert pairs(write("a.tsv", 'text\tlabel\n"two\nlines"\tpos\n')) == [("two\nlines", "pos")]


def test_decimal_commas_are_read_only_where_the_column_shows_them(write):
    def answers(*cells):
        text = "prompt;answer\n" + "".join(f"q;{cell}\n" for cell in cells)
        return [task.answer for task in load(write("a.csv", text))]

    assert answers("1,5", "1.200", "2,250") == ["1.5", "1200", "2.250"]
    assert answers("1,500", "2") == ["1,500", "2"]


def test_chat_messages(write):
    chat = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": "Hello"},
    ]
    in_a_cell = 'messages\n"' + json.dumps(chat).replace('"', '""') + '"'
    for source in ([{"messages": chat}], [chat], write("a.csv", in_a_cell)):
        (task,) = load(source)
        assert [(m.role, m.text) for m in task.messages] == [("system", "Be brief"), ("user", "Hi")]
        assert task.answers == ("Hello",)


def test_a_template_takes_cells_as_plain_text():
    rows = [{"Title": "{answer}", "body text": "b", "answer": "x"}]
    assert pairs(rows, prompt_template="{title}: {body text} {{}}") == [("{answer}: b {}", "x")]
    with pytest.raises(InputError, match="no column"):
        load(rows, prompt_template="{title.__class__}")


@pytest.mark.parametrize(
    ("row", "options", "answers"),
    [
        ({"answer": ["a", "b"]}, {}, ("a", "b")),
        ({"answers": '["a", "b"]'}, {}, ("a", "b")),
        ({"answers": "['a', 'b']"}, {}, ("a", "b")),
        ({"completion": [{"role": "assistant", "content": "a"}]}, {}, ("a",)),
        ({"answer": "a", "aliases": ["b", "a"]}, {}, ("a", "b")),
        ({"answer": "a | b"}, {"separator": "|"}, ("a", "b")),
        ({"answer": [1, 2]}, {"checkers": ("number",)}, ("1", "2")),
        ({"answer": [1, 2]}, {}, ("[1, 2]",)),
        ({"answer": ["a"]}, {"checkers": ("json",)}, ('["a"]',)),
        ({}, {}, ()),
    ],
)
def test_several_answers_or_none(row, options, answers):
    assert load([{"prompt": "q", **row}], **options)[0].answers == answers


def test_ids_are_given_or_come_from_the_content():
    assert [t.id for t in load([{"id": 7, "prompt": "a"}, {"id": 8, "prompt": "a"}])] == ["7", "8"]
    a, b, c = load([{"id": 1, "prompt": "a"}, {"id": 1, "prompt": "b"}, {"prompt": "a"}])
    assert a.id == c.id != b.id


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "prompt,answer\n", "no rows"),
        ("a.csv", "foo,bar\n1,2", "no prompt column. Its columns are: foo, bar"),
        ("a.csv", "prompt,answer\nq,1\none, two,3", "line 3 has more cells"),
        ("a.csv", 'prompt,answer\n"a\nb",1\n"open,2\nq,3', "line 4: a quote"),
        ("a.csv", "prompt,answer\n,1", "line 2: the prompt is empty"),
        ("a.csv", "prompt,answer\nq,#DIV/0!", "line 2: the answer is the spreadsheet error"),
        ("a.csv", "prompt,answer,answer\nq,1,2", "two columns named 'answer'"),
        ("a.csv", "instruction,response,category\na,b,c", "Choose with --answer-column"),
        ("a.csv", "question,problem,output\na,b,c", "--prompt-template"),
        ("a.csv", "prompt,answer\ncafé,1".encode("cp1252"), "line 2, is not UTF-8"),
        ("a.jsonl", LINES + '{"prompt": "a"\n' + LINES, "line 3, is not valid JSON"),
        ("a.jsonl", '{"prompt": "\\ud800"}', "line 1"),
        ("a.jsonl", LINES + "7", "line 3 is not an object"),
        (
            "a.json",
            '[{"messages": [{"role": "bot", "content": "x"}]}]',
            "record 1: a message's role",
        ),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl.gz", "plain", "Cannot read"),
        ("a.xlsx", "text", "not a readable xlsx"),
        ("a.parquet", "text", "not a readable Parquet"),
        ("a.pdf", "text", "not a kind of file"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_are_explained(write, name, text, words):
    with pytest.raises(InputError, match=words):
        load(write(name, text))


def test_the_size_limit_counts_what_is_unpacked(write, monkeypatch):
    monkeypatch.setattr(raw, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="which is the limit"):
        load(write("a.jsonl.gz", gzip.compress(LINES.encode() * 1000)))


def test_a_cell_keeps_its_indentation_and_line_ends(write):
    text = 'prompt,code,answer\r\n"one, two, ",    def f():, "x, y"\r\n"  a\r\n  b", "c",1\r\n'
    table, tasks = load_prompts(write("a.csv", text.encode()), Reading(), Recorder())
    assert [list(row.values()) for row in table.rows] == [
        ["one, two, ", "    def f():", "x, y"],
        ["  a\r\n  b", "c", "1"],
    ]
    assert [task.prompt for task in tasks] == ["one, two,", "  a\n  b"]


def test_a_repeated_header_is_counted(write):
    notes = Recorder()
    load_tasks(write("a.csv", "prompt,answer\nq,1\nprompt,answer\nr,2"), Reading(), notes)
    assert "left out 1 line equal to the header" in notes
