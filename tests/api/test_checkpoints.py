"""A damaged or hostile checkpoint is refused, and costs the run nothing."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import noisy, train
from safetensors.torch import load_file

import etude
from etude import EtudeError, InputError
from etude.training import checkpoints

FIXTURES = Path(__file__).parents[1] / "fixtures"


def contents(run):
    files = (path for path in Path(run).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def zero_the_middle(checkpoint):
    content = bytearray((checkpoint / "state.safetensors").read_bytes())
    middle = len(content) // 2
    content[middle : middle + 1000] = bytes(1000)
    (checkpoint / "state.safetensors").write_bytes(content)


DAMAGES = {
    "cut short": lambda checkpoint: os.truncate(checkpoint / "state.safetensors", 5000),
    "zeroed": zero_the_middle,
    "no tensors": lambda checkpoint: (checkpoint / "state.safetensors").unlink(),
    "no checksums": lambda checkpoint: (checkpoint / "checksums.json").unlink(),
    "bad checksums": lambda checkpoint: (checkpoint / "checksums.json").write_text("[]"),
    "deleted": lambda checkpoint: shutil.rmtree(checkpoint.parent),
}


@pytest.fixture(scope="module")
def finished(model, tmp_path_factory):
    return train(model, out=tmp_path_factory.mktemp("finished") / "run").run


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_refused_resume_leaves_the_run_as_it_was(finished, damage):
    shutil.copytree(finished, "run")
    DAMAGES[damage](Path("run/checkpoints/step-000003"))
    before = contents("run")
    with pytest.raises(InputError, match=r"(?s)(is damaged|is gone).*--model run") as refusal:
        etude.train(out="run", resume=True, steps=5, checker=noisy, progress=False)
    assert "is saved" not in str(refusal.value) and contents("run") == before


def test_a_finished_run_that_fails_to_go_on_keeps_its_model(finished):
    shutil.copytree(finished, "run")
    before = contents("run/model")
    with pytest.raises(EtudeError, match="still there"):
        etude.train(out="run", resume=True, steps=9, lr=1e30, checker=noisy, progress=False)
    assert contents("run/model") == before
    assert etude.predict("run", ["Say 1"], progress=False).n == 1


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.slow
@pytest.mark.parametrize("beside_tensors", [False, True])
def test_a_pickle_in_a_checkpoint_is_never_run(finished, beside_tensors):
    checkpoint = Path(shutil.copytree(finished, "run"), "checkpoints/step-000003")
    (checkpoint / "checksums.json").unlink()
    if not beside_tensors:
        (checkpoint / "state.safetensors").unlink()
    (checkpoint / ".metadata").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="is damaged"):
        etude.train(out="run", resume=True, steps=5, checker=noisy, progress=False)
    assert not Path("ran").exists()


@pytest.mark.parametrize("run", ["release-0.1/sharded", "checkpoint-2/sharded"])
def test_stored_shards_hold_the_weights_that_their_run_ended_with(run):
    folder = FIXTURES / run / "checkpoints/step-000002"
    checkpoints.verify_checkpoint(folder)
    stored = checkpoints.StoredTensors(folder)
    for name, weight in load_file(FIXTURES / run / "model/model.safetensors").items():
        assert torch.equal(stored[f"weight/{name}"], weight)
        assert torch.equal(stored.rows(f"weight/{name}", 3, len(weight) - 1), weight[3:-1])
