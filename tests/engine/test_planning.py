"""What the memory plan counts beside the model, its optimiser and its cache."""

import asyncio
import random
from dataclasses import replace

import pytest
import tiny
from helpers import load, train

from etude.config.train import TrainSettings
from etude.core.errors import InputError
from etude.core.sampling import Sampling
from etude.engine.forward import head
from etude.engine.memory import planning
from etude.engine.memory.estimate import MemoryEstimate
from etude.engine.memory.footprint import Footprint
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.planning import budget_for, estimate_of, make_plan
from etude.engine.memory.reservations import Reservation, reserved, reserving
from etude.engine.model import LocalModel
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.weights.loading import load_shapes
from etude.jobs.train.trainer import options_for
from etude.policy.judge import open_judge
from etude.store.run import RunFolder

LEARNING = ComputeOptions("cpu", "float32", memory=16, learns=True)
ON_A_GPU = ComputeOptions("cuda", "bfloat16")


@pytest.fixture
def footprint(model):
    """With the sizes of SmolLM2-1.7B."""
    return replace(
        Footprint.of(load_shapes(model), None),
        weights=1_700_000_000,
        linear_weights=1_600_000_000,
        largest_weight=10**8,
        head_weights=10**8,
        vocabulary=50_000,
        layers=24,
        context=8192,
        cached=24 * 4096,
        layer_inputs=24 * 2048,
        linear_inputs=24 * 20480,
        products=24 * 26624,
    )


def test_a_judge_on_a_gpu_leaves_the_policy_its_memory(footprint, monkeypatch):
    free = [24e9]
    monkeypatch.setattr(planning, "device_memory", lambda _: 0.92 * free[0])
    options = replace(ON_A_GPU, is_companion=True)
    plan = make_plan(footprint, options)
    judge = estimate_of(footprint, options, plan).reservation(plan)
    assert plan.cache_tokens == 8192 and judge.loaded == 3.4e9 and 1.6e9 < judge.growth < 2.6e9
    free[0] -= judge.loaded
    with reserving(judge):
        assert make_plan(footprint, ON_A_GPU).memory + judge.growth + judge.loaded < 24e9
        assert budget_for(replace(ON_A_GPU, memory=20)) == 20e9 - judge.loaded - judge.growth
        assert budget_for(LEARNING) == 16e9
    assert not reserved("cuda")


def test_a_local_judge_is_in_a_runs_budget(model):
    async def its_size():
        async with open_judge(TrainSettings(judge_model=str(model), memory=2, dtype="float32")):
            return reserved("cpu")

    size = asyncio.run(its_size())
    with pytest.raises(InputError, match="beside"), reserving(Reservation("mps", 1e9, 0.5e9)):
        train(model, memory=2)
    run = train(model, checker=["regex:a", "judge:Is kind@watched"], judge_model=model, memory=2)
    assert size > 0 and RunFolder(run).record().plan["memory"] == int(2e9 - size)
    assert not reserved("cpu")


@pytest.mark.parametrize(
    ("changes", "more"),
    [
        ({"agents": 4}, 4 * 16 * 10**7),
        ({"needs_critic": True}, 4 * 1.7e9 + 16 * 16 * 24 * (20480 + 26624)),
        ({"shifts_head": True}, 28 * 10**8 + 24 * 50_000 * 512),
    ],
)
def test_a_methods_own_state_is_counted(footprint, changes, more):
    adapted = replace(footprint, adapter_weights=10**7)
    with_it = MemoryEstimate(adapted, replace(LEARNING, **changes), 16e9).least(256)
    assert with_it - MemoryEstimate(adapted, LEARNING, 16e9).least(256) == pytest.approx(more)


def test_a_teams_size_reaches_the_plan():
    team = {"method": "cera-moa", "lora": 4}
    assert options_for(TrainSettings(**team)).agents == 4
    assert options_for(TrainSettings(**team, options={"agents": 7})).agents == 7
    assert options_for(TrainSettings()).agents == 0


def test_recurrent_states_are_measured_and_limit_the_rows(footprint, monkeypatch):
    # Two layers, each with 48 channels of 4 states and 4 taps, in float32.
    measured = load(tiny.save("m", "mamba")).runner.state_bytes()
    assert measured == pytest.approx(2 * 48 * (4 + 4) * 4, abs=64)
    assert load(tiny.save("b", "bloom")).runner.state_bytes() <= 64
    monkeypatch.setattr(planning, "device_memory", lambda _: 12e9)
    plan = make_plan(replace(footprint, state_bytes=50_000_000), ON_A_GPU)
    held = plan.decode_rows * 50e6 + plan.cache_tokens * 2 * footprint.cached
    assert 16 < plan.decode_rows < 256 and held + 2 * footprint.weights < 12e9
    assert LocalModel("m", ComputeOptions("cpu", "float32"))._estimate.model.state_bytes == measured


def test_finished_rows_that_idle_along_keep_their_places():
    local = load(tiny.save("m", "falcon_h1"), decode_rows=4)
    for prompt in range(5, 9):
        for tokens in (1, 1, 6):
            sampling = Sampling(tokens, tokens)
            local.scheduler.add(SequenceState((prompt,), sampling, random.Random(0)))
    while local.scheduler.busy:
        local.scheduler.step()
        assert sum(batch.rows for batch in dict(local.runner.rows._rows)) <= 4


def test_whole_logits_are_counted_where_the_head_cannot_be_chunked(monkeypatch):
    folder = tiny.save("m", "falcon_h1", vocab_size=50_000, max_position_embeddings=100_000)
    options = replace(LEARNING, memory=2)
    chunked = LocalModel(folder, options).plan
    monkeypatch.setattr(head.Head, "finish", lambda _, products: 2 * products.float())
    whole = LocalModel(folder, options).plan
    assert 24 * 50_000 * whole.longest < 1.2e9 < 24 * 50_000 * chunked.longest
