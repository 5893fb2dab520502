import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import COLOURS, Recorder, noisy, same_weights, teach, train

import etude
from etude import EtudeError
from etude.store.run import RunFolder

TASKS = [{"prompt": f"Say {i}"} for i in range(12)]
OPTIONS = {"holdout": 2, "validation": 2, "eval_every": 2, "schedule": "constant"}


def scripted(validation_prompts, scores, fail_at=None):
    """Gives the nth validation `scores[n]`, whatever the replies are. Its script is in a file, so
    that it counts as the same checker when a run is resumed. From `fail_at` it is down."""
    script = [None if n == fail_at else score for n, score in enumerate(scores) for _ in range(2)]
    Path("script").write_text(json.dumps(script))
    Path("calls").write_text("")

    def check(reply, task):
        if is_validated := task.prompt in validation_prompts:
            with Path("calls").open("a") as calls:
                calls.write(".")
        score = [0, *json.loads(Path("script").read_text())][len(Path("calls").read_text())]
        return score if is_validated or score is None else noisy(reply, task)

    return check


@pytest.fixture
def splits(model):
    with RunFolder(train(model, TASKS, steps=1, **OPTIONS).run).database() as database:
        return {s: {t.prompt for t in database.tasks(s)} for s in ("train", "validation", "test")}


@pytest.mark.slow
def test_the_three_splits_are_apart(splits):
    assert sorted(map(len, splits.values())) == [2, 2, 8]
    assert len(set.union(*splits.values())) == 12


@pytest.mark.slow
def test_the_best_step_is_kept_and_is_the_one_reported(model, splits):
    check = scripted(splits["validation"], [0.3, 0.2, 0.9, 0.5, 0.1])
    result = train(model, TASKS, checker=check, steps=8, **OPTIONS)
    assert (result.best_step, list(result.validation)) == (4, ["0", "2", "4", "6", "8"])
    assert list(RunFolder(result.run).checkpoints()) == [4, 8]
    shorter = train(
        model, TASKS, checker=scripted(splits["validation"], [0, 0.5, 0.5]), steps=4, **OPTIONS
    )
    assert shorter.best_step == 4
    assert same_weights(result.model, shorter.model)
    assert result.after == shorter.after


@pytest.mark.slow
def test_the_best_step_survives_a_stop(model, splits):
    scores = [0, 0.9, 0.5, 0.2, 0.1]
    with pytest.raises(EtudeError, match="could be judged"):
        check = scripted(splits["validation"], scores, fail_at=3)
        train(model, TASKS, checker=check, steps=8, save_every=1, out="run", **OPTIONS)
    assert list(RunFolder(Path("run")).checkpoints()) == [2, 6]
    rest = scripted(splits["validation"], scores[3:])
    resumed = etude.train(out="run", resume=True, checker=rest, progress=False)
    whole = train(model, TASKS, checker=scripted(splits["validation"], scores), steps=8, **OPTIONS)
    assert resumed.best_step == 2
    assert same_weights(resumed.model, whole.model)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 2])
@pytest.mark.parametrize("scores", [[0.9, 0.1, 0.2], [0.5, 0.5, 0.5]])
def test_the_start_stays_unless_it_is_beaten(model, splits, scores, lora):
    check = scripted(splits["validation"], scores)
    result = train(model, TASKS, checker=check, steps=4, lora=lora, **OPTIONS)
    assert result.best_step == 0 and same_weights(result.model, model)
    assert result.after == result.before


@pytest.mark.slow
@pytest.mark.parametrize(("unreadable", "best"), [((0, 1), 2), ((2, 3), 0)])
def test_replies_that_the_checker_cannot_read_neither_win_nor_end_a_run(
    model, splits, unreadable, best
):
    scores = {call: -1 - call % 2 for call in range(4) if call not in unreadable}
    calls = itertools.count()

    def check(reply, task):
        return scores[next(calls)] if task.prompt in splits["validation"] else noisy(reply, task)

    assert train(model, TASKS, checker=check, steps=2, **OPTIONS).best_step == best


@pytest.mark.slow
def test_a_finished_model_stays_unless_it_is_beaten(model, splits):
    check = scripted(splits["validation"], [0, 0.5, 0.5, 0.1, 0.6])
    shutil.copytree(
        train(model, TASKS, checker=check, steps=2, out="run", **OPTIONS).model, "first"
    )
    again = {"out": "run", "resume": True, "checker": check, "progress": False}
    assert etude.train(steps=6, **again).best_step == 2 and same_weights("run/model", "first")
    assert etude.train(steps=8, **again).best_step == 8 and not same_weights("run/model", "first")


@pytest.mark.slow
@pytest.mark.parametrize("rows", [12, 120])
def test_a_small_file_cannot_lose_its_finished_model(model, rows):
    first = teach("distill", model, COLOURS[:rows], steps=30, list_labels=False, out="run")
    shutil.copytree(first.model, "first")
    second = etude.distill(out="run", resume=True, steps=40, lr=1, progress=False)
    assert second.best_step == first.best_step > 0 and same_weights(second.model, "first")
    assert second.after == first.after


@pytest.mark.slow
def test_plain_text_is_validated_by_its_loss(model):
    rows = [{"text": f"{word} " * 9 + "and so on."} for word in "abcdefghijklmnopqrst"]
    good = teach("distill", model, rows, method="text", steps=5)
    assert good.best_step == 5 and good.validation_loss["5"] < good.validation_loss["0"]
    broken = teach("distill", model, rows, method="text", steps=5, lr=1)
    assert broken.best_step == 0 and same_weights(broken.model, model)


@pytest.mark.slow
def test_an_edited_checker_judges_the_validation_replies_again(model, write):
    write("c.py", "import zlib\ndef check(reply, task): return zlib.crc32(reply.encode()) / 2**32")
    train(model, TASKS, checker="c.py:check", steps=2, out="run", **OPTIONS)
    write("c.py", "def check(reply, task): return 0")
    etude.train(out="run", resume=True, steps=4, progress=False)
    with RunFolder("run").database() as database:
        groups = [g for step in (0, 2, 4) for g in database.groups("validation", step)]
    assert [group.scores for group in groups] == [[0]] * 6


@pytest.mark.slow
def test_what_was_measured_with_an_edited_tool_is_measured_again(model, write):
    tool = 'def look(word: str) -> str:\n    """Looks it up."""\n    return {!r}\n'
    write("t.py", tool.format("old"))
    first = train(model, TASKS, tools="t.py", steps=2, out="run", **OPTIONS)
    write("t.py", tool.format("new"))
    notes = Recorder()
    second = etude.train(out="run", resume=True, steps=4, checker=noisy, progress=notes)
    assert "t.py has changed" in notes and second.validation.keys() >= {"0", "2", "4"}
    with closing(sqlite3.connect(first.run / "store.sqlite")) as store:
        query = "SELECT DISTINCT phase FROM attempts WHERE set_aside"
        assert {phase for (phase,) in store.execute(query)} >= {"before", "validation", "after"}
