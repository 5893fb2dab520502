"""Answers with the mean box of each common label, without looking at the image."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from etude.core.regions import Box, Region, regions_in
from etude.core.task import Task


class MeanBox:
    """For each question apart, where the training tasks have it."""

    name = "the mean box of each label"
    kind: Literal["regions"] = "regions"

    def __init__(self, tasks: Sequence[Task]) -> None:
        by_prompt = defaultdict(list)
        for task in tasks:
            by_prompt[task.prompt].append(task)
        self._usual = _reply_for(tasks)
        self._replies = {prompt: _reply_for(own) for prompt, own in by_prompt.items()}

    def replies(self, tasks: Sequence[Task]) -> list[str]:
        return [self._replies.get(task.prompt, self._usual) for task in tasks]

    def seconds_per_answer(self, tasks: Sequence[Task]) -> float:
        started = time.perf_counter()
        self.replies(tasks[:1])
        return time.perf_counter() - started


def _reply_for(tasks: Sequence[Task]) -> str:
    """With the labels that occur at least once in two tasks."""
    boxes: dict[str, list[Box]] = defaultdict(list)
    for task in tasks:
        for region in regions_in(json.loads(task.answers[0])):
            boxes[region.labels[0]].append(region.box)
    means = [
        Region((label,), tuple(np.mean(own, 0).round(3).tolist())).as_dict()
        for label, own in boxes.items()
        if 2 * len(own) >= len(tasks)
    ]
    return json.dumps(means, ensure_ascii=False)
