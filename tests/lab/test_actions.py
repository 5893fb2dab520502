import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch

from etude import InputError, lab
from etude.lab.action_tokens import space, tokeniser
from etude.lab.action_tokens.demonstrations import read_steps, vectors
from etude.lab.action_tokens.space import Distance
from etude.tasks.writers import writer_for


def rows_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_worked_values():
    actions = np.array([[0, 0, 0, 0, 0, 0, 1], [0.03, 0, 0, 0, np.radians(20), 0, 1]])
    first, second = torch.tensor(space.as_features(actions, "rotvec"))[:, None]
    assert float(Distance("rotvec", 0.05, 0.5)(first, second)) == pytest.approx(0.8474, abs=1e-4)
    assert float(tokeniser.order_loss(torch.tensor(0.3), torch.tensor(1.1))) == pytest.approx(
        0.4032, abs=1e-4
    )
    logprobs = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).log()
    assert float(tokeniser.jensen_shannon(*logprobs)) == pytest.approx(0.3681, abs=1e-4)


@pytest.mark.parametrize(
    ("decoded", "error", "prc"),
    [
        ([0, 1, 3, 7], 0, 1),
        ([1.5, 2.5, 4.5, 8.5], 2.25, 1),
        ([0, 2.5, 1.5, 7], 1.125, 0.625),
        ([2] * 4, 7.75, 0),
    ],
)
def test_prc(decoded, error, prc):
    points, found = (torch.tensor(each).float()[:, None, None] for each in ([0, 1, 3, 7], decoded))
    distance = Distance("plain")
    assert float(distance(points, found).mean()) == error
    assert space.prc(
        points, found, space.nearest_of(points, distance, 3), distance
    ).mean() == pytest.approx(prc)


def test_a_quaternion_and_its_negative_are_one_and_decoded_rotations_are_valid():
    actions = np.array([[1, 2, 3, 0, 0.6, 0, 0.8, 1], [1, 2, 3, 0, -0.6, 0, -0.8, 1]])
    features = torch.tensor(space.as_features(actions, "quaternion"))
    features[:, 3:9] *= 1.3
    assert space.as_actions(features, "quaternion") == pytest.approx(actions[[0, 0]])


def test_the_order_losses_reach_the_encoder_and_not_the_decoder():
    def gradients(weight):
        torch.manual_seed(0)
        model = tokeniser.Tokeniser(
            width=8, layers=1, chunk=2, features=3, slots=2, codes=8, code_width=4
        )
        model.loss(torch.randn(16, 2, 3), Distance("plain"), weight).backward()
        return model.encoder.out.weight.grad, model.decoder.out.weight.grad

    assert [torch.allclose(a, b) for a, b in zip(gradients(0), gradients(1), strict=True)] == [
        False,
        True,
    ]


def test_from_demonstrations_to_tasks_and_back(example, device):
    example("tabletop/table.py").write(Path(), tasks=1, episodes=15)
    sizes = {"slots": 4, "codes": 32, "width": 16, "layers": 1, "batch": 32, "progress": False}
    error, _ = lab.actions(
        "demos.jsonl", steps=150, ablation=False, device=device, out="run", **sizes
    ).comparisons
    assert (
        error.n == 3 and error["256 bins, in 64 tokens"].value < error["the tokeniser"].value < 0.8
    )
    learned, tested = rows_of("run/tasks.jsonl"), rows_of("run/test.jsonl")
    assert (len(learned), len(tested)) == (60, 15)
    assert not {row["episode"] for row in learned} & {row["episode"] for row in tested}
    jsonschema.validate(tested[0]["answer"], json.loads(Path("run/schema.json").read_text()))

    lab.actions("run/test.jsonl", model="run", out="back")
    truth = [
        row["action"]
        for row in rows_of("demos.jsonl")
        if str(row["episode_index"]) == tested[0]["episode"]
    ]
    found = [row["action"] for row in rows_of("back/actions.jsonl")[:40]]
    assert np.abs(np.subtract(truth, found))[:, 7].round().mean() < 0.1
    Path("bad.csv").write_text("reply,id\n1 2 3 99,1\n")
    with pytest.raises(InputError, match="4 codes from 0 to 31"):
        lab.actions("bad.csv", model="run")


def test_joints_in_columns_and_out_of_order():
    rows = [f"{step % 3},{30 - step},{step},{step % 5}" for step in range(30)]
    Path("joints.csv").write_text("\n".join(["Episode,Step,Action 0,Action 1", *rows]))
    result = lab.actions("joints.csv", chunk=4, width=8, layers=1, batch=8, steps=1, progress=False)
    assert (
        "read as plain" in result.notes[0]
        and result.comparisons[0]["without the order losses"].is_baseline
    )
    assert [row["prompt"] for row in rows_of(result.out / "test.jsonl")] == ["Step 0", "Step 4"]


def test_a_lerobot_folder_gives_its_tasks_words_and_wide_turns_are_not_taken_for_rotations():
    steps = [
        {
            "episode_index": n // 8,
            "task_index": 0,
            "state_0": n,
            "action": [0, 0, 0, 2.5, -2, n / 9, 1],
        }
        for n in range(16)
    ]
    for name, rows in (
        ("data/chunk-000/file-000.parquet", steps),
        ("meta/tasks.jsonl", [{"task_index": 0, "task": "Wave."}]),
    ):
        (path := Path("set", name)).parent.mkdir(parents=True)
        writer_for(path)(path, rows)
    with pytest.raises(InputError, match="--rotation plain"):
        lab.actions("set")
    result = lab.actions(
        "set", rotation="plain", width=8, layers=1, batch=4, steps=1, progress=False
    )
    assert rows_of(result.out / "test.jsonl")[0]["prompt"] in (
        "Wave.\nState: 0.00",
        "Wave.\nState: 8.00",
    )


def test_numbered_columns_go_by_their_numbers_and_padding_is_no_number():
    Path("steps.csv").write_text("action_10,action_is_pad,action_2,action_1\n10,0,2,1\n")
    assert vectors(read_steps("steps.csv"), "action").tolist() == [[1, 2, 10]]


def test_a_bad_state_is_found_before_training():
    Path("steps.csv").write_text("episode,action_0,state\n" + "1,0,running\n2,1,running\n" * 8)
    with pytest.raises(InputError, match="line 2: state must be a list of numbers"):
        lab.actions("steps.csv", steps=1, out="run")
    assert not Path("run").exists()
