"""Each command, given each type of run, ends in a result or an `InputError`.

The snapshot lists, for each type of run, the commands that give a result.
"""

import shutil
from contextlib import chdir
from functools import partial
from pathlib import Path

import pytest

import etude

pytestmark = pytest.mark.slow

STORED = {
    "train": "sharded",
    "distill": "taught",
    "team": "team",
    "recipe": "chain",
    "eval": "ways/once",
    "strategies": "ways",
    "remember": "memory",
    "evolve": "evolved",
    "probe": "probe",
    "make": "sorting.made",
}
QUIET = {"progress": False}
SHORT = {"max_tokens": 2, **QUIET}
ONE_STEP = {"steps": 1, "holdout": 0, "validation": 0, "audit": False, "out": "new", **SHORT}
TASKS = [(f"{i}x", ["red", "blue"][i % 2]) for i in range(4)]


def serve(run, **settings):
    with etude.serve(run, port=0, background=True, **settings, **QUIET) as server:
        return server.url


def resume(command, *arguments):
    return lambda run: getattr(etude, command)(*arguments, out=run, resume=True, **QUIET)


COMMANDS = {
    "report RUN": etude.report,
    "trust RUN": etude.trust,
    "compare RUN": etude.compare,
    "compare RUN OTHER": lambda run: etude.compare(run, shutil.copytree(run, "other")),
    "export RUN": etude.export,
    "export RUN --to chat": partial(etude.export, to="chat"),
    "predict RUN": lambda run: etude.predict(run, ["00r"], **SHORT),
    "calibrate RUN": partial(etude.calibrate, signals=["logprob"], **QUIET),
    "serve RUN": serve,
    "eval --model RUN": lambda run: etude.eval(model=run, limit=1, **SHORT),
    "eval --cases RUN": lambda run: etude.eval(TASKS[:1], model="base", cases=run, **SHORT),
    "probe --model RUN": lambda run: etude.probe(
        "prefill", model=run, before="none", limit=2, **SHORT
    ),
    "remember --model RUN": lambda run: etude.remember(TASKS, model=run, holdout=0, **SHORT),
    "train --model RUN": lambda run: etude.train(TASKS, model=run, samples=2, **ONE_STEP),
    "distill RUN": partial(etude.distill, model="base", **ONE_STEP),
    "prefer RUN": partial(etude.prefer, model="base", **ONE_STEP),
    "train --resume": resume("train"),
    "distill --resume": resume("distill"),
    "prefer --resume": resume("prefer"),
    "recipe --resume": resume("recipe", "recipe.toml"),
    "eval --resume": resume("eval"),
    "remember --resume": resume("remember"),
    "evolve --resume": resume("evolve"),
    "probe --resume": resume("probe", "prefill"),
}


def make_run(run_type, stored):
    """Returns its folder."""
    if run_type == "served":
        serve("base", out="served")
        return "served"
    if run_type == "unfinished":
        stored("pairs")
        Path("pairs/result.json").unlink()
        shutil.rmtree("pairs/model")
        return "pairs"
    stored(STORED[run_type])
    return STORED[run_type]


@pytest.mark.parametrize("run_type", [*STORED, "served", "unfinished"])
def test_each_command_gives_a_result_or_refuses(run_type, stored, tmp_path_factory, assert_pinned):
    stored("recipe.toml")
    run = make_run(run_type, stored)
    with_result = []
    for command, call in COMMANDS.items():
        # Each gets its own copy, since a command may change the run.
        with chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)):
            try:
                result = call(run)
            except etude.InputError:
                continue
            except Exception as error:
                error.add_note(f"From: etude {command}")
                raise
        assert result is not None, command
        with_result.append(command.replace(" ", ":"))
    assert_pinned(run_type, with_result)
