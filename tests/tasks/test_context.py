import json

import pytest
from helpers import Recorder

import etude
from etude import InputError
from etude.store.record import RunRecord, StoredReading
from etude.tasks import recorded
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_prompts, load_tasks

TEXT = "The ferry carries forty cars."


def load(rows, reading=None, **wanted):
    return load_tasks(rows, reading or Reading(Wanted(**wanted)), Recorder()).tasks


def prompt(row, **wanted):
    return load([row | {"answer": "x"}], **wanted)[0].prompt


@pytest.mark.parametrize(
    "name",
    ["context", "Passage", "paragraph", "document", "article", "story", "table", "schema",
     "retrieved_context", "passage text", "db_schema", "Kontext", "email"],
)  # fmt: skip
def test_context_stands_before_the_question(name):
    heading = name.replace("_", " ").capitalize()
    assert prompt({"question": "Q?", name: TEXT}) == f"{heading}: {TEXT}\n\nQ?"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"hypothesis": "H", "premise": "P"}, "Premise: P\n\nHypothesis: H"),
        ({"sentence2": "T", "sentence1": "S"}, "Sentence1: S\n\nSentence2: T"),
        ({"text_a": "S", "text_b": "T"}, "Text a: S\n\nText b: T"),
        ({"title": "T", "body": "B"}, "Title: T\n\nBody: B"),
        ({"subject": "T", "text": "B"}, "Subject: T\n\nB"),
        ({"title": "T", "body": ""}, "Title: T"),
        ({"claim": "C", "evidence": ["E", "F"]}, "Evidence:\nE\nF\n\nClaim: C"),
        ({"question": "Q?", "sentence": "S"}, "Q?\n\nSentence: S"),
        ({"question": "Q?", "input": "1 2"}, "Q?\n\n1 2"),
        ({"instruction": "Add 1 to it.", "input": "1"}, "Add 1 to it.\n\n1"),
        ({"instruction": "I", "context": "C"}, "I\n\nC"),
        ({"instruction": "I", "input": "N", "context": "C"}, "Context: C\n\nI\n\nN"),
        ({"question": "Q?", "context_10": "B", "context_2": "A"}, "Context 2: A\n\nContext 10: B\n\nQ?"),
        ({"question": "Is it red?", "context": "red"}, "Context: red\n\nIs it red?"),
        ({"question": "Q?", "context": ""}, "Q?"),
        ({"q": "Q?", "paragraphs": [{"title": "T", "text": "P", "is_supporting": True}]}, "Paragraphs: T: P\n\nQ?"),
        ({"text": "Hi", "target_language": "French"}, "Target language: French\n\nHi"),
        ({"article": TEXT}, TEXT),
        ({"messages": [{"role": "user", "content": "Q?"}], "context": "C"}, "Context: C\n\nQ?"),
    ],
)  # fmt: skip
def test_columns_that_belong_together(row, expected):
    assert prompt(row) == expected


@pytest.mark.parametrize(
    "beside",
    [
        {"id": 7, "date": "2024-01-02", "email": "ann@example.org", "source": "the web"},
        {"context_id": "c7", "has_context": True, "article_url": "https://example.org/a"},
        {"document": "Annual report.pdf", "article": 48113, "ticket": "T-1", "table": "users"},
        {"explanation": TEXT, "notes": TEXT, "supporting_facts": [TEXT], "expected_table": TEXT},
        {"text": "Question: Q? Answer: x"},
    ],
)
def test_bookkeeping_and_what_tells_the_answer_stay_out(beside):
    assert prompt({"question": "Q?", **beside}) == "Q?"


def test_context_is_not_joined_twice_or_to_questions_that_were_made_from_it():
    assert prompt({"prompt": f"{TEXT} Q?", "context": TEXT}) == f"{TEXT} Q?"
    made = {"prompt": "Q?", "passage": TEXT, "labelled_by": "m", "etude_checker": "f1"}
    assert prompt(made) == "Q?"


