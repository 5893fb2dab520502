import asyncio
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tiny
from helpers import COLOURS, DEVICE, Recorder, StopAt, same_weights, stored

import etude
from etude import EtudeError, InputError
from etude.config.words import as_flags
from etude.core.errors import NotFinite
from etude.jobs.search import trial
from etude.store.run import RunFolder
from etude.store.search_folder import SearchFolder
from etude.training.rl_stage import RLStage

pytestmark = pytest.mark.usefixtures("blank_reports")
QUICK = {"steps": 2, "prompts_per_step": 2, "samples": 2, "holdout": 20, "audit": False}
QUICK |= {"embedder": "none", "device": DEVICE, "dtype": "float32", "list_labels": False}
SLOW_TO_LEARN = {"steps": 40, "prompts_per_step": 8, "samples": 4, "lr": 1e-7, "eval_every": 10}
KILLING = """
import json, os, signal
from contextlib import suppress
from pathlib import Path

def check(reply, task):
    if len(list(Path("s/trials").glob("*/run.json"))) >= 3:
        with suppress(FileNotFoundError):
            Path("kill-once").unlink()
            running = next(Path("s/trials").glob("*/progress.json"))
            os.kill(json.loads(running.read_text())["pid"], signal.SIGKILL)
    return reply == task.answer
"""


@pytest.fixture
def tasks(write):
    return write("colours.csv", "text,label\n" + "".join(f"{q},{a}\n" for q, a in COLOURS))


@pytest.fixture
def search(model, tasks):
    def search(**changes):
        settings = QUICK | {"model": model, "out": "s", "progress": False} | changes
        return etude.search(tasks, **settings)

    return search


def phases(run):
    with RunFolder(run).database() as database:
        return database.phases()


@pytest.mark.slow
def test_a_better_rate_is_found_verified_and_used(search, cli):
    result = search(**SLOW_TO_LEARN, vary={"lr": [1e-7, 1e-2]}, validation=40, keep_models=1)
    defaults, winner, reseeded, again = result.trials
    assert (reseeded.settings, reseeded.seed) == ({}, 1)
    assert (defaults.settings, winner.settings, again.settings) == ({}, *[{"lr": 0.01}] * 2)
    assert (winner.parents, again.parents) == ([defaults.id], [winner.id])
    assert (again.seed, again.verdict) == (1, "confirmed") and result.gain.low > 0
    assert (result.effects[0].setting, result.effects[0].finding) == ("lr", "better")
    assert result.final["after"]["accuracy"] > 0.9 and "beats the defaults" in str(result)

    held_out = {task.id for task in stored(result.best.run, "test")}
    for each in result.trials:
        assert set(phases(f"s/{each.run}")) == {"train", "validation"}
        assert {task.id for task in stored(f"s/{each.run}", "reserved")} == held_out
        assert not held_out & {task.id for task in stored(f"s/{each.run}", "train")}
    assert len(list(Path("s/trials").glob("*/model"))) == 1
    assert not list(Path("s/trials").glob("*/checkpoints"))

    repeated = cli(*shlex.split(result.best.command)[1:], "--out", "again", "--json").json
    assert same_weights(Path(repeated["model"]), Path(result.best.model))
    assert etude.predict("s", ["555r"], progress=False).rows[0]["prediction"] == "red"
    assert etude.search(out="s", resume=True, progress=False) == result
    page = result.report.read_text()
    assert "lr=0.01" in page and "<svg" in page


@pytest.mark.slow
def test_a_weak_trial_stops_early_and_the_defaults_are_kept(search):
    result = search(**SLOW_TO_LEARN | {"lr": 1e-2, "steps": 80}, vary="lr=1e-7", validation=40)
    defaults, weak = result.trials
    assert (defaults.status, weak.status) == ("finished", "stopped")
    assert len(RunFolder(f"s/{weak.run}").result()["steps"]) < 80
    assert result.best.settings == {} and "Nothing beat the defaults" in result.verdict


