"""The `action` checker: OpenCUA's offline score of one step on a screen."""

import math
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.screen_actions import POINTING, ScreenAction, action_in
from etude.core.task import Task
from etude.core.text import spelled_list
from etude.core.thinking import without_thinking

TARGET_BOX = "target_box"
NEAR, DECAY, ALIKE = 0.01 * math.sqrt(2), 120, 0.8


def step_score(given: ScreenAction, wanted: ScreenAction, box: Sequence[float] = ()) -> float:
    """Unlike OpenCUA's, a scroll must go the right way, or it would be a free reward."""
    if given.name != wanted.name:
        return 0.0
    if given.name in POINTING:
        x, y = given.point
        if box and box[0] <= x <= box[2] and box[1] <= y <= box[3]:
            return 1.0
        return math.exp(-DECAY * max(0.0, math.dist(given.point, wanted.point) - NEAR))
    if given.name == "write":
        texts = (action.text.strip().lower() for action in (given, wanted))
        return min(1.0, Levenshtein.normalized_similarity(*texts) / ALIKE)
    if given.name == "scroll":
        return float(given.clicks * wanted.clicks > 0)
    return float(set(given.keys) == set(wanted.keys) and given.text == wanted.text)


def _size(task: Task) -> tuple[int, int]:
    """Without an image that was opened, only fractions can be read."""
    return task.images[-1].size if task.images and task.images[-1].size[0] else (1, 1)


def _box(task: Task) -> Sequence[float]:
    box = spelled_list(task.fields.get(TARGET_BOX) or [])
    is_list = isinstance(box, list) and len(box) in (0, 4)
    if not (is_list and all(isinstance(n, int | float) and 0 <= n <= 1 for n in box)):
        raise ValueError(f"its {TARGET_BOX} is not [x1, y1, x2, y2], in fractions of the screen")
    return list(box)


class ActionChecker(Checker):
    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        size = _size(task)
        try:
            given = action_in(without_thinking(attempt.reply), size)
        except ValueError as error:
            return Verdict(0.0, Outcome.NO_ANSWER, reason=str(error))
        score = max(step_score(given, action_in(a, size), _box(task)) for a in task.answers)
        return Verdict(score, Outcome.RIGHT if score == 1 else Outcome.WRONG, given.spelled(3))

    def validate(self, task: Task) -> None:
        try:
            _box(task)
            for answer in task.answers or [""]:
                action_in(answer, _size(task))
        except ValueError as error:
            raise InputError(f"{task.origin}: the action checker cannot use it: {error}.") from None
