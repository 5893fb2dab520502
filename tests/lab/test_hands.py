import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from etude import InputError, lab
from etude.lab.hand_pose import network, recordings


def test_worked_values(example):
    assert example("lab/stick_hands.py").fired(np.log([100, 200]), np.array([200, 100]))[
        0
    ].tolist() == [3, -3]
    events = np.array(
        [[-0.001, 0, 0, 1], [0.002, 3, 1, 1], [0.006, 3, 1, 1], [0.007, 0, 0, -1], [0.011, 3, 1, 1]]
    )
    frame = recordings.latest_events(events, 0.01, 0.01, np.array([4, 4]), 2)
    assert frame == pytest.approx(np.array([[[0.7, 0], [0, 0]], [[0, 0.6], [0, 0]]]))
    assert (
        float(network.joint_error(torch.tensor([[3.0, 4, 0], [0, 0, 0]]), torch.zeros(2, 3))) == 2.5
    )


def test_a_crop_holds_only_its_own_hand():
    frames, masks = torch.zeros(1, 2, 32, 32), torch.zeros(1, 2, 32, 32, dtype=torch.bool)
    frames[0, :, 4:8, 20:24], masks[0, 0, 4:8, 20:24], masks[0, 1, 20:24, 4:8] = 1, True, True
    crops, boxes = network.cropped(frames, masks)
    assert crops[0, 0, 0, 8, 8] == 1 and not crops[0, 0, 0, 0].any() and not crops[0, 1].any()
    assert boxes[0, 0].tolist() == [22 / 16 - 1, 6 / 16 - 1, 5 / 16]


@pytest.mark.parametrize(
    ("kind", "is_found", "depends"),
    [
        (network.ADAPTIVE, False, False),
        (network.ADAPTIVE, True, True),
        (network.ALWAYS, False, True),
        (network.NEVER, True, False),
    ],
)
def test_a_hand_depends_on_the_other_only_when_both_are_found(kind, is_found, depends):
    poser, crops, boxes = (
        network.Poser(kind, 3, 8),
        torch.rand(1, 2, 2, 16, 16),
        torch.rand(1, 2, 3),
    )
    before = poser.from_crops(crops, boxes, torch.tensor([[True, is_found]]))
    crops[0, 1] = torch.rand(2, 16, 16)
    after = poser.from_crops(crops, boxes, torch.tensor([[True, is_found]]))
    assert torch.equal(before[0, 0], after[0, 0]) != depends


def test_from_recordings_to_joints(example, device):
    example("lab/stick_hands.py").write(Path("motions"), 3, frames=4)
    result = lab.hands(
        "motions", size=16, width=16, batch=4, steps=2, out="run", device=device, progress=False
    )
    assert len(result.comparisons[0].scores) == 5 and "were missed" in str(result)
    Path("new").mkdir()
    Path("new/events.txt").write_text("0.05 1 2 1\n0 3 4 0\n")
    assert not lab.hands("new", model="run", out="again", progress=False).comparisons
    assert np.load("again/joints/new.npz")["joints"].shape == (2, 2, 20, 3)
    Path("new/events.txt").write_text("0 300 4 0\n")
    with pytest.raises(InputError, match="outside a sensor of 64 by 64"):
        lab.hands("new", model="run")


def test_it_learns_the_joints_of_hands_that_it_has_seen(example):
    example("lab/stick_hands.py").write(Path("motions"), 1, frames=16)
    shutil.copytree("motions/motion0", "motions/copy")
    (errors,) = lab.hands(
        "motions", size=32, width=32, batch=8, steps=150, ablations=False, progress=False
    ).comparisons
    assert errors[network.ADAPTIVE].value < 0.7 * errors["the mean pose"].value
