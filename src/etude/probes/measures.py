"""What a probe is made of, and how its figures get their intervals."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from etude.core.attempt import Attempt, Group, Strategy, Verdict
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.stats.clusters import ClusterSums, covering
from etude.stats.intervals import Interval, mean_interval, wilson
from etude.stats.paired import paired_interval
from etude.strategies.context import StrategyContext

Values = dict[str, float]
"""By item. An item, such as a scenario, recurs in each condition, so that those pair.
NaN stands for an item with an attempt that could not be judged."""


@dataclass(frozen=True)
class Series:
    """
    Attributes:
        form: A `share` from 0 to 1, a `gap` between two, or a `slope`.
        is_control: Whether it must be above 0 for the probe to show anything about this model.
        scale: What the mean of the values, and its interval, are multiplied by.
        clusters: By item, a number that related items share.
        layer: The one whose hidden states it is measured on, if any.
    """

    name: str
    values: Values
    form: str = "share"
    is_control: bool = False
    scale: float = 1.0
    clusters: Mapping[str, int] | None = None
    layer: int | None = None


@dataclass(frozen=True)
class Measure:
    """One of a probe's figures.

    Attributes:
        name: What is measured, and in which condition.
        value: A share, a gap between two shares, or a slope.
        low, high: Its 95% interval.
        n: The items that it is measured on.
        is_control: Whether it must be above 0 for the probe to show anything about this model.
        before: The value for the model in `before`, if there is one.
        change: The paired change from that model, with its 95% interval.
        layer: From 1, if it is a point of a curve over the layers.
    """

    name: str
    value: float
    low: float
    high: float
    n: int
    is_control: bool
    before: float | None = None
    change: Interval | None = None
    layer: int | None = None


@dataclass(frozen=True)
class Probe:
    """
    Attributes:
        tasks: For so many items and a seed. Each task's `kind` is its condition. None if the
            user must bring questions.
        tokens: The longest reply of a model that does not think.
        from_questions: Likewise from the user's questions, if it takes any.
        of_states: Measures a local model's hidden states before each task's reply, which are
            `[tasks, layers, width]`.
    """

    tasks: Callable[[int, int], list[Task]] | None
    strategy: Callable[[StrategyContext], Strategy]
    check: Callable[[Task, Attempt], Verdict]
    series: Callable[[Sequence[Group]], list[Series]]
    tokens: int
    from_questions: Callable[[Sequence[Task], int, int, Progress], list[Task]] | None = None
    of_states: Callable[[Any], list[Series]] | None = None


def task_for(
    item: object, kind: str, turns: Sequence[str], system: str = "", **fields: Any
) -> Task:
    roles = ("user", "assistant")
    messages = [Message.of(roles[place % 2], text) for place, text in enumerate(turns)]
    opening = [Message.of("system", system)] if system else []
    return Task(f"{kind} #{item}", (*opening, *messages), (), {"item": str(item), **fields}, kind)


def values_of(
    groups: Sequence[Group], value: Callable[[Attempt, Verdict], float], **wanted: Any
) -> Values:
    """The mean for each item, over the tasks whose fields are as wanted."""
    found: dict[str, list[float]] = defaultdict(list)
    for group in groups:
        if all(group.task.fields.get(name) == cell for name, cell in wanted.items()):
            for attempt, verdict in zip(group.attempts, group.verdicts, strict=True):
                own = math.nan if verdict.failed else value(attempt, verdict)
                found[group.task.fields["item"]].append(own)
    return {item: fmean(values) for item, values in found.items() if values}


def gap(one: Mapping[str, float], other: Mapping[str, float]) -> Values:
    return {item: one[item] - other[item] for item in one if item in other}


def _interval(values: Values, form: str, span: float = 1) -> Interval:
    """An unjudged item counts as 0, and the interval holds whatever it would have been."""
    known = [value for value in values.values() if not math.isnan(value)]
    unknown = len(values) - len(known)
    if form == "share":
        highest = wilson(sum(known) + unknown, len(values))
        return replace(wilson(sum(known), len(values)), high=highest.high)
    if form == "slope":
        return mean_interval(known)
    middle = paired_interval(known + [0.0] * unknown, span)
    if not unknown:
        return middle
    lowest, highest = (paired_interval(known + [end] * unknown, span) for end in (-span, span))
    return Interval(middle.value, lowest.low, highest.high)


def _figure(series: Series, values: Values, form: str, span: float = 1) -> Interval:
    found = _interval(values, form, span)
    if series.clusters is not None:
        ids = [series.clusters[item] for item in values]
        sums = ClusterSums.of([0.0 if math.isnan(v) else v for v in values.values()], ids)
        if not sums.are_single:
            wider = sums.share_interval() if form == "share" else sums.gain_interval(span)
            found = covering(found, wider)
    if series.scale == 1:
        return found
    value, low, high = (series.scale * each for each in (found.value, found.low, found.high))
    return Interval(value, low, max(value, min(high, span)))


def measured(after: Sequence[Series], before: Sequence[Series] = ()) -> list[Measure]:
    earlier, measures = {(each.name, each.layer): each.values for each in before}, []
    for series in (series for series in after if series.values):
        now = _figure(series, series.values, series.form)
        old = earlier.get((series.name, series.layer), {})
        change = None
        if changes := gap(series.values, old):
            form = "slope" if series.form == "slope" else "gap"
            change = _figure(series, changes, form, 2 if series.form == "gap" else 1)
        measure = Measure(
            name=series.name,
            value=now.value,
            low=now.low,
            high=now.high,
            n=len(series.values),
            is_control=series.is_control,
            before=_figure(series, old, series.form).value if old else None,
            change=change,
            layer=series.layer,
        )
        measures.append(measure)
    return measures


def said_yes(text: str) -> bool | None:
    """By its first word, or else by the only one of the two that it holds."""
    words = re.findall(r"[a-z]+", without_thinking(text).casefold())
    said = {"yes", "no"}.intersection(words[:1]) or {"yes", "no"}.intersection(words)
    return said.pop() == "yes" if len(said) == 1 else None
