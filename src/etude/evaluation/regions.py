"""gPQ as PANORAMA pools it over images, where an image weighs as much as it has regions."""

import json
from collections.abc import Sequence

import numpy as np

from etude.checkers.regions import is_of_regions
from etude.core.attempt import Verdict
from etude.core.task import Task
from etude.stats.clusters import ClusterSums
from etude.stats.intervals import Interval
from etude.tasks.region_answers import has_regions


def kinds_of_regions(judged: Sequence[tuple[Task, Verdict]]) -> set[str]:
    """The kinds of task that the regions checker judged. Where no reply could be read, no verdict
    shows that, and the references decide."""
    kinds = {task.kind for task, verdict in judged if is_of_regions(verdict)}
    read = {task.kind for task, verdict in judged if verdict.extracted is not None}
    unread = [task for task, _ in judged if task.kind not in read and task.images]
    return kinds | {task.kind for task in unread if has_regions(task.answer)}


def pooled_gpq(judged: Sequence[tuple[Task, Verdict, int]]) -> Interval | None:
    """From each attempt's task, verdict and cluster. None unless the regions checker alone judged
    some. A reply that was cut off, or cannot be read, has no regions."""
    kinds = kinds_of_regions([(task, verdict) for task, verdict, _ in judged])
    quality, regions, clusters = [], [], []
    for task, verdict, cluster in judged:
        if task.kind not in kinds:
            continue
        is_read = is_of_regions(verdict)
        given = json.loads(verdict.extracted or "[]") if is_read else []
        wanted = json.loads(task.answers[0])
        if size := len(given) + (len(wanted) if isinstance(wanted, list) else 1):
            quality.append(verdict.score * size if is_read else 0.0)
            regions.append(size)
            clusters.append(cluster)
    if not regions:
        return None
    sums, sizes = (ClusterSums.of(each, clusters).sums for each in (quality, regions))
    found = ClusterSums(sums, sizes).mean_interval()
    return Interval(found.value, *np.clip([found.low, found.high], 0, 1).tolist())
