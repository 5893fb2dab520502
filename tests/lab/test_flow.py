from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from etude import InputError, lab
from etude.lab.flow_matching import network


def write_pairs(count=24):
    """A red input asks for a white left half, and a blue one for a white right half."""
    for number in range(count):
        target = Image.new("RGB", (16, 16))
        target.paste("white", (8 * (number % 2), 0, 8 + 8 * (number % 2), 16))
        for part, picture in (
            ("input", Image.new("RGB", (20, 16), ("red", "blue")[number % 2])),
            ("target", target),
        ):
            Path("pairs", part).mkdir(parents=True, exist_ok=True)
            picture.save(f"pairs/{part}/{number}.png")


def test_worked_values():
    state, velocity = network.between(
        torch.tensor([[0.0, 2]]), torch.tensor([[4.0, 0]]), torch.tensor([0.25])
    )
    assert (state.tolist(), velocity.tolist()) == ([[1, 1.5]], [[4, -2]])
    assert float(network.gaussian_kl(torch.tensor(1.0), torch.tensor(0.5).log())) == pytest.approx(
        0.8181, abs=1e-4
    )


@pytest.mark.parametrize("steps", [1, 7])
def test_a_true_velocity_ends_at_the_target(steps, monkeypatch):
    flow, (start, end) = (
        network.Flow(kind=network.FROM_CANVAS, size=16, width=8),
        torch.rand(2, 1, 3, 16, 16),
    )
    monkeypatch.setattr(flow, "_start", lambda _: (start, 0))
    monkeypatch.setattr(flow, "velocity", lambda *_: end - start)
    torch.testing.assert_close(flow.sample(start, None, None, steps), end)


def test_the_source_counts_only_in_an_edit():
    flow, (canvases, *sources) = (
        network.Flow(kind=network.REGRESSION, size=16, width=8),
        torch.rand(3, 2, 3, 16, 16),
    )
    torch.nn.init.normal_(flow.last.weight, std=0.02)
    first, second = (
        flow.sample(canvases, each, torch.tensor([False, True]), 1) for each in sources
    )
    assert torch.equal(first[0], second[0]) and not torch.equal(first[1], second[1])


def test_the_instruction_decides_what_is_drawn(device):
    write_pairs()
    sizes = {
        "size": 16,
        "width": 8,
        "batch": 8,
        "euler_steps": 4,
        "device": device,
        "progress": False,
    }
    (errors,) = lab.flow("pairs", steps=150, baselines=False, out="run", **sizes).comparisons
    assert errors["the flow"].value < errors["copying the input"].value / 2
    lab.flow("pairs/input", model="run", out="again", progress=False)
    left, right = (np.array(Image.open(f"again/output/{n}.png"))[:, :8].mean() for n in (0, 1))
    assert left > 170 > 85 > right
    assert len(lab.flow("pairs", steps=1, **sizes).comparisons[0].scores) == 4


def test_a_lone_picture_is_named():
    write_pairs(3)
    Path("pairs/target/1.png").unlink()
    with pytest.raises(InputError, match="1 does not have both"):
        lab.flow("pairs")
