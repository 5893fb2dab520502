"""From the form and from reviewing to the tasks of the next run, without a browser."""

import json
import shutil
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from helpers import COLOURS, Recorder, stored

import etude
from etude.core.messages import Message
from etude.jobs.train.plan import plan
from etude.store.feedback import Feedback, Served
from etude.webapp.app import create_app
from etude.webapp.context import AppContext
from etude.webapp.form import RunForm, plan_run, version_of_file
from etude.webapp.queue import Queue
from etude.webapp.trying import TrialServers
from etude.webapp.workspace import Workspace

CSV = "prompt,answer\n" + "".join(f"{prompt},{answer}\n" for prompt, answer in COLOURS)


@pytest.fixture
def client(in_own_folder):
    workspace = Workspace(".")
    app = create_app(AppContext(workspace, Queue(workspace.root), TrialServers()), "t")
    return TestClient(app, "http://localhost/t/", headers={"Origin": "http://localhost"})


def planned(file, **more):
    form, workspace = RunForm(file=file, **more), Workspace(".")
    return plan_run(workspace, form, form.sheet(workspace))


def next_tasks(file):
    words = planned(file).words
    corrections = words[words.index("--corrections") + 1] if "--corrections" in words else None
    arguments = {"tasks": file, "corrections": corrections, "holdout": 0}
    return sorted((t.prompt, t.answer) for t in plan("train", arguments, Recorder()).splits.train)


def decide(client, file, place, answer=None):
    version = version_of_file(Path(file))
    body = {"sheet": {"file": file}, "place": place, "version": version, "answer": answer}
    return client.post("decide-label", json=body)


def test_a_correction_holds_for_its_own_row_while_that_is_as_it_was(client, write):
    write(
        "a.csv",
        "system,prompt,answer\nTeam?,Hi,sales\nTeam?,Hi,tech\nUrgent?,Hi,sales\nTeam?,Bye,007\nTeam?,Go,x\n",
    )
    for place, answer in ((0, "tech"), (1, None), (3, "tech"), (4, "tech")):
        assert decide(client, "a.csv", place, answer).status_code == 200
    assert next_tasks("a.csv") == [
        ("Bye", "tech"),
        ("Go", "tech"),
        ("Hi", "sales"),
        ("Hi", "tech"),
        ("Hi", "tech"),
    ]
    waiting = planned("a.csv").words
    frozen = Path(waiting[waiting.index("--corrections") + 1]).read_text()
    decide(client, "a.csv", 0)
    assert Path(waiting[waiting.index("--corrections") + 1]).read_text() == frozen
    write("a.csv", "system,prompt,answer\nTeam?,Hi,sales\nTeam?,Bye,legal\nUrgent?,Oh,no\n")
    assert next_tasks("a.csv") == [("Bye", "legal"), ("Hi", "sales"), ("Oh", "no")]


@pytest.mark.parametrize(
    ("content", "answer", "why"),
    [
        (CSV, "bluee", "Did you mean 'blue'"),
        ("prompt,answer\nA,1\nB,2\nC,3\n", "many", "number cannot take"),
        ('prompt,answer\nA,"{""team"": 1}"\nB,"{""team"": 2}"\n', '{"tema": 1}', "field 'tema'"),
    ],
)
def test_a_slip_of_the_keys_is_not_saved(client, write, content, answer, why):
    assert why in decide(client, write("a.csv", content), 0, answer).text
    assert "--corrections" not in planned("a.csv").words


@pytest.mark.slow
def test_only_a_typed_answer_changes_a_row_of_the_file(client, write, model):
    write("a.csv", CSV)
    run = etude.train("a.csv", model=model, steps=1, progress=False).run
    row = stored(run, "test")[0]
    other = "red" if row.answer == "blue" else "blue"
    feedback = Feedback.for_writing(run / "feedback.sqlite", 9)
    for name, prompt, logprob in (("held", row.prompt, -0.1), ("new", "Sky?", -2.0)):
        feedback.add([Served(name, 0, (Message.of("user", prompt),), other, True, [logprob], "")])
    assert [served.id for served in feedback.least_sure(9)] == ["new", "held"]
    feedback.close()

    def grade(name, **grade):
        return client.post(
            "decide-reply", json={"run": str(run), "grade": {"id": name, **grade}}
        ).json()["said"]

    assert f"keeps its answer, {row.answer}" in grade("held", correct=True)
    grade("new", correct=True)
    assert dict(next_tasks("a.csv")) == dict(COLOURS) | {"Sky?": other}
    grade("held", answer=other)
    grade("held", correct=False)
    grade("new", correct=False)
    assert dict(next_tasks("a.csv")) == dict(COLOURS) | {row.prompt: other}


def test_any_columns_can_be_ticked(write):
    write(
        "a.csv",
        "Q: text;Betreff {x};Wert!\n" + "".join(f"Wie viel, {i};Preis;0,{i}5\n" for i in range(9)),
    )
    sheet = planned("a.csv", prompt=["Q: text", "Betreff {x}"], answer=["Wert!"]).sheet
    assert list(sheet.columns) == ["Q: text", "Betreff {x}", "Wert!"]
    assert (sheet.tasks[1].prompt, sheet.tasks[1].answer) == (
        "Q text: Wie viel, 1\nBetreff x: Preis",
        "0.15",
    )
    write("b.csv", "frage;antwort\n" + "".join(f"Wie, ja, {i};0,{i}5\n" for i in range(9)))
    assert list(RunForm(file="b.csv").sheet(Workspace(".")).columns) == ["frage", "antwort"]


@pytest.mark.parametrize("name", ["probe", "command"])
def test_a_record_cannot_put_a_flag_into_the_command_that_resumes_it(client, colours, name):
    run = Path(shutil.copytree(colours.run, "run"))
    (run / "result.json").unlink()
    record = json.loads((run / "run.json").read_text()) | {name: "--no-sandbox"}
    (run / "run.json").write_text(json.dumps(record))
    assert f"its {name!r} is not valid" in client.post("resume", json={"run": "run"}).text
