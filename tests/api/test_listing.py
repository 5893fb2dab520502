"""`list_runs`, a table of comparisons, corrections, and the command that repeats a run."""

import shlex
import shutil
from pathlib import Path

import pytest
from endpoint import completion, prompt_of
from helpers import COLOURS, Recorder, StopAt, same_weights, stored, train

import etude
from etude.runs.repeating import repeating_command
from etude.stats.paired import holm
from etude.store.run import RunFolder
from etude.store.search import AttemptSearch

FIXTURES = Path(__file__).parents[1] / "fixtures"
CSV = "text,hue\n" + "".join(f"{prompt},{answer}\n" for prompt, answer in COLOURS)


@pytest.mark.slow
def test_every_run_is_listed_with_how_it_ended(model, colours, cli, write):
    assert "no run here yet" in cli("runs").out and cli("runs", "nowhere").status == 2
    shutil.copytree(colours.run, "runs/deep/done")
    shutil.copytree(colours.run, "runs/cut")
    write("runs/cut/result.json", '{"format": 1, "gain": 3}')
    seen = []

    def fail(step, attempts):
        seen.extend(run.status for run in etude.list_runs("runs/failed").runs)
        raise RuntimeError("No more")

    with pytest.raises(RuntimeError):
        train(model, out="runs/failed", callbacks=[fail])
    with pytest.raises(KeyboardInterrupt):
        train(model, out="runs/stopped", progress=StopAt(1))
    shutil.copytree("runs/stopped", "runs/killed")
    shutil.copy(FIXTURES / "progress-1/progress.json", "runs/killed")

    found = {Path(run["path"]).name: run for run in cli("runs", "--json").json["runs"]}
    assert seen == ["running"]
    assert {name: run["status"] for name, run in found.items()} == {
        "done": "finished", "cut": "damaged", "failed": "failed", "stopped": "stopped", "killed": "failed",
    }  # fmt: skip
    assert (found["done"]["score"], found["done"]["gain"]) == (
        colours.after.accuracy,
        vars(colours.gain),
    )
    assert found["done"]["seconds"] > sum(step.seconds for step in colours.steps)
    assert (
        found["failed"]["problem"] == "RuntimeError: No more"
        and "killed" in found["killed"]["problem"]
    )
    assert f"{colours.after.accuracy:.1%}" in cli("runs").out
    train(model, out="runs/failed", resume=True)
    assert etude.list_runs("runs/failed").runs[0].status == "finished"


def test_runs_of_every_release_are_listed_and_searched():
    shutil.copytree(FIXTURES, "stored")
    runs = etude.list_runs("stored").runs
    assert len(runs) > 10 and {run.status for run in runs} <= {"finished", "stopped"}
    for run in runs:
        with AttemptSearch(run.path / "store.sqlite") as store:
            assert store.matching("") == {entry.id for entry in store.entries()}


def test_holms_method():
    assert holm([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])


def test_several_runs_make_a_table(endpoint, cli):
    for name, known, size in (("a", 10, 40), ("b", 16, 40), ("c", 40, 41), ("d", 10, 40)):
        endpoint.answer = lambda body, known=known: completion(
            str(int(int(prompt_of(body)) < known))
        )
        etude.eval(
            [(str(i), "1") for i in range(size)], base_url=endpoint.url, out=name, progress=False
        )
    table = cli("compare", "a", "b", "c", "d", "--json").json
    assert [row["after"] for row in table["comparisons"]] == [0.4, 1, 0.25]
    assert [row["finding"] for row in table["comparisons"]] == ["noise", "better", "noise"]
    assert etude.compare("a", "b").finding == "better"
    assert table["n"] == 40 and "Left out 1 task" in table["warnings"][0]
    assert "100.0%" in cli("compare", "a", "b", "c").out
    assert cli("compare", "a", "b", "a").status == 2


def test_a_search_finds_any_case_and_takes_no_pattern(endpoint):
    replies = ["ÉCOLE 100%", "ecole a_b", "Школа axb"]
    endpoint.answer = lambda body: completion(replies[int(prompt_of(body)[-1])])
    tasks = [(f"Ask {i}", f"né{i}") for i in range(3)]
    run = etude.eval(tasks, base_url=endpoint.url, system="Hidden", progress=False).run
    with AttemptSearch(run / "store.sqlite") as store:

        def found(words):
            return sorted(
                replies.index(each.attempt.reply)
                for each in store.found(list(store.matching(words))).values()
            )

        wanted = {
            "école": [0],
            "ШКОЛА": [2],
            "%": [0],
            "A_B": [1],
            "ask 1": [1],
            "NÉ2": [2],
            "hidden": [],
            "role": [],
        }
        assert {words: found(words) for words in wanted} == wanted


def test_corrections_replace_answers_and_add_tasks(model, write):
    write("hues.csv", CSV)
    write("fixes.csv", "prompt,answer\n000r,green\n000r,blue\n001B,red\n")
    notes = Recorder()
    run = train(
        model, "hues.csv", answer_column="hue", corrections="fixes.csv", steps=1, progress=notes
    ).run
    assert {t.prompt: t.answer for t in stored(run, "train")} == dict(COLOURS) | {
        "000r": "blue",
        "001B": "red",
    }
    assert "change 1 answer, and add 1 task" in notes
    Path("fixes.csv").unlink()
    assert len(train(model, "hues.csv", out=run, resume=True, steps=2).steps) == 2


@pytest.mark.slow
@pytest.mark.parametrize("knows_given", [True, False])
def test_the_reports_command_repeats_the_run(model, write, cli, knows_given):
    write("my hues.csv", CSV)
    flags = "--answer-column hue --steps 2 --method cispo --options cap=2 --no-audit --system=-Hue --lr 0.01"
    first = cli("train", "my hues.csv", "--model", model, *flags.split(), "--json").json
    record = RunFolder(first["run"]).record()
    command = repeating_command(record if knows_given else record.without("given"))
    second = cli(*shlex.split(command)[1:], "--json").json
    assert same_weights(first["model"], second["model"]) and first["after"] == second["after"]
    assert ("--max-tokens" in command) != knows_given


def test_no_command_repeats_what_python_gave(colours):
    assert repeating_command(RunFolder(colours.run).record()) is None


def test_an_evaluation_is_repeated_with_what_was_turned_off(colours, write):
    write("new.csv", "prompt,answer\nSky?,blue\n")
    for tasks, name, value in ((["new.csv"], "system", ""), ([], "limit", 2)):
        run = etude.eval(*tasks, model=colours.run, progress=False, **{name: value}).run
        words = shlex.split(repeating_command(RunFolder(run).record()))
        assert words[: len(tasks) + 6] == [
            "etude",
            "eval",
            *tasks,
            "--model",
            str(colours.run),
            f"--{name}",
            str(value),
        ]
