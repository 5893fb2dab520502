"""Objects and function calls as answers, through whole commands."""

import csv
import json
from pathlib import Path

import pytest
import tiny
from endpoint import completion, prompt_of
from helpers import Recorder, stored, teach, train

import etude
from etude import InputError
from etude.checkers.base import AnswerChecker
from etude.checkers.json_value import JsonChecker
from etude.store.run import RunFolder

QUIET = {"progress": False}
ROWS = [
    {"text": "Rain in Oslo", "intent": "Weather", "slots": {"city": "Oslo"}},
    {"text": "Hello", "intent": "Greet", "slots": {}},
    {"text": "Table for 4", "intent": "Book", "slots": {"size": 4, "wishes": ["quiet"]}},
]
COLUMNS = ["intent", "slots"]
PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = [{"type": "function", "function": {"name": "w", "parameters": {"properties": PROPERTIES}}}]


def call(**arguments):
    return {"name": "w", "arguments": arguments}


def call_rows(n):
    def chat(i):
        made = [{"id": "1", "type": "function", "function": call(city=f"c{i}")}]
        reply = {"tool_calls": made} if i % 4 else {"content": "No."}
        return [{"role": "user", "content": f"q{i}"}, {"role": "assistant", **reply}]

    return [{"messages": chat(i), "tools": TOOLS} for i in range(n)]


@pytest.fixture
def run(endpoint):
    """An evaluation whose model echoes, so that a prompt says what the reply will be."""
    return etude.eval(ROWS, answer_column=COLUMNS, base_url=endpoint.url, out="run", **QUIET).run


def test_the_flag_is_repeated_and_resumed(cli, write, endpoint):
    endpoint.answer = lambda body: completion('{"intent": "Greet", "slots": {}}')
    file = write("t.json", json.dumps(ROWS))
    flags = ["--answer-column", "intent", "--answer-column", "slots", "--out", "run", "--json"]
    for _ in range(2):
        result = cli("eval", file, "--base-url", endpoint.url, *flags).json
        assert (result["accuracy"], result["fields"]["recall"]) == (1 / 3, 1 / 6)
    assert len(endpoint.requests) == 3


def test_a_run_hands_its_answer_columns_to_a_file_that_has_them(run):
    for _ in range(2):
        etude.eval(ROWS[:1], model=run, out="again", **QUIET)
    assert stored("again", "test")[0].answer == '{"intent": "Weather", "slots": {"city": "Oslo"}}'
    assert etude.eval([("[1]", "[1]")], model=run, **QUIET).accuracy == 1


def test_scores_of_the_first_json_checker_are_judged_again(endpoint, monkeypatch):
    endpoint.answer = lambda body: completion('{"a": 1}')
    rows = [("Q", '{"a": 1, "b": 2}')]
    with monkeypatch.context() as patch:
        patch.setattr(JsonChecker, "version", 1)
        patch.setattr(JsonChecker, "compare", AnswerChecker.compare)
        assert etude.eval(rows, base_url=endpoint.url, out="run", **QUIET).mean_score == 0
    assert etude.eval(out="run", resume=True, **QUIET).mean_score == 2 / 3
    assert len(endpoint.requests) == 1


@pytest.mark.slow
def test_training_on_new_rows_takes_the_answer_columns_of_its_run(model):
    teach("distill", model, ROWS, answer_column=COLUMNS, steps=1, holdout=0, out="a")
    teach("distill", "a", [ROWS[1] | {"text": "Hi"}], steps=1, holdout=0, out="b")
    assert stored("b", "train")[0].answer == '{"intent": "Greet", "slots": {}}'


def test_a_reply_that_was_cut_off_earns_no_credit(endpoint):
    endpoint.answer = lambda body: completion('{"a": 1}', finish="length")
    result = etude.eval([("Q", '{"a": 1, "b": 2}')], base_url=endpoint.url, **QUIET)
    assert (result.mean_score, result.fields.recall) == (0, 0)


