"""What `train` does with a real file when it is given few settings, and with a time budget."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import subwords
from helpers import Recorder, same_weights, stopped_and_resumed, stored, teach

from etude import InputError
from etude.core.progress import LineProgress
from etude.core.step import SampledStep
from etude.engine.model import LocalModel
from etude.jobs import dataset
from etude.jobs.train import trainer
from etude.stats.intervals import Interval, difference
from etude.store.run import RunFolder
from etude.tasks.given import given_of
from etude.training.optimiser import Optimiser

pytestmark = [pytest.mark.usefixtures("blank_reports"), pytest.mark.slow]


def colours(numbers, letters="rb"):
    return [
        {"text": f"{i:03d} {letters[i % 2] * 3}", "label": ["red", "blue"][i % 2]} for i in numbers
    ]


LABELLED = colours(range(70))
PLACES = [
    {"text": f"{verb} {city} on {day}", "intent": verb, "slots": {"city": city, "day": day}}
    for verb in ("fly", "walk")
    for city in ("Oslo", "Rome", "Lima", "Bern", "Kiev")
    for day in ("Monday", "Friday", "Sunday", "today")
]


def train(model, tasks, **settings):
    usual = {"lr": 1e-3, "embedder": "none", "list_labels": False}
    return teach("train", model, tasks, **usual | settings)


def echoes(reply, task):
    return reply == task.prompt[-1]


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in optimiser steps, a second in each."""
    now = SimpleNamespace(seconds=0.0)
    fake = SimpleNamespace(monotonic=lambda: now.seconds, perf_counter=lambda: now.seconds)
    for module in (
        "training.loop",
        "jobs.train.timing",
        "jobs.train.plan",
        "jobs.train.costs",
        "store.database",
    ):
        monkeypatch.setattr(f"etude.{module}.time", fake)
    step = Optimiser.step

    def timed(optimiser, lr):
        now.seconds += 1
        return step(optimiser, lr)

    monkeypatch.setattr(Optimiser, "step", timed)
    return now


def test_labels_are_taught_held_to_and_compared_with_a_classifier(model, cli):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, LABELLED)))
    flags = [
        "--model",
        model,
        "--lr",
        1e-3,
        "--embedder",
        "none",
        "--no-list-labels",
        "--out",
        "run",
    ]
    ran = cli("train", "rows.jsonl", *flags)
    assert ran.status == 0, ran.err
    result, record = RunFolder("run").result(), RunFolder("run").record()
    assert record.method == "expert-iteration" and len(record.stages) == 2
    assert result["before"]["outcomes"]["truncated"] == 0  # A random model, under the constraint.
    assert result["after"]["accuracy"] == result["unconstrained"]["accuracy"] == 1
    assert result["supervised"]["accuracy"] == result["served"]["accuracy"] == 1
    assert result["best_step"] == record.stages[0]  # The rewards did not help, and are dropped.
    assert result["rival"]["n"] == result["blend"]["n"] == result["after"]["n"]
    assert Path("run/rival.safetensors").exists()
    assert f"predict and serve answer with the {result['answerer']}" in ran.out


def test_without_the_constraint_a_random_model_gives_no_label(model):
    result = train(model, LABELLED, constrain=False, steps=1)
    assert result.before.accuracy == 0
    assert result.constraint is result.unconstrained is None


def test_objects_are_held_to_their_spans_and_compared_with_a_tagger(tmp_path):
    columns = ["intent", "slots"]
    model = subwords.save(tmp_path / "model")
    result = train(model, PLACES, answer_column=columns, supervised_steps=2, steps=1, out="run")
    with RunFolder("run").database() as database:
        before = [
            group for group in database.groups("before", 0) if not group.attempts[0].truncated
        ]
    assert before
    for group in before:
        reply = json.loads(group.attempts[0].reply)
        assert all(value in group.task.prompt for value in reply["slots"].values())
    assert "tagger" in result.rival.name and result.rival.gain.value < 0
    assert result.blend is None and result.answerer == "model"


def test_later_passes_exchange_copied_values(tmp_path):
    rows = [
        row | {"text": f"{row['text']} at {hour}", "slots": row["slots"] | {"hour": str(hour)}}
        for hour, row in enumerate(PLACES[::3], 10)
    ]
    model = subwords.save(tmp_path / "model")

    def losses(**settings):
        result = train(model, rows, answer_column=["intent", "slots"], holdout=0, **settings)
        return [step.loss for step in result.steps[:4]]

    varied, plain = losses(), losses(augment=False)
    assert varied[0] == plain[0] and varied[3] != plain[3]


