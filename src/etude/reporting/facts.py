"""Reads from a run folder all that the report is made of."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from etude.core.attempt import Group
from etude.core.step import SampledStep, Step
from etude.core.task import Task
from etude.evaluation.evaluator import PHASE
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import Score
from etude.experience.findings import Calibration
from etude.store.database import Database
from etude.store.fitted import facts_of
from etude.store.record import RunRecord, RunType
from etude.store.run import CALIBRATION, LINEAGE, STRATEGIES, RunFolder
from etude.training.validation import stored_scores

MAX_TRAINING_ATTEMPTS, MAX_VALIDATION_ATTEMPTS = 3000, 1000


@dataclass(frozen=True)
class Facts:
    """
    Attributes:
        result: None while the run has not finished.
        before: The starting model's attempts at the held-out tasks, or at a sample of them.
        supervised: By its last step, those of the supervised start, if there was one.
        final: The trained model's attempts at the held-out tasks, or an evaluation's.
        latest: The newest greedy attempts: `final`, or else the last validation's.
        training, validating: The groups of some steps, spread over the run.
        total: How many tasks are held out, or are to be evaluated.
        attempts: How many are stored for training, validation and the held-out tasks.
        strategies: Those that this evaluation was compared with, and itself.
    """

    name: str
    record: RunRecord
    result: dict[str, Any] | None
    steps: list[Step]
    validation: dict[int, Score]
    validation_loss: dict[int, float]
    total: int
    times: dict[str, float]
    learned_from: list[Task]
    before: list[Group]
    supervised: dict[int, list[Group]]
    final: list[Group]
    latest: list[Group]
    training: dict[int, list[Group]]
    validating: dict[int, list[Group]]
    attempts: int
    calibration: Calibration | None
    strategies: list[dict[str, Any]]
    lineage: list[dict[str, Any]]

    @property
    def sampled(self) -> list[SampledStep]:
        return [step for step in self.steps if isinstance(step, SampledStep)]

    @property
    def is_search(self) -> bool:
        """Whether a group is a greedy reply and then a search, and not several samples."""
        return self.record.method == "expert-iteration"

    @property
    def supervised_steps(self) -> int:
        """Those before the steps that sample, or 0 if the run has only one kind."""
        return self.sampled[0].step - 1 if self.sampled else 0

    @property
    def is_before_sampled(self) -> bool:
        return 0 < len(self.before) < len(self.final)

    @property
    def whole_before(self) -> list[Group]:
        """Empty for a sample, which has too few tasks of each label or field to stand beside
        `final`."""
        return [] if self.is_before_sampled else self.before

    @property
    def grouping(self) -> Grouping:
        return Grouping.of(self.record)

    @property
    def is_training(self) -> bool:
        return self.record.run_type is RunType.TRAIN

    @property
    def is_probe(self) -> bool:
        return self.record.run_type is RunType.PROBE


def read_facts(folder: RunFolder, *, is_brief: bool = False) -> Facts:
    """`is_brief` leaves out the tasks and attempts that no curve needs."""
    record, result = folder.record(), folder.result()
    fitted, parent = facts_of(folder, CALIBRATION), RunFolder(folder.path.absolute().parent)
    strategies, lineage = [], []
    if (parent.path / STRATEGIES).is_file():
        strategies = parent.read_file(STRATEGIES)["table"]
    if (folder.path / LINEAGE).exists():
        lineage = folder.read_file(LINEAGE)["versions"]
    with folder.database() as database:
        steps = [Step.from_metrics(*item) for item in database.metrics().items()]
        validation, before = stored_scores(database), database.groups("before", 0)
        if record.run_type is not RunType.TRAIN:
            final = database.groups(PHASE, 0)
        else:
            final = database.groups("after", len(result["steps"])) if result else []
        counts = {} if is_brief else database.counts("train")
        validations = {} if is_brief else database.counts("validation")
        held_out = sum(len(group.attempts) for group in before + final)
        return Facts(
            name=folder.path.resolve().name,
            record=record,
            result=result,
            steps=steps,
            validation=validation,
            validation_loss=database.validation_losses(),
            total=0 if is_brief else len(database.tasks("test")),
            times=database.times(),
            learned_from=[] if is_brief else database.tasks("train") + database.tasks("validation"),
            before=before,
            supervised={n: database.groups("supervised", n) for n in database.counts("supervised")},
            final=final,
            latest=final or database.groups("validation", max(validation, default=0) or -1),
            training=_spread(database, "train", counts, MAX_TRAINING_ATTEMPTS),
            validating=_spread(database, "validation", validations, MAX_VALIDATION_ATTEMPTS),
            attempts=sum(counts.values()) + sum(validations.values()) + held_out,
            calibration=Calibration.of(fitted["measured"]) if fitted else None,
            strategies=strategies,
            lineage=lineage,
        )


def _spread(
    database: Database, phase: str, counts: dict[int, int], most: int
) -> dict[int, list[Group]]:
    """Evenly spaced steps, the first and the last among them, up to `most` attempts."""
    if not (steps := list(counts)):
        return {}
    n = min(len(steps), max(2, most // max(counts.values())))
    chosen = [steps[round(i * (len(steps) - 1) / max(1, n - 1))] for i in range(n)]
    limit = most // n
    return {step: _first_groups(database.groups(phase, step), limit) for step in chosen}


def _first_groups(groups: list[Group], max_attempts: int) -> list[Group]:
    totals = accumulate(len(group.attempts) for group in groups)
    return groups[: max(1, sum(total <= max_attempts for total in totals))]
