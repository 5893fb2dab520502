"""Links between the tasks whose images are near copies, by their places."""

from collections.abc import Sequence

import numpy as np

from etude.core.images import Image
from etude.core.task import Task
from etude.tasks.graph import Link

MOST_DIFFERENCE = 6
"""Of 255, in any colour of any cell of two thumbnails. Resizing or saving again stays below it."""


def asked_about(task: Task) -> tuple[Image, ...]:
    """The images of the last message that has any. Earlier ones may be examples for all tasks."""
    return next((m.images for m in reversed(task.messages) if m.images), ())


def links_by_likeness(tasks: Sequence[Task]) -> list[Link]:
    """Each image is linked to its nearest, so the work does not grow with the square of a family
    of copies."""
    places = {image: place for place, task in enumerate(tasks) for image in asked_about(task)}
    if len(places) < 2:
        return []
    from scipy.spatial import KDTree

    first: dict[bytes, int] = {}
    links = [(first.setdefault(image.thumbnail, place), place) for image, place in places.items()]
    points = np.array([np.frombuffer(thumbnail, np.uint8) for thumbnail in first], float)
    distances, nearest = KDTree(points).query(
        points, k=[2, 3, 4], p=np.inf, distance_upper_bound=MOST_DIFFERENCE + 0.5
    )
    owners = list(first.values())
    pairs = zip(*np.isfinite(distances).nonzero(), strict=True)
    links += [(owners[row], owners[nearest[row, rank]]) for row, rank in pairs]
    return [(one, other) for one, other in links if one != other]