def test_a_schema_that_cannot_be_enforced_is_refused_before_a_run_is_made(model):
    with pytest.raises(InputError, match="not"):
        train(model, PLACES, schema={"type": "object", "not": {"required": ["a"]}}, out="run")
    assert not Path("run").exists()


def solved_by_few(rows=30, written=6):
    return [
        {"prompt": f"{i} {'xy'[i % 2]}"} | ({"solution": "xy"[i % 2]} if i < written else {})
        for i in range(rows)
    ]


def test_a_few_written_solutions_start_a_search_for_the_rest(model):
    def call(**settings):
        return train(
            model, solved_by_few(), checker=echoes, reply_column="solution", steps=3, **settings
        )

    whole = call(out="whole")
    assert sum(map(bool, map(given_of, stored("whole", "train")))) == 6
    searched = [step for step in whole.steps if isinstance(step, SampledStep)]
    assert len(searched) == 3 < len(whole.steps)
    assert searched[-1].measures["solved_share"] > 0.9
    assert whole.supervised is not None

    resumed = stopped_and_resumed(call, len(whole.steps) - 1)
    assert [step.loss for step in resumed.steps] == [step.loss for step in whole.steps]
    assert same_weights(resumed.model, whole.model)


def test_a_reply_column_that_no_row_has_is_named(model):
    with pytest.raises(InputError, match=r"'solutions'.*--reply-column"):
        train(model, solved_by_few(), checker=echoes, reply_column="solutions")


def test_a_supervised_start_that_does_harm_is_dropped(model):
    good = train(model, LABELLED, out="good")
    swapped = [row | {"solution": {"red": "blue", "blue": "red"}[row["label"]]} for row in LABELLED]
    progress = Recorder()
    result = train(good.model, swapped, reply_column="solution", steps=1, progress=progress)
    assert "begins from step 0" in progress
    assert result.steps[-1].accuracy == 1
    assert result.supervised.accuracy < 0.5 < result.after.accuracy


@pytest.mark.parametrize("command", ["train", "distill"])
def test_a_run_fills_its_minutes_and_lowers_its_rate_to_the_end(model, clock, command):
    result = teach(command, model, LABELLED, minutes=0.5, embedder="none", list_labels=False)
    assert clock.seconds == 26  # The rest is kept for saving and for the report.
    rates = [step.lr for step in result.steps[:26]]
    assert rates[3:] == sorted(rates[3:], reverse=True) and rates[-1] < max(rates) / 20


def test_a_time_budget_counts_the_time_before_a_resume_and_can_be_raised(model, clock):
    def call(**settings):
        return train(model, LABELLED, **{"minutes": 0.5} | settings)

    assert len(stopped_and_resumed(call, 10).steps) == 26
    assert len(call(out="broken", resume=True).steps) == 26
    assert len(call(out="broken", resume=True, minutes=0.75).steps) == 41


def test_time_that_the_supervised_passes_leave_goes_to_rewards(model, clock):
    def call(**settings):
        settings = {"checker": echoes, "reply_column": "solution", "minutes": 0.4} | settings
        return train(model, solved_by_few(), lr=1e-5, samples=4, prompts_per_step=8, **settings)

    result = stopped_and_resumed(call, 7)
    stages = [step.measures["stage"] for step in result.steps]
    assert stages[:7] == [0] * 6 + [1] and set(stages[7:]) == {1}
    assert 18 <= clock.seconds <= 22


def test_an_estimate_has_the_plan_and_writes_nothing(model, cli):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, LABELLED)))
    flags = ["--model", model, "--embedder", "none", "--no-list-labels", "--estimate"]
    estimate = cli("train", "rows.jsonl", *flags, "--json").json
    assert [path.name for path in Path().iterdir()] == ["rows.jsonl"]
    assert estimate["seconds"] == pytest.approx(sum(p["seconds"] for p in estimate["phases"]), 0.1)
    assert estimate["memory_gb"] > 0
    steps = [phase["steps"] for phase in estimate["phases"] if phase["steps"]]
    assert steps == RunFolder(train(model, "rows.jsonl").run).record().stages
    assert "10:00  in all" in cli("train", "rows.jsonl", *flags, "--minutes", 10).out


