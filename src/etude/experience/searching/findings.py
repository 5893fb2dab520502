"""What the trials show, task by task: a winner's gain, and which settings mattered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from etude.stats.clusters import ClusterSums, covering
from etude.stats.intervals import Interval
from etude.stats.paired import LEVEL, across_seeds
from etude.store.contribution import Finding, Node, Trial, Value


@dataclass(frozen=True)
class Effect:
    """What one value of a setting adds to the validation score, over its default.

    Attributes:
        setting: Its name.
        value: The value.
        trials: How many had it.
        gain: With its 95% interval over the tasks, which allows neither for seeds nor for
            there being many effects.
        is_separable: False if it only ever changed along with others, which then share the gain.
    """

    setting: str
    value: Value
    trials: int
    gain: Interval
    is_separable: bool

    @property
    def finding(self) -> str:
        if not self.is_separable:
            return "only changed along with others"
        if self.gain.low > 0:
            return "better"
        return "worse" if self.gain.high < 0 else "within noise"


def measured(nodes: Iterable[Node], tasks: int) -> list[tuple[Node, Trial]]:
    """The trials that have a score for each of so many validation tasks."""
    return [
        (node, trial)
        for node in nodes
        if (trial := node.content.trial) and len(trial.scores) == tasks
        if node.content.metric is not None
    ]


def on_one_floor(nodes: Sequence[Node]) -> list[Node]:
    """What was cut off gets the lowest score of any trial, also of a later one. Or else, where
    scores are below 0, a trial would win by finishing no reply."""
    trials = (node.content.trial for node in nodes)
    lowest = min([0.0, *(score for trial in trials if trial for score in trial.scores)])
    return [_with_floor(node, lowest) for node in nodes]


def _with_floor(node: Node, lowest: float) -> Node:
    trial = node.content.trial
    if not (lowest and trial and trial.scores and trial.unscored):
        return node
    unscored = set(trial.unscored)
    scores = [lowest if at in unscored else score for at, score in enumerate(trial.scores)]
    changes = {"metric": fmean(scores), "trial": trial.model_copy(update={"scores": scores})}
    return replace(node, content=node.content.model_copy(update=changes))


def _span(scores: Sequence[Sequence[float]]) -> float:
    return max(1.0, float(np.ptp(scores)))


def verified_gain(
    winner: Sequence[Sequence[float]], defaults: Sequence[Sequence[float]], clusters: Sequence[int]
) -> tuple[Interval, Finding]:
    """Each side has the scores of its runs. The first of each led to the choice, so those tell only
    how much seeds differ, and the gain is that of the later ones."""
    span = _span([*winner, *defaults])
    gain, p = across_seeds(defaults[1:] or defaults, winner[-1:], span, clusters)
    of_all, p_of_all = across_seeds(defaults, winner, span, clusters)
    low, high = (gain.value + end - of_all.value for end in (of_all.low, of_all.high))
    gain = covering(gain, Interval(gain.value, max(-span, low), min(span, high)))
    if gain.low > 0 and max(p, p_of_all) < LEVEL:
        return gain, "confirmed"
    return gain, "partial" if gain.value > 1e-9 else "failed"


def effects(nodes: Iterable[Node], clusters: Sequence[int]) -> list[Effect]:
    """By least squares, with a term for each value, and the largest first. Where each trial changes
    one thing, that is its paired gain over its parent."""
    trials = measured(nodes, len(clusters))
    changes = [node.content.settings for node, _ in trials]
    terms = list(dict.fromkeys(pair for each in changes for pair in each.items()))
    if not terms:
        return []
    has = np.array([[pair in each.items() for pair in terms] for each in changes], float)
    scores = [trial.scores for _, trial in trials]
    centred = has - has.mean(axis=0)
    inverse = np.linalg.pinv(centred)
    by_task = (inverse @ np.array(scores)).round(12)
    found = [
        Effect(
            setting=name,
            value=value,
            trials=int(has[:, place].sum()),
            gain=ClusterSums.of(by_task[place], clusters).gain_interval(_span(scores)),
            is_separable=bool(inverse[place] @ centred[:, place] > 1 - 1e-6),
        )
        for place, (name, value) in enumerate(terms)
    ]
    return sorted(found, key=lambda effect: -abs(effect.gain.value))
