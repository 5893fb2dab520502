from pathlib import Path

import pytest
import torch
from fastapi.testclient import TestClient

from etude import InputError, lab
from etude.lab.world_model import job, network, play, stages

SIZES = {"size": 8, "patch": 4, "width": 16, "layers": 2, "window": 3}


@pytest.fixture
def world():
    torch.manual_seed(0)
    made = network.World(keys=["up", "<b>"], events=["night"], **SIZES)
    for layer in made.layers:
        torch.nn.init.normal_(layer.modulation.weight, std=0.1)
    return made.requires_grad_(False)


def controls(frames, night_from):
    is_night = (torch.arange(frames) >= night_from)[None, :, None] * 1.0
    return torch.cat([torch.rand(1, frames, 2), 1 - is_night, is_night], 2)


def test_worked_values():
    assert network.cached_blocks(9, 3, 4) == [0, 4, 6, 7, 8]
    assert float(
        stages.matching_gradient(*torch.tensor([1, 0.5, 0.8])[:, None, None])
    ) == pytest.approx(0.6)


def test_cached_and_recomputed_rollouts_agree(world):
    first, given = torch.rand(1, 3, 8, 8), controls(10, night_from=4)
    made = stages.rolled_out(world, first, given, passes=1)  # At this level, the noise is not read.
    frames, sees = torch.cat([first[:, None], made], 1), torch.eye(10, dtype=torch.bool)
    for block in range(10):
        sees[block, network.cached_blocks(block, 3, 4 if block > 4 else None)] = True
    again = world(frames, 1.0 * (torch.arange(10)[None] == 9), given, list(range(10)), sees)[0]
    torch.testing.assert_close(again[:, 9].clamp(-1, 1), made[:, 8])


def test_a_later_key_changes_no_earlier_frame(world):
    first, given = torch.rand(1, 3, 8, 8), controls(6, 9)
    rollouts = []
    for strength in (0, 1):
        given[0, 4, 0] = strength
        torch.manual_seed(1)
        rollouts.append(stages.rolled_out(world, first, given, passes=4))
    assert (rollouts[0] == rollouts[1]).flatten(2).all(2).tolist() == [[True] * 3 + [False] * 2]


def test_training_shows_a_frame_nothing_of_its_own_truth(world):
    frames, seen = torch.rand(1, 5, 3, 8, 8).requires_grad_(), []
    world.register_forward_hook(lambda _, inputs, outputs: seen.append(outputs[0]))
    stages.causal_loss(world, frames, controls(5, 9), passes=1)
    seen[0][:, 4 + 1].sum().backward()
    assert frames.grad.flatten(2).any(2).tolist() == [[True, True, False, False, False]]


def test_the_cache_is_flat_over_a_thousand_frames(world):
    given = controls(1000, 500)
    stream, sizes = network.Stream(world, torch.rand(1, 3, 8, 8), given[:, 0]), set()
    for each in given.unbind(1)[1:]:
        stream.step(each, passes=1)
        sizes.add(len(stream.cache))
    assert max(sizes) == 5 and [each.time for each in stream.cache] == [0, 500, 997, 998, 999]


def test_a_still_picture_earns_nothing():
    first, moved = torch.eye(4)[:2, None, None].expand(2, 3, 1, 4)
    assert (job.changes_right(first, moved, first), job.changes_right(first, moved, moved)) == (
        0,
        1,
    )


def test_from_recordings_to_scores(example, device):
    example("lab/grid.py").write(Path(), counts=(6, 2), frames=9)
    result = lab.world(
        "train", test="test", steps=2, batch=2, out="run", device=device, progress=False, **SIZES
    )
    assert [(each.title[-1], each.n, len(each.scores)) for each in result.comparisons] == [
        ("1", 2, 5),
        ("8", 2, 5),
    ]
    assert len(lab.world("test", model="run", progress=False).comparisons[0].scores) == 2
    Path("test/episode6/3.png").unlink()
    with pytest.raises(InputError, match="9 rows for 8 frames"):
        lab.world("test", model="run")


def test_the_page(world):
    client = TestClient(play.create_app(world, "secret"))
    assert client.get("/").status_code == client.post("/frame").status_code == 404
    assert "&lt;b&gt;" in (page := client.get("/secret/").text) and "<b>" not in page
    assert (
        client.post("/secret/frame", json={"keys": ["up"], "event": "night"})
        .json()
        .startswith("data:image/png")
    )
    assert client.post("/secret/frame", json={"keys": [], "event": "rain"}).status_code == 422