def test_a_start_that_scores_nothing_is_measured_on_a_sample(model):
    test = colours(range(100, 310))
    result = train(model, LABELLED, test=test, constrain=False)
    assert (result.before.n, result.before.accuracy, result.after.n) == (64, 0, 210)
    assert result.gain.low < result.gain.value == result.after.accuracy
    assert train(model, LABELLED, test=test, steps=1).before.n == 210


def test_the_interval_of_a_difference_is_newcombes():
    # His first example: 48 of 80 and 56 of 70, with their Wilson intervals.
    gain = difference(Interval(0.6, 0.4905, 0.7004), Interval(0.8, 0.6918, 0.8770))
    assert (gain.value, gain.low, gain.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=2e-4)


def test_new_tasks_on_an_old_run_say_what_is_left_out_and_measure_forgetting(model):
    first, progress = train(model, LABELLED, out="first"), Recorder()
    opposite = colours(range(500, 570), "br")
    second = train("first", opposite, progress=progress)
    assert "are not trained on again" in progress
    assert second.forgetting.before.accuracy == first.after.accuracy == 1
    assert second.forgetting.gain.high < 0
    assert any("forgotten" in warning for warning in second.warnings)
    assert train("first", LABELLED, steps=1).forgetting is None


def test_old_and_new_files_together_are_both_learned_and_validated(model):
    for name, rows in (("old", LABELLED), ("new", colours(range(500, 570), "xy"))):
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    train(model, "old.jsonl", out="first")
    both = train("first", ["old.jsonl", "new.jsonl"], out="both")
    assert {task.kind for task in stored("both", "validation")} == {"old", "new"}
    assert both.checker == ["exact"] and both.supervised is not None and both.forgetting is None


def test_a_checker_of_your_own_that_takes_the_references_gets_them_taught(model):
    def is_right(reply, task):
        return reply == task.answer

    result = train(model, LABELLED, checker=is_right, supervised_steps=2)
    assert [step.reward is None for step in result.steps] == [True, True, False]
    assert "solved_share" in result.steps[-1].measures


def test_rows_without_a_solution_keep_their_category_as_the_answer(model):
    rows = [{"text": row["text"], "category": row["label"]} for row in LABELLED]
    rows[0] |= {"why": "red"}
    train(model, rows, reply_column="why", supervised_steps=1, steps=1, holdout=0, out="run")
    assert [task.answer for task in stored("run", "train")] == [row["category"] for row in rows]


def test_answers_that_are_seen_once_stay_free_when_a_run_is_built_on(model):
    rows = [(f"Q{i}", "abcdefgh"[i % 8] + "ijklm"[i % 5] * (i < 16)) for i in range(40)]
    first = train(model, rows, steps=1, holdout=0)
    second = train(first.run, rows, steps=1, holdout=0)
    assert [RunFolder(each.run).record().answer_format for each in (first, second)] == [None, None]


def test_a_log_gets_a_time_left_from_a_stage_with_no_status(monkeypatch, capsys):
    times = iter([0, 5, 20, 25])
    monkeypatch.setattr("etude.core.progress.time", SimpleNamespace(monotonic=lambda: next(times)))
    progress = LineProgress()
    progress.begin("Evaluating", 10)
    for _ in range(3):
        progress.advance()
    assert capsys.readouterr().err.splitlines() == ["Evaluating …", "  2/10: 1:20 left"]


@pytest.mark.parametrize("thinks", [False, True])
def test_many_labels_are_listed_for_a_model_that_is_not_taught_them(model, monkeypatch, thinks):
    class Planned(Exception):
        pass

    def stop(context):
        raise Planned(context.job)

    monkeypatch.setattr(dataset, "MOST_LISTED", 1)
    monkeypatch.setattr(
        LocalModel, "find_thinking", lambda m, *_: setattr(m.chat, "thinks", thinks)
    )
    monkeypatch.setattr(trainer, "_check_lengths", stop)
    with pytest.raises(Planned) as caught:
        teach("train", model, LABELLED, system="Be kind.", embedder="none")
    (job,) = caught.value.args
    listed = "\n\nReply with exactly one of these labels: blue, red" if thinks else ""
    tasks = job.splits.train + job.splits.validation + job.splits.test
    assert {task.messages[0].text for task in tasks} == {"Be kind." + listed}
    assert job.record.system == job.splits.system == "Be kind." + listed
