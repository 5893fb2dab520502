from pathlib import Path

import pytest
from helpers import noisy, same_weights, train

import etude
from etude import EtudeError
from etude.store.run import RunFolder

TASKS = [{"prompt": f"Say {i}"} for i in range(12)]
OPTIONS = {"holdout": 2, "validation": 2, "eval_every": 2, "schedule": "constant"}


def scripted(validation_prompts, scores, fail_at=None):
    """Gives the nth validation `scores[n]`, whatever the replies are."""
    calls = []

    def check(reply, task):
        if task.prompt not in validation_prompts:
            return noisy(reply, task)
        calls.append(reply)
        round_ = (len(calls) - 1) // 2
        return None if round_ == fail_at else scores[round_]

    return check


@pytest.fixture
def splits(model):
    with RunFolder(train(model, TASKS, steps=1, **OPTIONS).run).database() as database:
        return {s: {t.prompt for t in database.tasks(s)} for s in ("train", "validation", "test")}


def test_the_three_splits_are_apart(splits):
    assert sorted(map(len, splits.values())) == [2, 2, 8]
    assert len(set.union(*splits.values())) == 12


def test_the_best_step_is_kept_and_is_the_one_reported(model, splits):
    check = scripted(splits["validation"], [0.99, 0.2, 0.9, 0.5, 0.1])
    result = train(model, TASKS, checker=check, steps=8, **OPTIONS)
    assert (result.best_step, list(result.validation)) == (4, ["0", "2", "4", "6", "8"])
    assert list(RunFolder(result.run).checkpoints()) == [4, 8]
    shorter = train(
        model, TASKS, checker=scripted(splits["validation"], [0, 0, 0]), steps=4, **OPTIONS
    )
    assert shorter.best_step == 4
    assert same_weights(result.model, shorter.model)
    assert result.after == shorter.after


def test_the_best_step_survives_a_stop(model, splits):
    scores = [0, 0.9, 0.5, 0.2, 0.1]
    with pytest.raises(EtudeError, match="could be judged"):
        check = scripted(splits["validation"], scores, fail_at=3)
        train(model, TASKS, checker=check, steps=8, save_every=1, out="run", **OPTIONS)
    assert list(RunFolder(Path("run")).checkpoints()) == [2, 5]
    rest = scripted(splits["validation"], scores[3:])
    resumed = etude.train(out="run", resume=True, checker=rest, progress=False)
    whole = train(model, TASKS, checker=scripted(splits["validation"], scores), steps=8, **OPTIONS)
    assert resumed.best_step == 2
    assert same_weights(resumed.model, whole.model)
