"""Evaluation during training, on tasks that are neither trained on nor reported."""

from collections.abc import Awaitable, Callable, Sequence

from etude.core.attempt import Group
from etude.core.progress import Tracker
from etude.core.task import Task
from etude.evaluation.scores import Score, score_groups, verdicts_of
from etude.evaluation.solver import require_working_checker
from etude.store.database import Database

PHASE = "validation"

Examine = Callable[[Sequence[Task]], Awaitable[list[Group]]]


def stored_scores(database: Database) -> dict[int, Score]:
    """By step, in order."""
    return {step: score_groups(database.groups(PHASE, step)) for step in database.counts(PHASE)}


class Validation:
    def __init__(self, tasks: Sequence[Task], examine: Examine, database: Database) -> None:
        self._tasks, self._examine, self._database = tasks, examine, database
        self.scores: dict[int, Score] = {}

    @property
    def best(self) -> int | None:
        """The trained step with the highest mean score; of equal ones, the latest."""
        steps = [step for step in self.scores if step]
        return max(steps, key=lambda step: (self.scores[step].mean_score, step), default=None)

    def restore(self) -> None:
        self.scores = stored_scores(self._database)

    async def measure(self, step: int, tracker: Tracker) -> None:
        if not self._tasks or step in self.scores:
            return
        with self._database.timing("evaluating"):
            groups = await self._examine(self._tasks)
        require_working_checker(verdicts_of(groups))
        self._database.add_groups(PHASE, step, "validation", groups)
        self.scores[step] = score = score_groups(groups)
        metrics = {"validation/accuracy": score.accuracy, "validation/reward": score.mean_score}
        tracker.log(step, metrics)