def test_predict_writes_a_column_for_each_field(run):
    replies = [
        '{"intent": "=1+1", "slots": {"size": -2, "wishes": ["a", "b"]}}',
        '{"intent": "Greet", "slots": {"mood": "glad"}}',
        '{"intent":',
    ]
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "Intent"], *([reply, "007"] for reply in replies)])
    notes = Recorder()
    result = etude.predict(run, "new.csv", progress=notes)
    with result.out.open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header[:3] == ["text", "Intent", "etude_intent"] and header[6:] == ["reply"]
    found = [dict(zip(header, row, strict=True)) for row in rows]
    names = ["Intent", "etude_intent", "slots.city", "slots.size", "slots.wishes"]
    assert [[row[name] for name in names] for row in found] == [
        ["007", "'=1+1", "", "-2", '["a", "b"]'],
        ["007", "Greet", "", "", ""],
        ["007", "", "", "", ""],
    ]
    assert [row["reply"] for row in found] == replies and result.unanswered == 1
    assert "1 row got a field that has no column" in notes


def test_a_field_of_mixed_types_fits_in_parquet(run):
    import pyarrow.parquet

    texts = ['{"intent": 1, "slots": {"size": 2}}', '{"intent": "a", "slots": {"size": 3}}']
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "new.parquet")
    table = pyarrow.parquet.read_table(etude.predict(run, "new.parquet", **QUIET).out).to_pydict()
    assert (table["intent"], table["slots.size"]) == (["1", "a"], [2, 3])


def test_the_columns_are_bounded_and_distinct(endpoint):
    rows = [{"prompt": str(i), "answer": {"reply": 1, "Reply": 2, f"k{i}": 3}} for i in range(120)]
    etude.eval(rows, base_url=endpoint.url, out="run", **QUIET)
    (row,) = etude.predict("run", ['{"reply": 5}'], **QUIET).rows
    assert len(row) == 102 and len({name.casefold() for name in row}) == 102
    assert (row["reply"], row["etude_reply"]) == ('{"reply": 5}', 5)


def test_predict_calls_the_tools_of_the_run(endpoint):
    etude.eval(call_rows(4), base_url=endpoint.url, out="run", **QUIET)
    system = endpoint.requests[0]["messages"][0]
    replies = [json.dumps(call(days=2)), json.dumps([call(city="a"), call(city="b")]), "No."]
    result = etude.predict("run", replies, **QUIET)
    assert all(r["messages"][0] == system and "tools" not in r for r in endpoint.requests)
    assert list(result.rows[0]) == ["prompt", "name", "arguments.city", "arguments.days", "reply"]
    assert [list(row.values())[1:4] for row in result.rows] == [
        ["w", None, 2],
        ['["w", "w"]', '["a", "b"]', None],
        [None, None, None],
    ]
    assert result.unanswered == 0


def test_predict_needs_tools_if_the_rows_of_the_run_differed(endpoint):
    rows = call_rows(2)
    rows[0]["tools"] = [{"name": "other"}]
    etude.eval(rows, base_url=endpoint.url, out="run", **QUIET)
    with pytest.raises(InputError, match="each new row needs its own"):
        etude.predict("run", ["Q"], **QUIET)
    etude.predict("run", [{"prompt": "Q", "tools": [{"name": "third"}]}], **QUIET)
    last = endpoint.requests[-1]
    assert last["messages"][0]["content"].endswith("\nthird()") and prompt_of(last) == "Q"


@pytest.mark.slow
def test_calls_are_distilled_trained_and_resumed(tmp_path):
    model, rows = tiny.save(tmp_path / "base"), call_rows(12)
    first = teach("distill", model, rows, steps=1, holdout=4, validation=2, max_tokens=4, out="a")
    assert first.checker == ["json"] and first.score_gain is None
    result = RunFolder("a").result()
    assert result["before"]["fields"]["wanted"] == result["after"]["fields"]["wanted"] > 0
    assert "F1 before" in first.report.read_text()
    assert all(task.fields["etude_tools"] == TOOLS for task in stored("a", "train"))

    options = {"checker": None, "holdout": None, "audit": True, "samples": 2, "out": "b"}
    assert train("a", rows, steps=1, **options).warnings == first.warnings
    assert len(etude.train(rows, out="b", resume=True, steps=2, **QUIET).steps) == 2
    assert RunFolder("b").record().reading.has_calls
