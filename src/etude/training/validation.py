"""Evaluation during training, on tasks that are neither trained on nor reported."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from etude.core.attempt import Group
from etude.core.progress import Progress, Tracker
from etude.core.step import PARTS
from etude.core.task import Task
from etude.evaluation.scores import Score, mean_scores, score_groups
from etude.store.database import VALIDATION_LOSS, Database

PHASE = "validation"
TIE_DIGITS = 9
"""Mean scores that differ only by the rounding of their sums are equal."""

Evaluate = Callable[[Sequence[Task], Callable[[], None]], Awaitable[list[Group]]]
"""Takes the tasks, and what to call after each attempt."""


def validation_split(database: Database) -> str:
    """A run that was stored without validation tasks goes on with a sample of its training ones."""
    return "validation" if database.tasks("validation", limit=1) else "train"


def stored_scores(database: Database) -> dict[int, Score]:
    """By step, in order."""
    return {step: score_groups(database.groups(PHASE, step)) for step in database.counts(PHASE)}


@dataclass
class Validation:
    """Measures steps, and says which is the best. With no tasks and no loss, it measures none."""

    database: Database
    tasks: Sequence[Task] = ()
    evaluate: Evaluate | None = None
    measure_loss: Callable[[], Awaitable[float]] | None = None
    incumbent: int = 0
    """The step that stays unless it is beaten: the start, or that of a finished model."""
    split: str = PHASE
    """Of the tasks. Training tasks can show that a model broke, and nothing more."""
    is_relative: bool = False
    """Whether the reward compares attempts. A lone reply may then always score the same, and a tie
    is no reason to keep the starting model."""
    first_step: int = 0
    """The earliest that is measured, and so can be kept."""
    scores: dict[int, Score] = field(default_factory=dict)
    losses: dict[int, float] = field(default_factory=dict)
    _judged: dict[int, list[Group]] = field(default_factory=dict)
    _means: dict[int, float] = field(default_factory=dict)

    @property
    def steps(self) -> set[int]:
        """Those that have been measured."""
        return self.scores.keys() | self.losses.keys()

    @property
    def is_on(self) -> bool:
        return bool(self.tasks or self.measure_loss)

    def best_of(self, steps: Iterable[int]) -> int | None:
        """The measured one with the highest mean score, and then the lowest loss. Of equal ones
        the incumbent, or else the latest."""
        measured = self.steps.intersection(steps)
        compares_losses = measured <= self.losses.keys()

        def merit(step: int) -> tuple[float, float, bool, int]:
            score = round(self._means[step], TIE_DIGITS) if self._means else 0.0
            loss = self.losses[step] if compares_losses else 0.0
            stays = step == self.incumbent and self.split == PHASE
            return score, -loss, stays and not (self.is_relative and step == 0), step

        return max(measured, key=merit, default=None)

    def beats(self, step: int, other: int) -> bool:
        """By its mean score."""
        if not {step, other} <= self._means.keys():
            return False
        return round(self._means[step] - self._means[other], TIE_DIGITS) > 0

    def restore(self) -> None:
        for step in self.database.counts(PHASE):
            self._add(step, self.database.groups(PHASE, step))
        self.losses = self.database.validation_losses()

    async def measure(self, step: int, tracker: Tracker, progress: Progress) -> None:
        if not self.is_on or step in self.steps or step < self.first_step:
            return
        groups: list[Group] = []
        metrics: dict[str, float] = {}
        with self.database.timing("evaluating"):
            if self.tasks and self.evaluate:
                progress.begin("Validating", len(self.tasks))
                groups = await self.evaluate(self.tasks, progress.advance)
            if self.measure_loss:
                metrics[VALIDATION_LOSS] = await self.measure_loss()
        self.database.add_groups(PHASE, step, self.split, groups, metrics)
        if metrics:
            self.losses[step] = metrics[VALIDATION_LOSS]
        if groups:
            self._add(step, groups)
            metrics["validation/accuracy"] = self.scores[step].accuracy
            metrics["validation/reward"] = self.scores[step].mean_score
            for name, mean in self.scores[step].parts.items():
                metrics[f"validation/{PARTS}{name}"] = mean
        tracker.log(step, metrics)

    def _add(self, step: int, groups: Sequence[Group]) -> None:
        """A later step's lowest score may change what an earlier one's cut-off replies count as."""
        self.scores[step] = score_groups(groups)
        self._judged[step] = [replace(group, attempts=()) for group in groups]  # To save memory.
        means = mean_scores(list(self._judged.values()))
        self._means = dict(zip(self._judged, means, strict=True))
