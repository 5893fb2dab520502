import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import etude
from etude.store.run import RunFolder

CUBE, GOAL = [0.3, 0.1, 0.02], [0.4, -0.1, 0.02]


@pytest.fixture
def module(example):
    return example("tabletop/table.py")


@pytest.fixture
def table(module):
    made = module.Table()
    made.reset(SimpleNamespace(fields={"cube": CUBE, "goal": GOAL}))
    return made


@pytest.mark.parametrize("sign", [1, -1])
def test_a_turn_takes_the_short_way(module, sign):
    end = np.array([0, 0, 0, 0, 0, 0.5**0.5, 0.5**0.5]) * sign
    halfway = module.path_between(np.array([0, 0, 0, 0, 0, 0, 1]), end, 3)[1, 3:]
    assert halfway * np.sign(halfway[3]) == pytest.approx([0, 0, 0.3827, 0.9239], abs=1e-4)


def test_done_is_only_a_claim(module, table):
    assert table.step('{"tool": "done"}')[1:] == (0, True)
    assert [table.step(json.dumps(call))[1] for call in module.script(CUBE, GOAL)] == [
        0,
        0,
        0,
        0,
        1,
    ]
    assert module.replay(CUBE, GOAL, module.demonstration(CUBE, GOAL, np.random.default_rng(0)))


@pytest.mark.parametrize(
    "place", [[0.9, 0, 0.1], [-0.3, 0, 0.02]], ids=["too far", "through the base"]
)
def test_a_refused_path_moves_nothing_and_says_why(table, place):
    poses = [[*CUBE, 1, 0, 0, 0], [*place, 1, 0, 0, 0]]
    said = table.step(json.dumps({"tool": "move_eef_chunk", "poses": poses}))[0]
    assert "outside the workspace" in said and table.pose[:3].tolist() == [0.3, 0, 0.2]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "{}",
        '{"tool": "move_to", "pose": [0.3, 0, 0.1, 0, 0, 0, 0]}',
        '{"tool": "move_to", "pose": "up"}',
    ],
)
def test_nonsense_is_refused(table, reply):
    assert table.step(reply)[0].startswith("Refused")


def test_it_is_an_ordinary_environment(module, model):
    Path("picks.jsonl").write_text(json.dumps({"prompt": "Go.", "cube": CUBE, "goal": GOAL}))
    given = {"max_turns": 1, "max_tokens": 2, "out": "run", "progress": False}
    assert (
        etude.eval(
            "picks.jsonl", model=str(model), environment=f"{module.__file__}:Table", **given
        ).accuracy
        == 0
    )
    with RunFolder(Path("run")).database() as database:
        ((attempt, _),) = database.attempts("eval", 0).values()
    assert "cube at [0.3, 0.1, 0.02]" in attempt.episode.opening


def test_each_written_chat_solves_its_task(module, table):
    chance = np.random.default_rng(0)
    for row in (module.task(chance) for _ in range(100)):
        table.place(row["cube"], row["goal"])
        calls = [turn["content"] for turn in module.chat(row)["messages"][1::2]]
        assert [table.step(call)[1] for call in calls] == [0, 0, 0, 0, 1]
