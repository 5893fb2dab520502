"""Results, tables and a loaded model, as a notebook uses them."""

import gc
import inspect
import re
import threading
from pathlib import Path

import pandas as pd
import pytest
from helpers import COLOURS, Recorder, noisy, stored, train

import etude
from etude import EtudeError, InputError

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def parts(reply, task):
    return {"<b>noise": noisy(reply, task), "length": (len(reply), "watched")}


@pytest.fixture(scope="module")
def result(model, tmp_path_factory):
    prompts = pd.Series([f"<i>{i}" for i in range(12)], name="text")
    out = tmp_path_factory.mktemp("runs") / "parts"
    return train(model, prompts, checker=parts, holdout=4, audit=True, out=out)


def test_a_result_shows_itself_briefly_in_words_and_as_html(result):
    assert len(repr(result)) < 400 and repr(result).startswith("TrainResult(run=")
    assert "<b>noise" in str(result) and result.verdict in str(result)
    html = result._repr_html_()
    assert "&lt;b&gt;noise" in html and "&lt;i&gt;" in html
    assert "<b>" not in html and "<i>" not in html
    assert "<b>noise" not in result.report.read_text()
    compared = etude.compare(result)
    assert set(compared.parts) == {"<b>noise", "length"} and len(repr(compared)) < 400
    assert "Mean score" in compared._repr_html_()


def test_steps_and_attempts_are_tables_that_agree(result):
    steps = pd.DataFrame(etude.steps(result)).set_index("step")
    attempts = pd.DataFrame(etude.attempts(result))
    by_step = attempts[attempts.phase == "train"].groupby("step")
    for column in ("parts/<b>noise", "parts/length"):
        assert by_step[column].mean().tolist() == pytest.approx(steps[column].tolist())
    after = attempts[attempts.phase == "after"]
    assert after["parts/length"].tolist() == after.reply.str.len().tolist()
    assert after["parts/length"].mean() == result.after.parts["length"]
    with pytest.raises(InputError, match="Its phases: before"):
        etude.attempts(result, "test")


def test_parts_reach_a_tracker(model, monkeypatch):
    logged = {}
    monkeypatch.setattr("etude.core.progress.Tracker.log", lambda _, step, new: logged.update(new))
    train(model, checker=parts, holdout=2, validation=1)
    for lead in ("train", "validation", "test/before", "test/after"):
        assert f"{lead}/parts/length" in logged


def test_functions_take_results_and_series_for_paths(result, colours):
    evaluated = etude.eval(model=colours, progress=False)
    assert etude.compare([colours], evaluated).gain.value == 0
    assert etude.report(result, out="r.html").out.is_file()
    rows = etude.predict(colours, pd.Series(["900r", None, "901b"]), progress=False).rows
    assert [row["prediction"] for row in rows] == ["red", None, "blue"]
    with pytest.raises(InputError, match="not a CompareResult"):
        etude.compare(etude.compare(colours))


def test_training_from_python_says_how_it_went(model, capsys):
    result = train(model, holdout=2, progress=True)
    assert result.verdict in capsys.readouterr().err


def test_a_column_need_not_be_the_answer(model):
    rows = pd.DataFrame({"text": list("abcdef"), "category": list("xyxyxy")})
    result = train(model, rows, answer_column="none", steps=1)
    tasks = stored(result, "train")
    assert {(task.answers, len(task.prompt)) for task in tasks} == {((), 1)}
    again = etude.eval(
        rows.assign(text=list("ghijkl")), model=result, checker=noisy, progress=False
    )
    assert {row["answer"] for row in etude.attempts(again)} == {None}


def test_a_loaded_model_answers_as_predict_does_and_loads_once(colours):
    shown, prompts = Recorder(), [prompt for prompt, _ in COLOURS[:6]]
    expected = [row["reply"] for row in etude.predict(colours, prompts, progress=False).rows]
    with etude.load(colours, progress=shown) as model:
        assert [str(model(prompt)) for prompt in prompts] == expected
        for many in (prompts, pd.Series(prompts), pd.DataFrame({"text": prompts}), iter(prompts)):
            assert [each.prediction for each in model(many)] == expected
        assert model([{"role": "user", "content": prompts[0]}]).reply == expected[0]
        fine, blank, long = model(["table.csv", " ", "x" * 600])
        assert fine.prediction in ("red", "blue") and blank.failure and long.failure
        with pytest.raises(EtudeError, match="No prompt got a reply"):
            model("x" * 600)
    assert sum("Computing on" in line for line in shown.lines) == 1
    with pytest.raises(EtudeError, match="closed"):
        model("r")


def test_a_loaded_model_has_the_runs_template_and_confidence(model):
    rows = [{"hue": prompt, "answer": answer} for prompt, answer in COLOURS]
    result = train(model, rows, checker=None, prompt_template="See {hue}", holdout=60, steps=6)
    etude.calibrate(result, signals="logprob", progress=False)
    (row,) = etude.predict(result, [{"hue": "777r"}], progress=False).rows
    answer = etude.load(result, progress=False)("777r")
    assert (answer.reply, round(answer.confidence, 4)) == (row["reply"], row["confidence"])


def test_a_model_that_is_dropped_ends_its_thread(colours):
    earlier = set(threading.enumerate())
    model = etude.load(colours, progress=False)
    (host,) = (t for t in set(threading.enumerate()) - earlier if t.name == "etude-model")
    del model
    gc.collect()
    host.join(30)
    assert not host.is_alive()


def test_the_example_notebook_runs(model):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    messages = [f"My {noun} is {i}" for i in range(15) for noun in ("card", "pin")]
    pd.DataFrame({"text": messages, "category": "x"}).to_csv("m.csv")
    notebook = nbformat.read(ROOT / "examples/titles.ipynb", as_version=4)
    (install,) = (cell for cell in notebook.cells if "install" in cell.metadata.get("tags", ()))
    notebook.cells.remove(install)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(bool(line.strip()) for cell in code for line in cell.source.splitlines()) <= 30
    (parameters,) = (cell for cell in code if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nMESSAGES, MODEL, MINUTES, HELD_OUT = 'm.csv', {str(model)!r}, 0.1, 5"
    nbclient.NotebookClient(notebook, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("text/html" in output.get("data", ()) for output in outputs) >= 2
    assert {"parts/keeps_nouns", "parts/no_repeats"} <= etude.steps("runs/run-1")[0].keys()


def test_every_public_function_is_used_in_the_manual():
    written = [p for p in (ROOT / "docs").glob("*.md") if "Written by scripts" not in p.read_text()]
    manual = "".join(page.read_text() for page in written)
    functions = [name for name in etude.__all__ if inspect.isfunction(getattr(etude, name))]
    assert [name for name in functions if not re.search(rf"etude\.{name}\(", manual)] == []
