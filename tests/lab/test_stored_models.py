"""Models that were stored in version 1 give what they gave then."""

import json
from pathlib import Path

import pytest
import torch

from etude.lab import training
from etude.lab.action_tokens.tokeniser import Tokeniser
from etude.lab.flow_matching.network import Flow
from etude.lab.hand_pose.network import Hands
from etude.lab.imputation.network import CellNetwork
from etude.lab.labelling.points import PointNetwork
from etude.lab.segmentation.network import Ensemble
from etude.lab.world_model.network import World
from etude.lab.world_model.stages import rolled_out

FIXTURES = Path(__file__).parents[1] / "fixtures/lab-1"


def wave(*shape):
    return torch.arange(torch.Size(shape).numel()).sin().reshape(shape)


USES = {
    "segment": (Ensemble, lambda n: n.chances(wave(1, 9, 8, 8), 0, n.mirrorings[-1])),
    "label": (PointNetwork, lambda n: n(wave(2, 16, 7))),
    "fill": (CellNetwork, lambda n: n(wave(1, 5, 2), torch.zeros(1, 2), wave(1, 2, 16), 4)),
    "actions": (Tokeniser, lambda n: n.decode(n.encode(wave(2, 2, 3)))),
    "flow": (
        Flow,
        lambda n: n.velocity(wave(1, 3, 16, 16), wave(2)[1:], wave(1, 3, 16, 16), torch.ones(1)),
    ),
    "world": (World, lambda n: rolled_out(n, wave(1, 3, 8, 8), wave(1, 3, 3), 1)),
    "hands": (
        Hands,
        lambda n: (
            n.joints(n.poser, wave(1, 2, 16, 16), wave(1, 2, 16, 16) > 0)[:, :, 1:]
            + n.detector(wave(1, 2, 16, 16)).mean()
        ),
    ),
}


@pytest.mark.parametrize("tool", USES)
def test_a_stored_model(tool):
    kind, use = USES[tool]
    found = use(training.load(FIXTURES / tool, tool, kind)).flatten()[:6].tolist()
    assert found == pytest.approx(
        json.loads((FIXTURES / "outputs.json").read_text())[tool], abs=1e-3
    )