def test_only_a_template_leaves_context_out():
    row = {"frage": "Q?", "context": "C"}
    assert prompt(row, prompt_column="frage") == "Context: C\n\nQ?"
    assert prompt(row, prompt_template="{frage}") == "Q?"
    chat = {"messages": [{"role": "user", "content": "Q?"}], "context": "C"}
    assert prompt(chat, prompt_template="{messages}") == "Q?"
    with pytest.raises(InputError, match="the prompt is empty"):
        prompt({"question": " ", "context": "C"})


def test_a_checker_is_shown_the_joined_prompt():
    rows = [{"context": TEXT, "question": "Q?", "reply": "40"}]
    result = etude.grade(rows, checker=lambda reply, task: TEXT in task.prompt, progress=False)
    assert result.accuracy == 1


def test_context_under_an_unknown_name_is_refused():
    rows = [{"question": "Total?", "till": f"You have paid {n} euros", "answer": n} for n in (1, 2)]
    with pytest.raises(InputError, match="depend on 'till'"):
        load(rows)
    assert len(load([row | {"question": f"Total {row['answer']}?"} for row in rows])) == 2
    with pytest.raises(InputError, match="depend on 'code'"):
        prompt({"question": "What does this code print?", "code": "x = 1; print(x)"})
    assert prompt({"question": "Write the code.", "code": "x = 1; print(x)"}) == "Write the code."


def test_a_system_prompt_under_a_longer_name():
    (task,) = load([{"system_prompt": "Be brief.", "question": "Q?", "answer": "x"}])
    assert [(m.role, m.text) for m in task.messages] == [("system", "Be brief."), ("user", "Q?")]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"question": "Q?", "image": "a.png"}, "'a.png': there is no such image"),
        ({"question": "Q?", "image_url": "https://example.org/a.png"}, "etude fetches none"),
        ({"messages": [{"role": "user", "content": [{"type": "image", "text": None}]}]}, "more image parts"),
        ({"messages": [{"role": "user", "content": "Q?", "images": ["a.png"]}]}, "has 'images'"),
    ],
)  # fmt: skip
def test_an_image_that_cannot_be_shown_is_refused(row, words):
    with pytest.raises(InputError, match=words):
        prompt(row)


def record_of(rows):
    described = recorded.describe(Reading(), load(rows))
    stored = StoredReading(**json.loads(json.dumps(described.to_dict())))
    return RunRecord.model_construct(reading=stored, settings={})


def asked(record, row):
    reading = recorded.as_trained(Reading(Wanted(needs_answer=False)), record)
    return load_prompts([row], reading, Recorder())[1][0].prompt


def test_new_rows_are_asked_as_the_run_was_trained():
    record = record_of([{"title": "T", "text": "B", "label": "x"}])
    assert asked(record, {"Text": "b", "Title": "t"}) == "Title: t\n\nb"
    assert asked(record, {"prompt": "Whole"}) == "Whole"
    with pytest.raises(InputError, match="no column 'title'"):
        asked(record, {"text": "b"})
    assert asked(record_of([{"text": "B", "label": "x"}]), {"text": "b", "title": "t"}) == "b"

    record = record_of([{"q": "Q?", "answer_1": "x", "answer_2": "y", "label": 2}])
    assert asked(record, {"q": "R?", "answer_1": "v", "answer_2": "w"}) == "R?\nA. v\nB. w"
    with pytest.raises(InputError, match="no column 'answer_1'"):
        asked(record, {"q": "R?"})


def test_a_run_that_joined_nothing_reads_as_it_did():
    row = {"context": "C", "question": "    Q?", "A": "x", "B": "y", "label": ["v", "w"]}
    record = RunRecord.model_construct(settings={})  # It has no `reading`.
    assert asked(record, row) == "Q?"
    (task,) = load([row], recorded.as_before(Reading(), record))
    assert (task.prompt, task.answers) == ("Q?", ("v", "w"))
    assert asked(record, {"instruction": "I", "input": "N"}) == "I\n\nN"
