"""What a command has settled for its loop. The loop itself knows no command and no method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etude.api.learning.assignment import Assignment
from etude.api.learning.settings import LearnSettings
from etude.checkers.base import Checker
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampler, TokenSequence
from etude.core.text import count
from etude.engine.model import LocalModel
from etude.training.optimiser import Optimiser
from etude.training.seams import Loss, Part, Stage
from etude.training.study import Item, Study
from etude.training.validation import Examine


@dataclass(frozen=True)
class Programme:
    stages: Sequence[Stage]
    parts: Mapping[str, Part] = field(default_factory=dict)
    strategy: str = "once"
    sampler: Sampler | None = None
    """What answers, if that is not simply the model."""
    save: Callable[[Path], None] | None = None
    """What writes the result, if that is not simply the model."""
    examine: Examine | None = None
    """What judges held-out tasks, if that is not the checker on the model's replies."""
    held_out: Sequence[TokenSequence] = ()
    """Given replies or passages, whose likelihood is measured before and after."""
    review: Callable[[], Any] | None = None
    """Called with the weights that are kept. It awaits to more findings for the result."""
    findings: dict[str, Any] = field(default_factory=dict)
    warm_start: bool = False
    """Whether the first stage only prepares for the second, and is measured as a baseline."""


@dataclass(frozen=True)
class Workshop:
    """What a programme is made with."""

    assignment: Assignment
    model: LocalModel
    sampler: Sampler
    checker: Checker
    optimiser: Optimiser
    progress: Progress

    @property
    def settings(self) -> LearnSettings:
        return self.assignment.settings

    def fitting(self, items: Sequence[Item], noun: str) -> list[Item]:
        """Without those that are too long, since none is ever shortened."""
        kept = [item for item in items if item and all(map(self.fits, item))]
        if not kept:
            raise InputError(f"Every {noun} is too long for the model's context or for the memory.")
        if long := sum(map(bool, items)) - len(kept):
            self.progress.warn(
                f"Left out {count(long, noun)}, too long for the context or the memory."
            )
        return kept

    def fits(self, sequence: TokenSequence) -> bool:
        length = len(sequence.ids)
        return length <= (self.model.context or length) and self.model.has_room(length)

    def study(self, label: str, items: Sequence[Item], loss: Loss) -> Stage:
        """`--steps` of them, or else `--epochs`."""
        settings = self.settings
        assert settings.lr is not None
        per_step, updates = settings.prompts_per_step, settings.updates_per_batch
        study = Study(items, loss, self.model, self.optimiser, per_step, updates, settings.seed)
        return Stage(label, settings.steps_for(len(items)), settings.lr, study.prepare)
