"""Compares two sides, each of one run or of several seeds, task by task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.scores import correctness, task_means
from etude.stats.intervals import Interval
from etude.stats.paired import LEVEL, across_seeds, tasks_needed
from etude.tasks.splitting import content_key

Finding = Literal["better", "worse", "noise"]


@dataclass(frozen=True)
class Changed:
    """A task, and its share of right attempts on each side."""

    id: str
    prompt: str
    before: float
    after: float


@dataclass(frozen=True)
class Comparison:
    """How the second side did against the first, on the tasks that both have.

    Attributes:
        finding: "better" or "worse" if both the interval and the test say so, else "noise".
        verdict: The same in words.
        before: The first side's accuracy.
        after: The second side's.
        n: The tasks that every run judged.
        unpaired: The tasks that only some did, which are left out.
        fixed: The tasks that went from mostly wrong to mostly right.
        broken: The other way round.
        tasks_needed: For a finding of noise, how many tasks would settle a gain of this size.
        seeds: How many runs each side has.
    """

    finding: Finding
    verdict: str
    before: float
    after: float
    gain: Interval
    p_value: float
    n: int
    unpaired: int
    fixed: int
    broken: int
    tasks_needed: int | None
    seeds: tuple[int, int]
    fixed_tasks: list[Changed]
    broken_tasks: list[Changed]


def compare_groups(
    before: Sequence[Sequence[Group]], after: Sequence[Sequence[Group]]
) -> Comparison:
    """Each side is a list of runs. Tasks pair only if both their id and their prompt agree."""
    tasks: dict[tuple[str, str], Task] = {}
    runs = []
    for groups in (*before, *after):
        means = task_means(groups, correctness)
        judged = {(g.task.id, content_key(g.task)): g.task for g in groups if g.task.id in means}
        runs.append({key: means[task.id] for key, task in judged.items()})
        tasks |= judged
    if not (keys := [key for key in tasks if all(key in run for run in runs)]):
        raise InputError("The runs have no task in common. Evaluate both on the same file.")
    results = np.array([[run[key] for key in keys] for run in runs])
    sides = results[: len(before)], results[len(before) :]
    old, new = (side.mean(0) for side in sides)
    gain, p_value = across_seeds(*sides)

    clear = p_value < LEVEL and (gain.low > 0 or gain.high < 0)
    finding: Finding = "noise" if not clear else "better" if gain.value > 0 else "worse"
    needed = None if clear else tasks_needed((new - old).tolist())
    changes = [
        Changed(tasks[key].id, tasks[key].prompt, float(a), float(b))
        for key, a, b in zip(keys, old, new, strict=True)
    ]
    fixed = [change for change in changes if change.before <= 0.5 < change.after]
    broken = [change for change in changes if change.after <= 0.5 < change.before]
    return Comparison(
        finding=finding,
        verdict=_in_words(finding, needed, len(keys), several_seeds=len(runs) > 2),
        before=float(old.mean()),
        after=float(new.mean()),
        gain=gain,
        p_value=p_value,
        n=len(keys),
        unpaired=len(tasks) - len(keys),
        fixed=len(fixed),
        broken=len(broken),
        tasks_needed=needed,
        seeds=(len(before), len(after)),
        fixed_tasks=fixed,
        broken_tasks=broken,
    )


def _in_words(finding: Finding, needed: int | None, n: int, *, several_seeds: bool) -> str:
    if finding != "noise":
        return f"The second is {finding} than the first, by more than noise."
    if needed is None:
        advice = "There is no gain to settle: both sides score the same."
    elif needed > n:
        advice = f"About {count(needed, 'task')} would settle a difference of this size."
    else:
        advice = "More seeds would settle it." if several_seeds else "More tasks would settle it."
    return f"The difference is within noise. {advice}"
