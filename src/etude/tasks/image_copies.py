"""Links between the tasks whose images are the same or near copies, by their places."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from etude.core.images import Image
from etude.core.task import Task
from etude.tasks.graph import Link

MOST_DIFFERENCE = 6
"""Of 255, in any colour of any cell of two thumbnails. Resizing or saving again stays below it."""
SEARCHED_VALUES, NEIGHBOURS = 12, 8
FEW_TASKS = 8


def asked_about(task: Task) -> tuple[Image, ...]:
    """The images of the last message that has any. Earlier ones may be examples for all tasks."""
    return next((m.images for m in reversed(task.messages) if m.images), ())


def own_images(tasks: Sequence[Task]) -> list[tuple[int, Image]]:
    """With their tasks' places. One that most tasks show is an example or a reference."""
    shown = [(place, i) for place, task in enumerate(tasks) for i in dict.fromkeys(task.images)]
    uses = Counter(image for _, image in shown)
    return [pair for pair in shown if uses[pair[1]] <= max(FEW_TASKS, len(tasks) / 2)]


def links_by_likeness(images: Sequence[tuple[int, Image]]) -> list[Link]:
    """Each is compared only with its nearest by a few of the values, so that the work does not grow
    with the square of their number."""
    first: dict[bytes, int] = {}
    links = [(first.setdefault(i.thumbnail, place), place) for place, i in images if i.thumbnail]
    if len(first) > 1:
        from scipy.spatial import KDTree

        owners = np.array(list(first.values()))
        values = np.array([np.frombuffer(thumbnail, np.uint8) for thumbnail in first], np.int16)
        by_spread = values.std(0, dtype=np.float32).argsort()[::-1]
        points = values[
            :, by_spread[: len(by_spread) // 2 : len(by_spread) // 2 // SEARCHED_VALUES]
        ]
        _, nearest = KDTree(points).query(
            points, k=NEIGHBOURS, eps=0.5, p=np.inf, distance_upper_bound=2 * MOST_DIFFERENCE
        )
        for others in nearest.T:
            (rows,) = (others < len(values)).nonzero()
            rows = rows[np.abs(values[rows] - values[others[rows]]).max(1) <= MOST_DIFFERENCE]
            links += zip(owners[rows].tolist(), owners[others[rows]].tolist(), strict=True)
    return [(one, other) for one, other in links if one != other]