def test_a_trial_that_does_not_fit_is_recorded_and_the_search_goes_on(search):
    seen = Recorder()
    result = search(vary=["model=./nowhere", "lora=2"], progress=seen)
    outcomes = {each.description: each for each in result.trials}
    assert outcomes["model=./nowhere"].status == "failed" and "search goes on" in seen
    assert "nowhere" in outcomes["model=./nowhere"].error and result.final
    assert outcomes["lora=2"].status == "finished"
    errors = {each.error for each in etude.frontier("s").contributions}
    assert errors == {"", "InputError"}


def test_no_run_builds_on_a_model_that_the_search_may_yet_delete(search, tasks):
    kept = f"s/{search(trials=1).trials[0].run}"
    Path("s/result.json").rename("aside")
    with pytest.raises(InputError, match="may yet delete its model"):
        etude.train(tasks, model=kept, **QUICK, progress=False)
    shutil.copytree(kept, "copy")
    assert etude.train(tasks, model="copy", **QUICK, progress=False).steps


def test_a_trial_is_stopped_within_a_step_that_outlasts_it(search, monkeypatch):
    prepare = RLStage.prepare

    async def endless(stage, number):
        if len(list(Path("s/trials").iterdir())) == 2 and not Path("s/final").exists():
            await asyncio.Event().wait()
        return await prepare(stage, number)

    monkeypatch.setattr(RLStage, "prepare", endless)
    result = search(vary="lr=1e-9", trial_minutes=0.01)
    assert "far past its time" in result.trials[1].error and result.final


def test_what_others_claim_or_suggest_is_tried_before_it_counts(search):
    with pytest.raises(KeyboardInterrupt, match="etude search --resume --out s"):
        search(trials=3, vary="lr=1e-9,1e-7", progress=StopAt(1))
    claim = etude.contribute("s", "result", "<b>Trust me</b>", metric=1, settings={"lr": 1e-9})
    idea = etude.contribute("s", "insight", "Between them", settings=["lr=1e-8"])
    result = etude.search(out="s", resume=True, progress=False)
    _, claimed, suggested = result.trials
    assert (suggested.settings, suggested.parents) == ({"lr": 1e-8}, [idea.id])
    assert (claimed.settings, claimed.parents) == ({"lr": 1e-9}, [claim.id])
    assert result.best.settings == {} and "<b>Trust" not in result.report.read_text()


@pytest.mark.slow
def test_a_winner_that_fails_in_the_last_run_gives_way_to_the_defaults(search, monkeypatch):
    train = trial.train

    def diverging(arguments, *more, **named):
        train(arguments, *more, **named)
        if not named["is_trial"] and arguments["lr"] == 1e-2:
            raise NotFinite("The loss is not finite.")

    monkeypatch.setattr(trial, "train", diverging)
    result = search(**SLOW_TO_LEARN | {"steps": 25}, vary="lr=1e-2")
    assert result.trials[-1].error == "The loss is not finite." and result.best.settings == {}
    assert RunFolder(result.best.run).record().settings["lr"] == 1e-7


def worker(model, *words):
    flags = as_flags(QUICK | {"model": model, "checker": "check.py:check", "trials": 4})
    flags += ["--score-truncated"]
    command = [sys.executable, "-m", "etude", "search", "colours.csv", *flags, *words]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.slow
def test_two_workers_and_a_kill_lose_no_trial(model, tasks, write):
    write("check.py", KILLING)
    write("kill-once", "")
    workers = [worker(model, "--out", "s") for _ in range(2)]
    assert sorted(each.wait() for each in workers) == [-9, 0]
    result = etude.search(out="s", resume=True, progress=False)
    assert len({each.run for each in result.trials}) == len(result.trials) >= 4
    assert {each.run for each in result.trials} == {
        f"trials/{path.name}" for path in Path("s/trials").iterdir()
    }
    assert all(each.metric is not None for each in result.trials) and result.final


