from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import etude
from etude.core.progress import Progress
from etude.probes import reversal
from etude.probes.geometry import cross_condition, parallelism
from etude.tasks.loading import Reading, load_tasks
from etude.training.losses import parallelism as regulariser

SIDES = [0, 0, 1, 1]


def planted(kind):
    draw = np.random.default_rng(1)
    noise = draw.normal(size=(40, 4, 2, 256))
    of_sequence = draw.normal(size=(40, 1, 2, 256))
    stimulus, direction = 3 * draw.normal(size=(4, 1, 256)), 3 * draw.normal(size=256)
    context = np.array([-1, 1])[None, :, None]
    response = context * np.array([1, 1, -1, -1])[:, None, None]
    signal = {"context": context * direction, "response": response * direction, "noise": 0}.get(
        kind
    )
    if kind == "switch":  # Sequences begin in each context by turns.
        signal = np.array([1, -1] * 20)[:, None, None, None] * context * direction
    return noise + of_sequence + stimulus + signal


@pytest.mark.parametrize(
    ("kind", "accuracy", "cosine"),
    [("context", 1, 1), ("noise", 0.5, 0), ("switch", 0.5, 0), ("response", 0, -1 / 3)],
)
def test_only_a_planted_context_scores_high(kind, accuracy, cosine):
    states = planted(kind)
    if kind == "response":  # It must not pass for a context.
        assert cross_condition(states, SIDES).mean() < 0.55
    else:
        assert cross_condition(states, SIDES).mean() == pytest.approx(accuracy, abs=0.08)
    assert parallelism(states).mean() == pytest.approx(cosine, abs=0.15)


def test_shuffled_labels_hide_a_planted_context():
    found = reversal.of_states(planted("context").reshape(320, 1, 256))
    means = {each.name: np.mean(list(each.values.values())) for each in found}
    assert means["Parallelism"] > 0.9 and abs(means["Parallelism, shuffled labels"]) < 0.1
    assert means["Cross-condition accuracy, shuffled labels"] < 0.6


def test_the_regulariser_is_the_mean_cosine():
    differences = torch.tensor([[1.0, 0], [2, 2], [0, 3]])
    states = torch.stack([torch.ones(3, 2), 1 + differences], 1)[:, :, None]
    assert float(regulariser.parallelism(states)) == pytest.approx(2 * 0.5**0.5 / 3)


def test_trials_are_balanced_and_the_last_reveals_the_switch():
    tasks = reversal.tasks(10, 0)
    assert Counter(t.fields["case"] for t in tasks) == {"no switch": 40, "inferred": 30, "seen": 10}
    for task in tasks:
        *_, last, asked = lines = task.prompt.split("\n")
        side = next(line for line in lines if line.startswith(asked)).split()[1].strip(",")
        assert (side != task.fields["side"]) == ("lost" in last)
        assert (task.fields["case"] == "seen") == ("lost" in last and last.startswith(asked))


@pytest.mark.slow
def test_the_regulariser_raises_what_the_probe_measures(model, cli):
    rows = etude.make("puzzles", "reversal", limit=300, difficulty=1, out="r.jsonl").out
    task = load_tasks(rows, Reading(), Progress()).tasks[0]
    assert task.prompt == task.fields["prompt"]  # No column gives the context away.
    quick = {"steps": 30, "lr": 3e-3, "holdout": 0, "prompts_per_step": 4, "progress": False}
    run = etude.distill(rows, model=model, method="parallelism", options={"weight": 5}, **quick)
    assert run.steps[-1].measures["parallelism"] > run.steps[0].measures["parallelism"]
    probed = cli("probe", "reversal", "--model", str(run.run), "--limit", "8", "--json").json
    points = [each for each in probed["measures"] if each["name"] == "Parallelism"]
    assert [each["layer"] for each in points] == [1, 2] and points[1]["change"]
    assert "shuffled labels" in Path(probed["report"]).read_text()
    with pytest.raises(etude.InputError, match="a column condition"):
        etude.distill([{"prompt": "a", "answer": "b"}], model=model, method="parallelism", **quick)
