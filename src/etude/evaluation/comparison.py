"""Compares two sides, each of one run or of several seeds, task by task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from etude.core.attempt import Group, Outcome
from etude.core.errors import InputError
from etude.core.text import count
from etude.evaluation.gains import Difference, Finding, Pairing, Runs
from etude.evaluation.grouping import USUAL, Grouping
from etude.stats.clusters import ClusterSums
from etude.stats.intervals import Interval
from etude.stats.paired import FEW_TASKS, LEVEL, tasks_needed
from etude.tasks.splitting import content_key


@dataclass(frozen=True)
class Changed:
    """A task whose result differs between the two sides.

    Attributes:
        id: The task's id.
        prompt: Its question.
        before, after: Its share of right attempts on each side.
    """

    id: str
    prompt: str
    before: float
    after: float


@dataclass(frozen=True)
class MeanScores:
    """The two sides by their mean score.

    Attributes:
        before, after: Each side's mean score.
        gain: The paired gain, with its 95% interval.
    """

    before: float
    after: float
    gain: Interval

    @classmethod
    def of(cls, difference: Difference) -> "MeanScores":
        return cls(float(difference.before.mean()), float(difference.after.mean()), difference.gain)


@dataclass(frozen=True)
class Comparison:
    """How the second side did against the first, on the tasks that both have.

    Attributes:
        finding: "better" or "worse" if both the interval and the test say so, else "noise". It
            goes by `mean_score` if there is one, as do `p_value` and `tasks_needed`.
        verdict: The same in words.
        before: The first side's accuracy.
        after: The second side's.
        gain: In accuracy.
        mean_score: Where scores are more than right or wrong.
        parts: The same for each of several checkers.
        has_accuracy: False if a checker scores beyond 1, so that no reply is called right.
        p_value: Of the paired test that the two sides do not differ.
        n: The tasks that every run has.
        groups: How many independent groups they form.
        unpaired: The tasks that only some runs have, which are left out.
        unjudged: The attempts that could not be judged. The finding holds whatever they were.
        complete: False if there are any.
        fixed: The tasks that went from mostly wrong to mostly right.
        broken: The other way round.
        tasks_needed: For a finding of noise, how many tasks would settle a gain of this size.
        seeds: How many runs each side has.
        fixed_tasks, broken_tasks: The tasks that `fixed` and `broken` count.
    """

    finding: Finding
    verdict: str
    before: float
    after: float
    gain: Interval
    mean_score: MeanScores | None
    parts: dict[str, MeanScores]
    has_accuracy: bool
    p_value: float
    n: int
    groups: int
    unpaired: int
    unjudged: int
    complete: bool
    fixed: int
    broken: int
    tasks_needed: int | None
    seeds: tuple[int, int]
    fixed_tasks: list[Changed]
    broken_tasks: list[Changed]


C = TypeVar("C", bound=Comparison)


def pairing_key(group: Group) -> tuple[str, str]:
    return group.task.id, content_key(group.task)


def with_p_value(found: C, p_value: float) -> C:
    """For a larger one, which allows for other comparisons."""
    if found.finding == "noise" or p_value < LEVEL:
        return replace(found, p_value=p_value)
    verdict = "Among several comparisons, a difference of this size is within noise."
    return replace(found, p_value=p_value, finding="noise", verdict=verdict)


def compare_groups(before: Runs, after: Runs, grouping: Grouping = USUAL) -> Comparison:
    """Each side is a list of runs. Tasks pair only if both their id and their prompt agree."""
    keyed = [{pairing_key(g): g for g in run} for run in (*before, *after)]
    if not (keys := [key for key in keyed[0] if all(key in run for run in keyed)]):
        raise InputError("The runs have no task in common. Evaluate both on the same file.")
    runs = [[run[key] for key in keys] for run in keyed]
    pairing = Pairing.of_runs(runs[: len(before)], runs[len(before) :], grouping)
    accuracy, by_score = pairing.in_accuracy(), pairing.in_score()
    deciding = by_score or accuracy
    unjudged = sum(verdict.failed for verdict in pairing.verdicts)
    clusters = ClusterSums.of(deciding.changes, pairing.clusters)
    needed = None
    if deciding.finding == "noise" and (needed := tasks_needed(clusters.sums.tolist())):
        needed = math.ceil(needed * len(keys) / len(clusters.sums))

    fixed, broken = _fixed_and_broken(runs[0], accuracy)
    comparison = Comparison(
        finding=deciding.finding,
        verdict="",
        before=float(accuracy.before.mean()),
        after=float(accuracy.after.mean()),
        gain=accuracy.gain,
        mean_score=MeanScores.of(by_score) if by_score else None,
        parts={name: MeanScores.of(part) for name, part in pairing.in_parts().items()},
        has_accuracy=all(verdict.outcome is not Outcome.SCORED for verdict in pairing.verdicts),
        p_value=deciding.p_value,
        n=len(keys),
        groups=len(clusters.sums),
        unpaired=len(set().union(*keyed)) - len(keys),
        unjudged=unjudged,
        complete=not unjudged,
        fixed=len(fixed),
        broken=len(broken),
        tasks_needed=needed,
        seeds=(len(before), len(after)),
        fixed_tasks=fixed,
        broken_tasks=broken,
    )
    return replace(comparison, verdict=_in_words(comparison))


def _fixed_and_broken(
    groups: Sequence[Group], accuracy: Difference
) -> tuple[list[Changed], list[Changed]]:
    """A task that was not judged before is not fixed, since it may have been right."""
    fixed, broken = [], []
    results = zip(groups, accuracy.before, accuracy.after, accuracy.changes, strict=True)
    for group, old, new, change in results:
        if change > 0 and new - change <= 0.5 < new:
            fixed.append(Changed(group.task.id, group.task.prompt, float(old), float(new)))
        elif new <= 0.5 < old:
            broken.append(Changed(group.task.id, group.task.prompt, float(old), float(new)))
    return fixed, broken


def _in_words(found: Comparison) -> str:
    measure = " in mean score" if found.mean_score else ""
    unjudged = f"{count(found.unjudged, 'attempt')} could not be judged"
    if found.finding != "noise":
        text = f"The second is {found.finding} than the first{measure}, by more than noise."
        return f"{text} {unjudged}, which cannot change that." if found.unjudged else text
    if found.unjudged:
        return f"No difference{measure} is shown. {unjudged}, and may have gone either way."
    if found.tasks_needed is None:
        advice = "There is no gain to settle: both sides score the same."
    elif found.groups < min(FEW_TASKS, found.n):
        advice = f"The tasks form only {count(found.groups, 'group')}. More groups would settle it."
    elif found.tasks_needed > found.n:
        advice = (
            f"About {count(found.tasks_needed, 'task')} would settle a difference of this size."
        )
    elif found.seeds == (1, 1):
        advice = "More tasks would settle it."
    else:
        advice = "More seeds would settle it."
    return f"The difference{measure} is within noise. {advice}"
