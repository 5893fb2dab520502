"""What the public functions return. `to_dict()` is what `--json` prints."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from etude.core.attempt import Verdict
from etude.core.step import Step
from etude.evaluation.scores import Score
from etude.stats.intervals import Interval


@dataclass(frozen=True)
class Baseline:
    """Something that the trained model should beat, and its paired gain over that."""

    accuracy: float
    gain: Interval | None


@dataclass(frozen=True)
class Change:
    """One held-out task, and the replies before and after training."""

    prompt: str
    answer: str | None
    before: str
    after: str
    right_before: bool
    right_after: bool


@dataclass(frozen=True)
class TrainResult:
    """What a run achieved. With no held-out tasks, the fields that need them are None.

    Attributes:
        run: The run folder.
        model: The folder of the trained model, which plain transformers loads.
        system: The system prompt that it was trained with, and should be used with.
        checker: The checkers that were used.
        reference_share: The share of groups that learned from their reference, if that was on.
        before: The starting model's greedy replies to the held-out tasks.
        after: The trained model's.
        gain: The paired gain in accuracy.
        score_gain: The paired gain in mean score, where scores are more than right or wrong.
        lenient: The starting model, with ample tokens and lenient grading.
        constant: The best single reply to all tasks.
    """

    run: Path
    model: Path
    system: str | None
    checker: list[str]
    steps: list[Step]
    warnings: list[str]
    reference_share: float | None
    before: Score | None = None
    after: Score | None = None
    gain: Interval | None = None
    score_gain: Interval | None = None
    lenient: Baseline | None = None
    constant: Baseline | None = None
    examples: tuple[Change, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"run": str(self.run), "model": str(self.model)}


@dataclass(frozen=True)
class GradeResult(Score):
    """The score of a file of replies, and the verdict on each row, in order."""

    checker: list[str]
    verdicts: list[Verdict]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"verdicts": [verdict_fields(verdict) for verdict in self.verdicts]}


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    return {
        "correct": verdict.correct,
        "outcome": verdict.outcome.value,
        "extracted": verdict.extracted,
        "score": None if verdict.failed else verdict.score,
        "reason": verdict.reason,
    }