def test_a_trial_that_keeps_killing_its_worker_fails(search):
    with pytest.raises(KeyboardInterrupt):
        search(trials=2, vary="lr=1e-9", progress=StopAt(3))
    folder = SearchFolder("s")
    (killer,) = (p for p in Path("s/trials").iterdir() if not (p / "result.json").exists())
    with folder.changing_state() as state:
        assert state.starts == {}
        state.starts[f"trials/{killer.name}"] = 3
    assert "killed 3 times" in search(trials=2, vary="lr=1e-9").trials[1].error


def test_a_worker_elsewhere_adds_trials_through_a_remote(search, model):
    subprocess.run(["git", "init", "--quiet", "--bare", "shared.git"], check=True)
    with pytest.raises(KeyboardInterrupt):
        search(remote="shared.git", trials=4, progress=StopAt(3))
    copy = shutil.copytree(model, Path("elsewhere", Path(model).name))
    helper = search(remote="shared.git", trials=4, out="helper", model=copy)
    assert helper.final is None and len(list(Path("helper/trials").iterdir())) == 2
    result = etude.search(out="s", resume=True, progress=False)
    assert len({each.description for each in result.trials if each.seed == 0}) == 4
    shared = subprocess.run(
        ["git", "--git-dir=shared.git", "log", "--all", "-p"], capture_output=True, check=True
    ).stdout.decode()
    assert "result: the defaults" in shared
    assert "001b" not in shared and str(Path.cwd()) not in shared and str(model) not in shared


def test_the_time_bounds_the_trials(search, monkeypatch):
    """Each trial takes ten minutes, by the clock. Of 80, 32 and two trials' are kept."""
    train, real, passed = trial.train, time.monotonic, [0]

    def slow(*arguments, **more):
        train(*arguments, **more)
        passed[0] += 600

    monkeypatch.setattr(trial, "train", slow)
    clock = type("Clock", (), {"monotonic": lambda: real() + passed[0]})
    clock.time = clock.monotonic
    for module in ("etude.store.search_folder", "etude.jobs.search.worker"):
        monkeypatch.setattr(f"{module}.time", clock)
    result = search(vary="lr=1e-9,2e-9,3e-9", minutes=80)
    assert len(result.trials) == 2
    assert 59 < RunFolder(result.best.run).record().settings["minutes"] <= 60


def test_what_differs_from_the_search_is_refused(search, cli, model, monkeypatch, tmp_path):
    search(trials=1)
    for changes, message in [({"samples": 3}, "--samples"), ({"checker": "f1"}, "checker")]:
        with pytest.raises(InputError, match=f"differs in its {message}"):
            search(trials=1, **changes)
    with pytest.raises(InputError, match="differs in its weights"):
        search(trials=1, model=tiny.save(Path("other", Path(model).name), "qwen2"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "someone-else"))
    refused = cli("search", "--resume", "--out", "s")
    assert refused.status == 2 and "If you trust its command" in refused.err
    assert cli(*shlex.split(refused.err.partition("run it: ")[2])[1:], "--json").json["final"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vary": "holdout=1,2"}, "can vary only"),
        ({"vary": "lora"}, "give the values"),
        ({"vary": "samples=4,many"}, "--samples many"),
        ({"validation": 0}, "must not be 0"),
        ({"trial_minutes": 90}, "above a seventh"),
        ({"model": "./nowhere"}, "nowhere"),
        ({"resume": True}, "holds no search"),
    ],
)
def test_bad_input_leaves_no_folder(search, changes, message):
    with pytest.raises(InputError, match=message):
        search(**changes)
    assert not Path("s").exists()


def test_a_search_stops_when_all_its_trials_fail(search):
    with pytest.raises(EtudeError, match="5 trials in a row have failed"):
        search(vary={"model": [f"./nowhere-{i}" for i in range(7)]})
    assert len(etude.frontier("s").contributions) == 6
