"""Trials of several attempts that one last reply reads."""

import random
from itertools import combinations
from pathlib import Path
from typing import Any

from job_files import Row
from trial_starts import (
    LEARNING,
    chain_of_sums,
    groups_of,
    once,
    result_of,
    scored,
    show,
    sums,
    unworked,
)

import etude

TEACHING = {"prompts_per_step": 8, "checker": "exact", **LEARNING}


def fusion(data: Path, out: Path) -> None:
    """Fusing four attempts at a chain of sums, beside a vote of five by the same model. It is first
    taught on 96 tasks to follow its own attempts with the right working, and then by SPIRAL."""
    start, chance = sums(out), random.Random(5)
    worked = {row["prompt"]: row for row in (chain_of_sums(chance) for _ in range(96))}
    tried = scored(start.run, list(map(unworked, worked.values())), "traces", samples=4)
    demonstrations = [
        unworked(row) | {"traces": [a.reply for a in group.attempts], "fusion": row["reply"]}
        for group in groups_of(tried)
        for row in [worked[group.task.prompt]]
    ]
    shape = {"prompts_per_step": 8, "model": start.run}
    taught = once(etude.distill, demonstrations, out / "fusion", **shape, **LEARNING)
    shape = {"method": "spiral", "steps": 4, "prompts_per_step": 4, "lr": 5e-6, "model": taught}
    rewarded = once(etude.train, start.train, out / "spiral", **shape, **LEARNING)
    for run in (taught, rewarded):
        ways = {
            name: scored(run, start.test[:120], name.replace(":", "-"), strategy=name)
            for name in ("vote:5", "fuse:4", "once")
        }
        for name, evaluation in ways.items():
            show(f"{run.name}, {name}", evaluation, ways["vote:5"])


def _pair_search(chance: random.Random) -> Row:
    """The traces try four of the six pairs that come closest, and the fusion names the sum and
    then the right pair."""
    while True:
        numbers = chance.sample(range(10, 50), 5)
        pairs = list(combinations(numbers, 2))
        right = chance.choice(pairs)
        if list(map(sum, pairs)).count(sum(right)) == 1:
            break
    closest = sorted(pairs, key=lambda pair: abs(sum(pair) - sum(right)))[:6]
    *traces, direct = (
        f"{a}+{b}={a + b}\nAnswer: {a} and {b}" for a, b in [*chance.sample(closest, 4), right]
    )
    return {
        "prompt": f"Which two of {', '.join(map(str, numbers))} add up to {sum(right)}?",
        "answer": f"{right[0]} and {right[1]}",
        "traces": traces,
        "fusion": f"a+b={sum(right)}\nAnswer: {right[0]} and {right[1]}",
        "direct": direct,
    }


def _searches() -> tuple[list[Row], list[Row], list[Row]]:
    """Demonstrations, tasks for rewards, and held-out tasks."""
    chance = random.Random(7)
    rows = [_pair_search(chance) for _ in range(1080)]
    return rows[:480], list(map(unworked, rows[480:880])), list(map(unworked, rows[880:]))


def _asked(run: Path, strategy: str) -> Path:
    return scored(run, _searches()[2], strategy.replace(":", "-"), strategy=strategy)


def _direct(out: Path) -> Path:
    """The cheap rival, which is taught the right replies alone."""
    rows = [unworked(row) | {"reply": row["direct"]} for row in _searches()[0]]
    return once(etude.distill, rows, out / "search-direct", **TEACHING)


def search(data: Path, out: Path) -> None:
    """Fusion where an attempt is easier to check than to find: which two of five numbers have a
    given sum. One pass over 480 demonstrations, and then 12 steps of SPIRAL."""
    demonstrations, train, _ = _searches()
    taught = once(etude.distill, demonstrations, out / "search-fusion", **TEACHING)
    shape = {"method": "spiral", "steps": 12, "prompts_per_step": 4, "lr": 5e-6, "model": taught}
    rewarded = once(etude.train, train, out / "search-spiral", **shape, **LEARNING)
    for run in (taught, rewarded):
        for strategy in ("once", "vote:5", "fuse:4"):
            show(f"{run.name}, {strategy}", _asked(run, strategy), _asked(run, "vote:5"))
    show("SPIRAL, over its start", _asked(rewarded, "fuse:4"), _asked(taught, "fuse:4"))
    for strategy in ("once", "vote:5"):
        rival = _asked(_direct(out), strategy)
        show(f"Right replies alone, {strategy}", rival)
        for run in (taught, rewarded):
            show(f"{run.name}, over that", _asked(run, "fuse:4"), rival)


def parathinker(data: Path, out: Path) -> None:
    """ParaThinker on the demonstrations of `search`, beside fusion by a prompt, a vote of that
    model, and a model of the right replies alone. 200 validation tasks choose its settings."""
    rows, validation, _ = _searches()
    fusing = once(etude.distill, rows, out / "search-fusion", **TEACHING)
    variants: dict[str, dict[str, Any]] = {
        "search-paths": {"options": {"embedding_lr": 0.001}},
        "search-paths-faster": {"options": {"embedding_lr": 0.02}},
        "search-paths-after-fusion": {"model": fusing, "steps": 20},
    }
    accuracies = {}
    for name, settings in variants.items():
        run = once(etude.distill, rows, out / name, method="parathinker", **settings, **TEACHING)
        evaluation = scored(run, validation[:200], "validation")
        show(f"{name}, on validation", evaluation)
        accuracies[run] = result_of(evaluation)["accuracy"]
    run = max(accuracies, key=accuracies.__getitem__)
    four = _asked(run, "parathinker:4")
    controls = {
        "a vote": _asked(fusing, "vote:5"),
        "fuse:4": _asked(fusing, "fuse:4"),
        "right replies alone": _asked(_direct(out), "once"),
    }
    for name, control in controls.items():
        show(f"Four paths, over {name}", four, control)
    for paths in (1, 8):
        show(f"{paths} paths, over four", _asked(run, f"parathinker:{paths}"), four)
    for evaluation in (four, controls["fuse:4"]):
        print(f"  {evaluation.name}: {result_of(evaluation)['tokens']}")
