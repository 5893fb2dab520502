"""From checked attempts to accuracies and paired gains."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempt import Group, Outcome, Verdict
from etude.core.task import Task
from etude.stats.intervals import Interval, clustered_share
from etude.stats.paired import paired_interval
from etude.stats.pass_at_k import pass_at_k


@dataclass(frozen=True)
class Score:
    """How a set of replies did.

    Attributes:
        accuracy: The share that was right, with its 95% interval from `low` to `high`.
        n: How many tasks were judged. Attempts on which the checker failed are left out.
        mean_score: The checker's mean score.
        outcomes: How many attempts ended in each way.
    """

    accuracy: float
    low: float
    high: float
    n: int
    mean_score: float
    outcomes: dict[str, int]


def score(by_task: Sequence[Sequence[Verdict]]) -> Score:
    """From each task's verdicts. Every task weighs the same, and at least one must be judged."""
    counts = Counter(verdict.outcome for verdicts in by_task for verdict in verdicts)
    judged = [kept for verdicts in by_task if (kept := [v for v in verdicts if not v.failed])]
    shares = [sum(verdict.correct for verdict in kept) / len(kept) for kept in judged]
    share = clustered_share(shares, sum(map(len, judged)))
    mean_score = fmean(sum(verdict.score for verdict in kept) / len(kept) for kept in judged)
    outcomes = {o.value: counts[o] for o in Outcome if counts[o] or o is not Outcome.SCORED}
    return Score(share.value, share.low, share.high, len(judged), mean_score, outcomes)


def coverage_and_errors(outcomes: Mapping[str, int]) -> tuple[float, float | None]:
    """The share of the judged attempts that did not abstain, and the share of those not right."""
    judged = sum(outcomes.values()) - outcomes[Outcome.CHECKER_FAILED]
    answered = judged - outcomes.get(Outcome.ABSTAINED, 0)
    return answered / judged, 1 - outcomes[Outcome.RIGHT] / answered if answered else None


def score_groups(groups: Sequence[Group]) -> Score:
    return score([group.verdicts for group in groups])


def score_by(groups: Sequence[Group], name: Callable[[Task], str]) -> dict[str, Score]:
    """A score for each name, in their order, where any of its tasks was judged."""
    named: dict[str, list[Group]] = {}
    for group in groups:
        if group.scores:
            named.setdefault(name(group.task), []).append(group)
    return {key: score_groups(named[key]) for key in sorted(named)}


def pass_rates(groups: Sequence[Group], samples: int) -> dict[str, float]:
    """pass@k for k = 1, 2, 4 and so on, and `samples`, over the tasks with k judged attempts."""
    counts = [(len(g.scores), sum(verdict.correct for verdict in g.verdicts)) for g in groups]
    rates = {}
    for k in sorted({samples, *(2**power for power in range(samples.bit_length()))}):
        if values := [pass_at_k(n, right, k) for n, right in counts if n >= k]:
            rates[str(k)] = fmean(values)
    return rates


def verdicts_of(groups: Sequence[Group]) -> list[Verdict]:
    return [verdict for group in groups for verdict in group.verdicts]


def entropy_of(groups: Sequence[Group]) -> float:
    """Minus the mean log-probability of the sampled tokens, which estimates it."""
    return -fmean([p for g in groups for made in g.completions for p in made.logprobs] or [0.0])


def is_graded(verdicts: Sequence[Verdict]) -> bool:
    """Whether the scores say more than right or wrong."""
    return any(verdict.score != verdict.correct for verdict in verdicts)


def scale_warnings(verdicts: Sequence[Verdict]) -> list[str]:
    """A reward with a bonus for format can reach 1 without being right."""
    if not any(verdict.correct and verdict.score > 1 for verdict in verdicts):
        return []
    if len({verdict.score for verdict in verdicts if verdict.correct}) == 1:
        return []
    return ["Scores go above 1, and any from 1 up counts as right. Go by the mean score."]


def correctness(verdict: Verdict) -> float:
    return verdict.correct


def task_means(groups: Sequence[Group], measure: Callable[[Verdict], float]) -> dict[str, float]:
    """By task id, for the tasks with at least one judged attempt."""
    judged = {g.task.id: [measure(v) for v in g.verdicts if not v.failed] for g in groups}
    return {task: fmean(values) for task, values in judged.items() if values}


def paired_gain(
    before: Sequence[Group],
    after: Sequence[Group],
    measure: Callable[[Verdict], float] = correctness,
) -> Interval | None:
    """Over the tasks that were judged on both sides, if there are any."""
    old, new = task_means(before, measure), task_means(after, measure)
    differences = [new[task] - old[task] for task in old if task in new]
    if not differences:
        return None
    values = [*old.values(), *new.values()]
    return paired_interval(differences, 1 if measure is correctness else max(values) - min(values))
