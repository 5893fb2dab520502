"""The report, `compare`, recipes and exports, on runs with a constraint, a rival and a search."""

import ast
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import subwords
from helpers import COLOURS, Recorder, group, teach, train
from pytest import approx

import etude
from etude import InputError
from etude.core.calls import INSTRUCTION
from etude.jobs.report import commands_of
from etude.jobs.train import held_out
from etude.reporting import browser, facts
from etude.reporting.diagnosis import diagnose
from etude.reporting.facts import read_facts
from etude.reporting.page import render
from etude.reporting.plots import curves
from etude.runs.run import Run
from etude.store.run import RunFolder

pytestmark = pytest.mark.slow

RECIPE = """
model = "base"
tasks = "trips.jsonl"
answer-column = ["intent", "slots"]
minutes = 60
holdout = 12
validation = 4
audit = false
device = "cpu"
dtype = "float32"
lr = 0.01

[[stage]]
do = "distill"
steps = 40

[[stage]]
do = "train"
steps = 1
samples = 2
prompts-per-step = 2
lr = 1e-5
"""


def trip(number):
    city, slot = ["Oslo", "Rome", "Bern"][number % 3], ["to", "from"][number % 2]
    return {"text": f"{number} {slot} {city}", "intent": "go", "slots": {slot: city}}


@pytest.fixture(scope="module")
def searched(model, tmp_path_factory):
    """Labels, by 20 supervised steps and 10 of expert iteration, under a time budget."""
    plan = {"supervised_steps": 20, "method": "expert-iteration", "steps": 10, "minutes": 60}
    options = {"checker": None, "max_tokens": None, "holdout": 30, "lr": 1e-3, "list_labels": False}
    return train(model, COLOURS, out=tmp_path_factory.mktemp("runs") / "run", **plan, **options)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """A recipe on JSON answers, whose first start answered 5 of the 12 held-out tasks."""
    folder, notes = tmp_path_factory.mktemp("chain"), Recorder()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(held_out, "ALWAYS_WHOLE", 8)
        patch.setattr(held_out, "SAMPLE", 5)
        subwords.save(folder / "base")
        Path("trips.jsonl").write_text("\n".join(json.dumps(trip(i)) for i in range(60)))
        Path("recipe.toml").write_text(RECIPE)
        result = etude.recipe("recipe.toml", out=folder / "runs", progress=notes)
    assert "2 stages take up to 120 in all" in notes
    return result


@pytest.fixture
def sampled(chain):
    return chain.run / "1-distill"


def words(page):
    return " ".join(re.sub(r"<[^>]+>", " ", page.partition("<body>")[2]).split())


def page_with(run, monkeypatch, **changes):
    result = RunFolder(run).result() | changes
    monkeypatch.setattr(RunFolder, "result", lambda _: result)
    monkeypatch.setattr("etude.reporting.page.curves", lambda _: {})
    return words(render(RunFolder(run), commands_of(Run.at(RunFolder(run)))))


def test_the_report_has_the_rival_the_blend_and_the_constraint(searched):
    page, rival = words(searched.report.read_text()), searched.rival
    for text in (
        f"The model {searched.after.accuracy:.1%} {1000 * searched.answer_seconds:,.1f} ms",
        f"The rival, {rival.name} {rival.accuracy:.1%} {1000 * rival.answer_seconds:,.1f} ms",
        f"A blend of their probabilities {searched.blend.accuracy:.1%}",
        f"answer with the {searched.answerer}",
        f"as it is once exported {searched.unconstrained.accuracy:.1%}",
        "held to one of 2 labels",
        "A supervised start of 20 steps is followed by 10 steps of rewards.",
    ):
        assert text in page
    assert ("were dropped" in page) == (searched.best_step <= 20)


def test_a_blend_that_answers_does_not_replace_the_models_figure(searched, monkeypatch):
    blend = RunFolder(searched.run).result()["blend"] | {"accuracy": 0.123}
    gain = {"value": 0.02, "low": 0.01, "high": 0.03}
    page = page_with(searched.run, monkeypatch, answerer="blend", blend=blend, served_gain=gain)
    assert "over the rival is +2.0 (+1.0 to +3.0)" in page and page.count("12.3%") == 1
    assert f"After {searched.after.accuracy:.1%}" in page


def test_a_search_has_its_own_curves_and_says_which_attempt_is_greedy(searched):
    found = read_facts(RunFolder(searched.run))
    assert list(curves(found)) == [
        "Loss",
        "Reward of the greedy replies",
        "Accuracy on tasks not trained on",
        "Share of a step's tasks",
        "Attempts in a step",
    ]
    rows = browser.browser(replace(found, training={21: [group([0, 0, 1])]})).rows
    assert [row["how"] for row in rows[-3:]] == ["greedy", "search 1", "search 2"]


def test_a_search_is_diagnosed_by_its_own_signs(searched):
    found = read_facts(RunFolder(searched.run))

    def diagnosed(groups, solved):
        steps = [
            replace(
                step,
                reward=0.4,
                accuracy=0.4,
                signal_share=0,
                entropy=30 - step.step,
                truncated_share=0.9,
                measures={"solved_share": solved},
            )
            for step in found.sampled
        ]
        return diagnose(replace(found, steps=steps, training={30: groups}, latest=[]))

    in_vain, fruitful = [group([0, 0, 0])] * 30, [group([0, 0, 1])] * 30
    assert diagnosed(fruitful, solved=0.1) == diagnosed(in_vain, solved=0.9) == {}
    assert "0% of the searches" in diagnosed(in_vain, solved=0.1)["No signal"]


