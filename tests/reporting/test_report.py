"""What the report finds in a run."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from endpoint import completion, prompt_of
from helpers import noisy, train

import etude
from etude import EtudeError
from etude.core.attempt import Outcome, Verdict
from etude.jobs.train.verdicts import on_rival
from etude.reporting.breakdown import breakdowns, field_table
from etude.reporting.diagnosis import diagnose
from etude.reporting.facts import read_facts
from etude.stats.intervals import Interval
from etude.store.run import RunFolder


@pytest.fixture(scope="module")
def facts(colours):
    return read_facts(RunFolder(colours.run))


def with_steps(facts, **values):
    """Each value is a function of how far the run has come, from 0 to 1."""
    steps = [replace(s, **{k: f(s.step / 60) for k, f in values.items()}) for s in facts.steps]
    return replace(facts, steps=steps)


def answering(facts, answer):
    groups = [
        replace(
            g,
            verdicts=(
                Verdict(0, Outcome.RIGHT if g.task.answer == answer else Outcome.WRONG, answer),
            ),
        )
        for g in facts.final
    ]
    return replace(facts, final=groups, latest=groups)


def test_each_trouble_is_diagnosed_and_only_that(facts):
    flat = facts.result | {"gain": {"value": 0.01, "low": -0.1, "high": 0.1}}
    troubled = {
        "No signal": with_steps(
            facts, signal_share=lambda t: 0, reference_share=lambda t: 0, accuracy=lambda t: 0.85
        ),
        "Truncation": with_steps(facts, truncated_share=lambda t: t),
        "Entropy collapse": with_steps(
            facts, entropy=lambda t: 1 - t, accuracy=lambda t: 0.4, signal_share=lambda t: 1 - t
        ),
        "Collapse to one answer": answering(facts, "red"),
        "Reward up, held-out flat": replace(facts, result=flat),
    }
    assert diagnose(facts) == {}
    assert {title: list(diagnose(run)) for title, run in troubled.items()} == {
        t: [t] for t in troubled
    }


def test_results_by_label_and_their_confusions(facts):
    before = answering(facts, "blue").final
    (by_label,) = breakdowns(replace(answering(facts, "red"), before=before))
    assert [(row.name, row.before, row.after) for row in by_label.rows] == [
        ("blue", 1, 0),
        ("red", 0, 1),
    ]
    assert by_label.confusions == [("blue", "red", by_label.rows[0].attempts)]


def test_results_by_json_field(endpoint):
    endpoint.answer = lambda body: completion(
        f'{{"id": {prompt_of(body)}, "to": {{"city": "Oslo"}}}}'
    )
    rows = [
        {"prompt": str(i), "answer": {"id": i, "to": {"city": "Rome" if i else "Oslo"}}}
        for i in range(4)
    ]
    result = etude.eval(rows, base_url=endpoint.url, progress=False)
    table = field_table(read_facts(RunFolder(result.run)))
    rows = table.after.by_field.items()
    assert [(path, row.f1) for path, row in rows] == [("to.city", 0.25), ("id", 1)]
    assert table.confusions == [('to.city: "Rome"', '"Oslo"', 3)]
    page = etude.report(result.run).out.read_text()
    assert "Precision" in page and "62.5%" in page and "25.0% right" in page


@pytest.mark.slow
def test_the_report_says_when_the_rival_wins(model):
    rows = [(f"{['sunny', 'rainy'][i % 2]} day {i}", ["good", "poor"][i % 2]) for i in range(80)]
    result = train(model, rows, checker="exact", steps=1, holdout=30)
    assert result.rival.accuracy == 1
    assert f"It loses to {result.rival.name}" in result.report.read_text()


@pytest.mark.slow
def test_the_report_says_when_the_model_ties_with_the_rival_or_beats_it(colours):
    assert f"It ties with {colours.rival.name}" in colours.report.read_text()
    beaten = replace(colours.rival, gain=Interval(0.2, 0.1, 0.3))
    assert on_rival(replace(colours, rival=beaten)) == f"It beats {beaten.name}."


def test_a_stored_run_on_labels_says_that_it_has_no_rival():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/release-0.1/taught", "taught")
    page = etude.report("taught").out.read_text()
    assert "was not compared with a classifier" in page and 'id="rival"' not in page


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 2])
def test_a_run_in_progress(model, steps):
    calls = []

    def check(reply, task):
        calls.append(reply)
        if len(calls) == 8 * steps + 1:
            etude.report("run", out="early.html")
        return noisy(reply, task)

    train(model, checker=check, out="run")
    assert f"Not finished: {steps} of 3 steps" in Path("early.html").read_text()


@pytest.mark.slow
def test_bad_input(cli, colours):
    assert "not a run folder" in cli("report", ".").err
    assert cli("report", colours.run, "--out", colours.run / "run.json").status == 2
    with pytest.raises(EtudeError):
        etude.report(colours.run, out="gone/r.html")
