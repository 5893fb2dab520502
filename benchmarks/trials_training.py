"""Trials of the methods of `etude train`, each on a task where its mechanism can act."""

import random
from pathlib import Path
from statistics import fmean
from typing import Any

from puzzles import largest, ordering, rows, successor
from trial_starts import (
    LEARNING,
    STEPWISE,
    chain_of_sums,
    geoquery,
    groups_of,
    once,
    points,
    result_of,
    sampled_tokens,
    scored,
    show,
    sums,
    unworked,
)

import etude
from etude.stats.intervals import mean_interval
from etude.stats.paired import paired_interval

DEFAULT, SEEDS = "grpo-token", (0, 1, 2)
LOSSES: dict[str, dict[str, Any]] = {
    DEFAULT: {},
    "grpo": {},
    "dr-grpo": {},
    "rloo": {},
    "dapo": {},
    "gspo": {"updates_per_batch": 2},
    "cispo": {"updates_per_batch": 2},
    "expert-iteration": {},
}
"""With one update a batch, gspo would be grpo, and cispo the default."""
MINUTES = 2.5


def _critics(start: Path, tasks: list[Any], out: Path, name: str, steps: int) -> None:
    train, test = tasks[:500], tasks[500:]
    before = scored(start, test, "mixed")
    show("The start", before)
    shape = {"model": start, "steps": steps, "prompts_per_step": 24, "samples": 1, "lr": 5e-6}
    for method in ("ppo", "sp3o"):
        run = once(etude.train, train, out / f"{name}{method}", method=method, **shape, **LEARNING)
        result = result_of(run)
        measures = [step["measures"] for step in result["steps"][steps // 2 :]]
        explained = [m["explained_variance"] for m in measures if "explained_variance" in m]
        show(method, scored(run, test), before)
        print(f"  explains {points(mean_interval(explained))} % of the variance")
        print("  review:", {k: v for k, v in result["findings"]["critic"].items() if k != "points"})


def critic(data: Path, out: Path) -> None:
    """The variance of the returns that the critic explains on each batch before it learns from it,
    over the last 10 of 20 steps. Chains of three additions have small or large terms."""
    chance = random.Random(2)
    tasks = [unworked(chain_of_sums(chance, chance.choice([19, 99]))) for _ in range(700)]
    _critics(sums(out).run, tasks, out, "", steps=20)


def foresight(data: Path, out: Path) -> None:
    """The same over the last 6 of 12 steps, where failure can be foreseen: the terms of four
    additions have one digit or three."""
    chance = random.Random(4)
    sizes = (chance.choice([(1, 9), (100, 999)]) for _ in range(840))
    chains = [chain_of_sums(chance, most, terms=5, least=least) for least, most in sizes]
    start = once(etude.distill, chains[:240], out / "foresight-start", system=STEPWISE, **LEARNING)
    _critics(start, list(map(unworked, chains[240:])), out, "foresight-", steps=12)


def reinforcement(data: Path, out: Path) -> None:
    """The second stage of examples/k2_think, beside its supervised start."""
    start = sums(out)
    shape = {"method": "expert-iteration", "steps": 6, "model": start.run}
    run = once(etude.train, start.train, out / "k2", **shape, **LEARNING)
    for split in ("validation", "test"):
        before = scored(start.run, getattr(start, split), split)
        show(f"The start, {split}", before)
        show("After rewards", scored(run, getattr(start, split), split), before)


def _three_kinds(n: int) -> list[dict[str, Any]]:
    kinds = [rows(puzzle, n, 1) for puzzle in (largest, ordering, successor)]
    return [row for three in zip(*kinds, strict=True) for row in three]


def agents(data: Path, out: Path) -> None:
    """How much better a kind's first agent is on it than the other agents, and the team beside one
    adapter of their joint rank that samples as many tokens."""
    tasks = _three_kinds(360)
    train, test = tasks[:900], tasks[900:]
    shape = {"samples": 8, "max_tokens": 10, "learn_from_reference": False, "validation": 0}
    shape |= {"test": test, "audit": False}
    team = once(
        etude.train,
        train,
        out / "team",
        method="cera-moa",
        steps=30,
        options={"agents": 3},
        **shape,
    )
    single = once(
        etude.train,
        train,
        out / "adapter",
        lora=48,
        steps=60,
        token_budget=sampled_tokens(team),
        schedule="constant",
        **shape,
    )
    for run in (team, single):
        result = result_of(run)
        ends = f"{result['before']['accuracy']:.1%} to {result['after']['accuracy']:.1%}"
        print(f"  {run.name}: {ends}, {len(result['steps'])} steps, {sampled_tokens(run):,} tokens")
    print(f"  The team less the adapter: {points(etude.compare(single, team).gain)}")

    routing, right = result_of(team)["findings"]["routing"], {}
    print(" ", routing)
    for agent in range(3):
        adapter = team / "model" / f"agent-{agent + 1}"
        alone = once(etude.eval, test, out / f"agent-{agent + 1}", model=adapter, max_tokens=10)
        for group in groups_of(alone):
            right.setdefault((group.task.kind, group.task.id), []).append(group.verdicts[0].correct)
    leads = []
    for (kind, _), by_agent in right.items():
        first = routing[kind]["first"]
        own = by_agent.pop(first.index(max(first)))
        leads.append(own - fmean(by_agent))
    print(f"  A kind's agent less the others: {points(paired_interval(leads))}, n = {len(leads)}")


def _beside_default(
    variants: dict[str, dict[str, Any]],
    stem: Path,
    train: Any,
    test: Any,
    asking: dict[str, Any],
    **settings: Any,
) -> dict[str, list[Path]]:
    """Each variant is a method, unless its settings name another. Gives the evaluations."""
    evaluations: dict[str, list[Path]] = {}
    for name, own in ({DEFAULT: {}} | variants).items():
        shape = {"method": name} | own | settings | LEARNING
        folders = {seed: stem.with_name(f"{stem.name}-{name}-{seed}") for seed in SEEDS}
        runs = [once(etude.train, train, out, seed=seed, **shape) for seed, out in folders.items()]
        evaluations[name] = [scored(run, test, **asking) for run in runs]
        show(name, evaluations[name], None if name == DEFAULT else evaluations[DEFAULT])
    return evaluations


def planning(data: Path, out: Path) -> None:
    """HICRA beside the default, by sampled accuracy. The start works a sum out after "First" in a
    third of its replies, and otherwise guesses, so a planning token decides most rewards. A short
    run is followed by a long one, also at five times the weight."""
    chance = random.Random(3)
    chains = [chain_of_sums(chance, terms=3) for _ in range(740)]
    for place, row in enumerate(chains):
        first, second, answer = row["reply"].splitlines()
        row["reply"] = answer if place % 3 else f"First {first}\nNext {second}\n{answer}"
    start = once(etude.distill, chains[:240], out / "planning-start", system=STEPWISE, **LEARNING)
    train, test = list(map(unworked, chains[240:540])), list(map(unworked, chains[540:]))
    asking = {"temperature": 1}
    show("The start", scored(start, test, **asking))
    shape = {"steps": 8, "prompts_per_step": 4, "samples": 8, "lr": 5e-6}
    _beside_default({"hicra": {}}, out / "planning", train, test, asking, model=start, **shape)
    shape |= {"steps": 30, "prompts_per_step": 8, "model": start}
    variants = {"hicra": {}, "hicra-1": {"method": "hicra", "options": {"alpha": 1}}}
    ends = _beside_default(variants, out / "planning-long", train, test, asking, **shape)
    for name, evaluations in ends.items():
        replies = [[group.attempts[0].reply for group in groups_of(e)] for e in evaluations]
        shares = [fmean(reply.startswith("First") for reply in each) for each in replies]
        print(f"  {name} plans in", ", ".join(f"{share:.1%}" for share in shares))


def _miss(reply: str, task: etude.Task) -> float:
    """A reward with a heavy tail."""
    return -abs(int(reply) - int(task.answer)) if reply.isdecimal() else -1000


def kinds(data: Path, out: Path) -> None:
    """G²RPO beside the default, by accuracy. Of three kinds, one is paid minus its miss.
    Dr. GRPO shows what that does to a method that keeps the rewards' scale."""
    tasks = _three_kinds(360)
    checkers = {"largest": "exact", "ordering": "exact", "successor": _miss}
    shape = {"steps": 12, "max_tokens": 10, "learn_from_reference": False, "checker": checkers}
    train, test, asking = tasks[:900], tasks[900:], {"checker": "exact"}
    variants: dict[str, Any] = {"g2rpo": {}, "dr-grpo": {}}
    ends = _beside_default(variants, out / "kinds", train, test, asking, **shape)
    show("g2rpo, over dr-grpo", ends["g2rpo"], ends["dr-grpo"])


def _loss_run(data: Path, out: Path, method: str, seed: int, split: str) -> Path:
    start = geoquery(data, out)
    settings = {"method": method, "seed": seed, "minutes": MINUTES, "answer_column": "rows"}
    folder = out / f"loss-{method}-{seed}"
    run = once(
        etude.train, start.train, folder, model=start.run, **settings, **LOSSES[method], **LEARNING
    )
    return scored(run, getattr(start, split), split, answer_column="rows")


def losses(data: Path, out: Path) -> None:
    """Each loss on GeoQuery for the same time. The two that lead on validation, and the default,
    then get three seeds. Run nothing else on its cores."""
    first = {method: _loss_run(data, out, method, 0, "validation") for method in LOSSES}
    for method, evaluation in first.items():
        show(method, evaluation, first[DEFAULT])
    others = [method for method in LOSSES if method != DEFAULT]
    leaders = sorted(others, key=lambda method: -result_of(first[method])["accuracy"])[:2]
    start = geoquery(data, out)
    for split in ("validation", "test"):
        before = scored(start.run, getattr(start, split), split, answer_column="rows")
        show(f"The start, {split}", before)
        default = [_loss_run(data, out, DEFAULT, seed, split) for seed in SEEDS]
        show(f"{DEFAULT}, over the start", default, before)
        for method in leaders:
            show(method, [_loss_run(data, out, method, seed, split) for seed in SEEDS], default)
