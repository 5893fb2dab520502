"""From checked attempts to scores. Every task counts, and what was not judged earns nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from etude.checkers.json_fields import has_field_credit
from etude.core.attempt import Group, Outcome, Verdict
from etude.core.scale import on_one_scale
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.fields import FieldScores, field_scores
from etude.evaluation.grouping import USUAL, Grouping
from etude.evaluation.regions import pooled_gpq
from etude.stats.clusters import ClusterSums, covering
from etude.stats.intervals import Interval, clustered_share
from etude.stats.pass_at_k import pass_at_k


@dataclass(frozen=True)
class Score:
    """How a set of replies did.

    Attributes:
        accuracy: The share that was right.
        low, high: Its 95% interval. If the checker's scale is unknown (`has_accuracy`), that
            reaches up to 1.
        n: How many tasks there were, judged or not.
        mean_score: The checker's mean score.
        outcomes: How many attempts ended in each way.
        unjudged: The attempts that could not be judged. They are not right, and have the lowest
            score: 0, or less if another attempt got less.
        complete: False if there are any.
        score_interval: Of the mean score, where scores are more than right or wrong. It is then
            the figure to go by. The json checker's credit by field does not count as that.
        parts: The mean of each part of the reward.
        groups: How many independent groups the tasks form, if that is fewer than `n`.
        fields: Precision, recall and F1 over the fields of JSON answers.
        gpq: For regions, gPQ pooled over the images, with its 95% interval.
    """

    accuracy: float
    low: float
    high: float
    n: int
    mean_score: float
    outcomes: dict[str, int]
    unjudged: int = field(default=0, kw_only=True)
    complete: bool = field(default=True, kw_only=True)
    score_interval: Interval | None = field(default=None, kw_only=True)
    parts: dict[str, float] = field(default_factory=dict, kw_only=True)
    groups: int | None = field(default=None, kw_only=True)
    fields: FieldScores | None = field(default=None, kw_only=True)
    gpq: Interval | None = field(default=None, kw_only=True)

    @property
    def has_accuracy(self) -> bool:
        """False if the checker scores beyond 1, so that nothing says which replies are right."""
        return not self.outcomes.get(Outcome.SCORED)


def score(
    by_task: Sequence[Sequence[Verdict]],
    kinds: Sequence[str] | None = None,
    clusters: Sequence[int] | None = None,
    lowest: float = 0.0,
) -> Score:
    """From each task's verdicts, kind and cluster. Every task weighs the same. `lowest` is that of
    the attempts which these are compared with."""
    verdicts = [verdict for own in by_task for verdict in own]
    counts = Counter(verdict.outcome for verdict in verdicts)
    shares = [sum(verdict.correct for verdict in own) / len(own) for own in by_task]
    share = clustered_share(shares, len(verdicts))
    if not (by_cluster := ClusterSums.of(shares, clusters)).are_single:
        share = covering(share, by_cluster.share_interval())
    lowest = min(lowest, lowest_score(verdicts))
    scores = [sum(counted_score(v, lowest) for v in own) / len(own) for own in by_task]
    graded = is_graded(verdicts) or lowest < 0
    return Score(
        accuracy=share.value,
        low=share.low,
        high=1.0 if counts[Outcome.SCORED] else share.high,
        n=len(by_task),
        mean_score=fmean(scores),
        outcomes={o.value: counts[o] for o in Outcome if counts[o] or o is not Outcome.SCORED},
        unjudged=counts[Outcome.CHECKER_FAILED],
        complete=not counts[Outcome.CHECKER_FAILED],
        score_interval=ClusterSums.of(scores, clusters).mean_interval() if graded else None,
        parts=part_means(by_task, kinds or [""] * len(by_task)),
        groups=None if by_cluster.are_single else len(by_cluster.sizes),
    )


def lowest_score(verdicts: Sequence[Verdict]) -> float:
    return min([0.0, *(verdict.score for verdict in verdicts)])


def counted_score(verdict: Verdict, lowest: float) -> float:
    """Neither failing to be judged nor being cut off may beat a wrong answer."""
    return lowest if verdict.failed or verdict.is_unpaid else verdict.score


def mean_scores(sides: Sequence[Sequence[Group]]) -> list[float]:
    """What was cut off or not judged gets the lowest score of any side. Or else, where scores are
    below 0, a side would win by finishing no reply."""
    lowest = lowest_score([verdict for side in sides for verdict in verdicts_of(side)])
    by_task = [[fmean(counted_score(v, lowest) for v in g.verdicts) for g in s] for s in sides]
    return [fmean(scores or [0.0]) for scores in by_task]


def part_scores(verdict: Verdict) -> dict[str, float]:
    """By name, if the verdict is from several checkers or from a dict."""
    return {part.name: part.score for part in verdict.parts if part.role}


def part_means(by_task: Sequence[Sequence[Verdict]], kinds: Sequence[str]) -> dict[str, float]:
    """Each over the attempts at the kinds of task that have that part."""
    scores: dict[str, list[float]] = defaultdict(list)
    checked: dict[str, set[str]] = defaultdict(set)
    unjudged: Counter[str] = Counter()
    for verdicts, kind in zip(by_task, kinds, strict=True):
        for verdict in verdicts:
            unjudged[kind] += verdict.failed
            for name, value in part_scores(verdict).items():
                scores[name].append(value)
                checked[name].add(kind)
    for name, values in scores.items():
        values += [min(0.0, *values)] * sum(unjudged[kind] for kind in checked[name])
    return {name: fmean(values) for name, values in scores.items()}


def logged_means(verdicts: Sequence[Verdict]) -> dict[str, float]:
    """Of the numbers that reward functions logged."""
    values = defaultdict(list)
    for verdict in verdicts:
        for name, value in verdict.logged.items():
            if not isinstance(value, str):
                values[name].append(value)
    return {name: fmean(own) for name, own in values.items()}


def coverage_and_errors(outcomes: Mapping[str, int]) -> tuple[float, float | None]:
    """The share of the attempts that answered, and the share of those not right. What was not
    judged flatters neither."""
    attempts = sum(outcomes.values())
    answered = attempts - outcomes.get(Outcome.ABSTAINED, 0)
    coverage = (answered - outcomes[Outcome.CHECKER_FAILED]) / attempts
    return coverage, 1 - outcomes[Outcome.RIGHT] / answered if answered else None


def score_groups(groups: Sequence[Group], grouping: Grouping = USUAL) -> Score:
    return score_clustered(groups, grouping.of_groups(groups))


def score_clustered(groups: Sequence[Group], clusters: Sequence[int], lowest: float = 0.0) -> Score:
    found = score([g.verdicts for g in groups], [g.task.kind for g in groups], clusters, lowest)
    pairs = zip(groups, clusters, strict=True)
    return _with_pooled(found, [(g.task, v, cluster) for g, cluster in pairs for v in g.verdicts])


def _with_pooled(found: Score, judged: Sequence[tuple[Task, Verdict, int]]) -> Score:
    fields = field_scores((task, verdict) for task, verdict, _ in judged)
    return replace(found, fields=fields, gpq=pooled_gpq(judged))


def score_rows(tasks: Sequence[Task], verdicts: Sequence[Verdict]) -> tuple[Score, list[Verdict]]:
    """Of a file of replies, with its verdicts as they stand once all its scores are known."""
    kinds = [task.kind for task in tasks]
    final = on_one_scale(verdicts, kinds)
    clusters = USUAL.of_tasks(tasks)
    found = score([[verdict] for verdict in final], kinds, clusters)
    return _with_pooled(found, list(zip(tasks, final, clusters, strict=True))), final


def score_by(
    groups: Sequence[Group], name: Callable[[Task], str], grouping: Grouping = USUAL
) -> dict[str, Score]:
    """A score for each name, in their order."""
    named: dict[str, list[Group]] = {}
    for group in groups:
        named.setdefault(name(group.task), []).append(group)
    return {key: score_groups(named[key], grouping) for key in sorted(named)}


def leaving_out(groups: Sequence[Group], ids: Collection[str]) -> list[Group]:
    left_out = set(ids)
    return [group for group in groups if group.task.id not in left_out]


def pass_rates(groups: Sequence[Group], samples: int) -> dict[str, float]:
    """pass@k for k = 1, 2, 4 and so on, and `samples`, over the tasks with k attempts. There is
    none on an unknown scale."""
    if any(verdict.outcome is Outcome.SCORED for verdict in verdicts_of(groups)):
        return {}
    counts = [(len(g.verdicts), sum(verdict.correct for verdict in g.verdicts)) for g in groups]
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
    """Whether results go by the scores, since those say more than right or wrong. JSON that is
    nearly right is still wrong, so its credit by field does not count."""
    others = (verdict for verdict in verdicts if not has_field_credit(verdict))
    return any(verdict.score != verdict.correct or part_scores(verdict) for verdict in others)


def unjudged_warnings(verdicts: Sequence[Verdict], advice: str = "") -> list[str]:
    if not (failures := [verdict for verdict in verdicts if verdict.failed]):
        return []
    return [
        f"{len(failures):,} of {count(len(verdicts), 'attempt')} failed ({failures[0].reason}), "
        f"and earn nothing. {advice}".strip()
    ]
