"""One launch of two processes serves most of these, since a launch is slow."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import COLOURS, NOISY_CHECKER, PROMPTS, noisy, teach, train, weights

import etude
from etude.core.sampling import TokenSequence
from etude.engine.memory.footprint import Footprint
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.planning import make_plan
from etude.engine.weights.loading import load_shapes
from etude.store.run import RunFolder
from etude.training.distributed.learner import shared_out
from etude.training.losses.clipped import Clipped
from etude.training.seams import Example

HERE = Path(__file__).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
COMMON = {"schedule": "constant", "lr": 1e-3}


@pytest.fixture(scope="module")
def launched(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    for shard in (False, True):
        train(model, out=folder / f"from-one-{shard}", steps=2, **COMMON)
    command = [*TORCHRUN, HERE / "two_processes.py", model]
    paths = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths}
    ran = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert ran.returncode == 0, ran.stderr[-5000:]
    return folder


def replies(run):
    with RunFolder(run).database() as database:
        steps = database.counts("train")
        return [[a.reply for g in database.groups("train", s) for a in g.attempts] for s in steps]


def gap(one, other):
    one, other = weights(Path(one, "model")), weights(Path(other, "model"))
    return max(float((one[name] - other[name]).abs().mean()) for name in one)


@pytest.mark.slow
def test_two_processes_give_the_gradients_of_one(launched):
    errors = json.loads((launched / "errors.json").read_text())
    assert len(errors) == 13 and all(len(cases) == 4 for cases in errors.values())
    assert max(error for cases in errors.values() for error in cases.values()) < 1e-5, errors


@pytest.mark.slow
def test_a_constraint_holds_alike_on_every_process(launched):
    replicas, shards, ring = json.loads((launched / "constrained.json").read_text())
    assert max(*replicas, *shards, *ring) < 1e-4


@pytest.mark.slow
def test_a_vocabulary_ring_learns_and_resumes_as_shards_do(launched):
    assert gap(launched / "ring", launched / "run-True") < 1e-5
    ring, shards = (etude.steps(launched / name)[0]["grad_norm"] for name in ("half-ring", "half"))
    assert ring == pytest.approx(shards, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("shard", [False, True])
def test_a_run_is_the_same_on_any_number_of_processes_and_resumes_on_another(
    launched, model, shard
):
    whole, run = train(model, steps=3, **COMMON).run, launched / f"run-{shard}"
    assert RunFolder(run).record().plan["sharded"] == shard and replies(run) == replies(whole)[:2]
    (checkpoint,) = RunFolder(run).checkpoints().values()
    assert checkpoint.resolve().is_relative_to(launched / "elsewhere")
    assert len(list(checkpoint.glob("*.safetensors"))) == 1 + shard
    etude.train(out=run, resume=True, steps=3, checker=noisy, progress=False)
    # A step moves a weight by about 1e-3, and one without Adam's moments would move it otherwise.
    assert gap(run, whole) < 2e-6 and gap(launched / f"from-one-{shard}", whole) < 2e-6


@pytest.mark.slow
def test_other_commands_and_methods(launched, model):
    alone = [step.loss for step in teach("distill", model, COLOURS, steps=4, holdout=4).steps]
    shared = [step["loss"] for step in RunFolder(launched / "taught").result()["steps"]]
    assert shared == pytest.approx(alone, rel=1e-3)
    for name in ("half", "critic", "preferred", "own"):
        assert all(step["grad_norm"] > 0 for step in RunFolder(launched / name).result()["steps"])


@pytest.mark.slow
def test_each_process_checks_its_own_share(launched, model):
    first, second = ((launched / f"checked-by-{r}").read_text().splitlines() for r in (0, 1))
    assert len(first) >= 24 and len(second) >= 16 and "Say 0" in first and "Say 0" not in second
    alone = train(model, steps=2, prompts_per_step=6, **COMMON).run
    assert (
        replies(launched / "by-file") == replies(alone) and gap(launched / "by-file", alone) < 2e-6
    )
    for rank in (0, 1):  # A function of groups gets a whole one a step, and the step's number.
        calls = (launched / f"function-in-{rank}").read_text().splitlines()
        assert calls[-2:] == ["0 4", "1 4"]


@pytest.mark.slow
def test_a_checker_that_cannot_be_sent_stays_in_the_first_process(launched):
    told = json.loads((launched / "told.json").read_text())
    assert sum("does not run in the other processes" in line for line in told) == 1
    assert replies(launched / "locked") == replies(launched / "by-function")


@pytest.mark.slow
def test_a_damaged_checkpoint_is_named(launched):
    shutil.copytree(launched / "half", "run")
    next(Path("run").glob("checkpoints/*/shard-1.safetensors")).unlink()
    with pytest.raises(etude.InputError, match="is damaged"):
        etude.train(out="run", resume=True, steps=3, checker=noisy, progress=False)


@pytest.mark.slow
def test_two_hosts_go_on_by_themselves_after_a_worker_is_killed(model, write):
    write("check.py", NOISY_CHECKER)
    write("t.jsonl", "".join(json.dumps(row) + "\n" for row in PROMPTS))
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = f"--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free.getsockname()[1]} --local-addr 127.0.0.1"
    command = [
        *TORCHRUN[:3],
        *f"--nnodes 2 --max-restarts 3 {meeting} -m etude train t.jsonl".split(),
    ]
    flags = (
        "--checker check.py:check --steps 30 --save-every 2 --max-tokens 6 --holdout 0 --no-audit"
    )
    command += [
        *flags.split(),
        "--score-truncated",
        "--model",
        model,
        "--out",
        "run",
        "--shard",
        "--json",
    ]
    with Path("out").open("w") as out, Path("err").open("w") as err:
        options = {"stdout": out, "stderr": err, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
        jobs = [subprocess.Popen(command, **options) for _ in range(2)]
    try:
        while not RunFolder("run").checkpoints() and jobs[0].poll() is None:
            time.sleep(0.02)
        workers = [worker for job in jobs for worker in psutil.Process(job.pid).children()]
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        assert [job.wait(300) for job in jobs] == [0, 0], Path("err").read_text()[-3000:]
    finally:
        for job in jobs:
            job.terminate()
    assert "Resuming run after step" in Path("err").read_text()
    assert len(json.loads(Path("out").read_text())["steps"]) == len(replies("run")) == 30


def test_groups_stay_whole_and_loads_are_level():
    def group(prompt, length):
        return [Example(TokenSequence.of_reply((prompt, 0), [k] * length), 1.0) for k in range(3)]

    shares = shared_out([*group(1, 9), *group(2, 5), *group(3, 4)], Clipped(), 2)
    assert [{e.sequence.ids[0] for e in share} for share in shares] == [{1}, {2, 3}]
    passages = [Example(TokenSequence((1, k, k), (1, 2)), 1.0) for k in range(4)]
    assert list(map(len, shared_out(passages, Clipped(), 2))) == [2, 2]


def test_the_plan_shards_only_what_does_not_fit(model):
    small = Footprint.of(load_shapes(model), None)
    large = Footprint(**vars(small) | {"weights": 10**9})
    options = ComputeOptions("cpu", "bfloat16", memory=10, learns=True, processes=8)
    assert make_plan(large, options).sharded and not make_plan(small, options).sharded