def test_rewards_get_no_credit_for_the_supervised_start(searched):
    found = read_facts(RunFolder(searched.run))
    steps = found.steps[:20] + [replace(step, reward=step.step / 30) for step in found.sampled]

    def diagnosed(low):
        gain = {"value": 0.5, "low": 0.4, "high": 0.6}
        supervised = found.result["supervised"] | {"gain": gain | {"low": low}}
        result = found.result | {"gain": gain, "supervised": supervised}
        return diagnose(replace(found, steps=steps, result=result, latest=[]))

    assert "over the supervised start" in diagnosed(low=-0.1)["Reward up, held-out flat"]
    assert diagnosed(low=0.1) == {}


def test_groups_of_different_sizes_stay_within_the_pages_limit():
    groups = [group([1]), group([0] * 8), group([1]), group([0] * 8)]
    assert facts._first_groups(groups, 12) == groups[:3]


def test_the_report_shows_forgetting(searched):
    rows = [(f"x{i}", ["green", "grey"][i % 2]) for i in range(20)]
    result = teach("distill", searched.run, rows, steps=5, holdout=4, validation=0)
    before, after = result.forgetting.before.accuracy, result.forgetting.after.accuracy
    expected = f"that the earlier run held out, accuracy went from {before:.1%} to {after:.1%}"
    assert expected in words(result.report.read_text())


def test_a_sampled_start_stands_beside_no_breakdown(sampled, monkeypatch):
    page = words((sampled / "report.html").read_text())
    assert "Before, on 5 tasks" in page and "a sample of 5 of the 12 held-out" in page
    assert "Fixed, of 5 tasks" in page
    assert "Precision" in page and "F1 before" not in page
    monkeypatch.setattr(browser, "MAX_HELD_OUT_ROWS", 2)
    assert sum("before" in row for row in browser.browser(read_facts(RunFolder(sampled))).rows) == 5


def test_a_run_is_compared_with_the_sample_of_its_start(sampled):
    result = etude.compare(sampled)
    assert (result.n, result.unpaired) == (5, 7)
    assert "only those 5 of its 12 held-out tasks" in " ".join(result.warnings)
    assert not any("Left out" in warning for warning in result.warnings)


def test_a_part_of_an_unfinished_evaluation_is_not_compared(sampled, monkeypatch):
    monkeypatch.setattr(RunFolder, "summary", lambda _: None)
    with pytest.raises(InputError, match="has not finished"):
        etude.compare(sampled)


@pytest.mark.usefixtures("blank_reports")
def test_compare_warns_of_different_constraints(model, searched):
    options = {"checker": None, "steps": 1, "holdout": 30, "list_labels": False}
    free = train(model, COLOURS, constrain=False, **options)
    assert "differ in their constraint" in " ".join(etude.compare(free.run, searched.run).warnings)
    assert "constraint" not in " ".join(etude.compare(searched.run).warnings)
    folder = etude.export(free.run).out
    assert "constraint" not in (folder / "README.md").read_text()


def test_a_recipes_gain_counts_from_a_sampled_start(chain):
    first, last = chain.stages.values()
    assert (first["before"]["n"], first["before"]["accuracy"], last["after"]["n"]) == (5, 0, 12)
    assert chain.gain.value == approx(last["after"]["accuracy"]) and chain.gain.value > 0


def test_an_export_has_the_schema_and_the_accuracy_without_it(sampled):
    folder, run = etude.export(sampled, out="out").out, RunFolder(sampled)
    schema = json.loads((folder / "schema.json").read_text())
    assert schema == json.loads(run.record().answer_format["schema"])
    card, free = (folder / "README.md").read_text(), run.result()["unconstrained"]
    assert f"Without one, it got {free['accuracy']:.1%} of 12 held-out tasks right" in card
    assert "schema.json" in card and "Before is on a sample of 5" in card


def test_the_message_of_an_export_says_what_the_model_lacks(sampled, cli):
    printed = " ".join(cli("export", sampled, "--out", "out").out.split())
    free = RunFolder(sampled).result()["unconstrained"]
    assert f"no constraint on its replies. Without one, it got {free['accuracy']:.1%}" in printed
    assert "schema.json" in printed


def test_labels_have_no_schema(searched):
    folder = etude.export(searched.run, out="out").out
    assert not (folder / "schema.json").exists()
    assert "has no constraint" in (folder / "README.md").read_text()


@pytest.mark.usefixtures("blank_reports")
@pytest.mark.parametrize("are_shared", [True, False])
def test_the_card_shows_how_tools_are_given(tmp_path, are_shared):
    def row(number):
        name = "go" if are_shared else f"go{number}"
        call = {"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}
        chat = [
            {"role": "user", "content": f"q{number}"},
            {"role": "assistant", "tool_calls": [call]},
        ]
        return {"messages": chat, "tools": [{"name": name}]}

    base = subwords.save(tmp_path / "base")
    run = teach("distill", base, list(map(row, range(4))), steps=1, holdout=0, validation=0).run
    written = etude.export(run)
    assert "as signatures" in " ".join(written.notes)
    assert ("See its README.md" in " ".join(written.notes)) == are_shared
    folder = written.out
    card = (folder / "README.md").read_text()
    system = ast.literal_eval(re.search(r"chat = (.*)", card)[1])[0]["content"]
    assert system.startswith(f"{INSTRUCTION}\n{'go()' if are_shared else 'weather(city: string'}")
    assert "as signatures" in card and "without one was not measured" in card
    assert (folder / "schema.json").exists() == are_shared
