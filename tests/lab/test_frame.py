"""What the tools share: the command line, the scores, the report and stored models."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pages import assert_usable
from PIL import Image

from etude import InputError, lab
from etude.cli.main import run
from etude.lab import training
from etude.lab.result import Report
from etude.lab.scores import compare

WITHOUT_THE_EXTRA = """
import sys
sys.modules["nibabel"] = None
from etude.cli.main import run
print([run(words.split()) for words in ("--help", "lab --help", "lab", "lab fill a.csv")], "torch" in sys.modules)
"""


def test_without_the_extra_it_says_how_to_install_it():
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA], capture_output=True, text=True)
    assert (
        done.stdout.endswith("[0, 0, 2, 2] False\n")
        and done.stderr.count("pip install '.[lab]'") == 2
    )


@pytest.mark.parametrize("name", lab.TOOLS)
def test_help_has_every_keyword(name, capsys):
    tool = getattr(lab, name)
    assert run(["lab", name, "--help"]) == 0 and tool.__doc__.startswith(lab.TOOLS[name][1])
    shown = capsys.readouterr().out
    keywords = [
        each
        for each in inspect.signature(tool).parameters.values()
        if each.kind == each.KEYWORD_ONLY
    ]
    assert [each.name for each in keywords if f"--{each.name.replace('_', '-')}" not in shown] == [
        "progress"
    ]


def test_json_bad_flags_and_a_folder_that_is_taken(example, capsys):
    example("lab/dialogues.py").write(Path(), effect=0, count=5, moments=20)
    words = ["lab", "gaze", "intervals.csv", "labels.csv", "--features", "mutual*", "--out", "run"]
    assert (
        run([*words, "--folds", "1"]) == 2
        and "--folds 1: input should be greater" in capsys.readouterr().err
    )
    assert (
        run([*words, "--json"]) == 0
        and json.loads(capsys.readouterr().out)["comparisons"][0]["n"] == 5
    )
    assert run(words) == 2 and "already exists" in capsys.readouterr().err


def test_a_baseline_that_wins_comes_first():
    ours = np.array([3, 4, 5, 6, 7.0])
    found = compare(
        "Error",
        "cases",
        {"ours": ours},
        {"poor": ours + 9, "good": ours - [1, 2, 1, 2, 1.5]},
        is_error=True,
    )
    assert [score.method for score in found.scores] == ["good", "ours", "poor"]
    assert found.verdict == "Ours loses to the strongest baseline, good."
    assert list(vars(found["ours"].difference).values()) == pytest.approx(
        [1.5, 0.8792, 2.1208], abs=1e-4
    )
    assert (
        "does not clearly"
        in compare("Dice", "cases", {"ours": [0.9, 0.9]}, {"other": [0.1, 0.1]}).verdict
    )


def test_rounding_is_no_difference():
    found = compare("Error", "rows", {"ours": [0.1 + 0.2] * 9}, {"other": [0.3] * 9}, is_error=True)
    assert "does not clearly" in found.verdict


def test_the_report_keeps_text_as_text(chromium):
    report, hostile = Report("label", "run", False), "<img src=x onerror=alert(1)>"
    report.add(compare("Accuracy", "pictures", {"ours": [1, 0]}, {"theirs": [0, 0]}))
    report.note(hostile)
    report.table("Rows", [{hostile: hostile, "q": np.nan, "n": 1}])
    report.picture(f'"{hostile}', Image.new("RGB", (8, 8)))
    report.plot("Loss", training.loss_curve([2, 1]))
    assert report.finish().to_dict()["tables"]["Rows"][0]["q"] is None
    page = chromium.new_page()
    page.goto(Path("run/report.html").resolve().as_uri())
    assert page.locator("img").count() == 1 and page.inner_text("main").count(hostile) == 4
    assert_usable(page)


def test_a_model_of_another_tool_a_later_one_and_a_damaged_one(monkeypatch):
    path, settings = Path(training.WEIGHTS), {"in_features": 1, "out_features": 1}
    with monkeypatch.context() as later:
        later.setattr(training, "FORMAT", 2)
        training.save(path, "flow", torch.nn.Linear(1, 1), settings)
    for tool, words in (("world", "not from etude lab world"), ("flow", "a later etude")):
        with pytest.raises(InputError, match=words):
            training.load(".", tool, torch.nn.Linear)
    path.write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        training.load(".", "flow", torch.nn.Linear)
