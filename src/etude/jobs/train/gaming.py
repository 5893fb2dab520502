"""Watches a run for gaming of its reward, and puts what it finds into the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Self

from etude.checkers.specs import may_be_gamed
from etude.core.attempt import Group
from etude.core.step import PARTS, Step
from etude.core.text import excerpt, shortened
from etude.evaluation.gaming.cheap_replies import KINDS
from etude.evaluation.gaming.drift import LONGEST_EXAMPLE, Drift, Gaming
from etude.evaluation.gaming.search import best_cheap_replies, is_relative
from etude.evaluation.gaming.traits import measure_traits
from etude.evaluation.grouping import Grouping
from etude.jobs.results import Baseline, CheapBaseline, TrainResult
from etude.jobs.train import verdicts
from etude.jobs.train.context import TrainContext
from etude.store.database import Database
from etude.tasks.splitting import shuffled

WINDOW = 3
"""The first so many steps are compared with the latest, every so many steps."""
BASELINE_TASKS = 400
MEASURE_OF = {
    "repetition": "repetition_share",
    "copying": "copying_share",
    "sameness": "sameness_share",
    "padding": "reply_words",
    "empty": "reply_words",
}


def _key(gaming: Gaming) -> tuple[str, str]:
    return gaming.kind, gaming.part


def _lasts(gaming: Gaming, steps: Sequence[Step]) -> bool:
    """Whether these steps are nearer to where it had got than to where it began."""
    name = MEASURE_OF.get(gaming.kind, PARTS + gaming.part)
    if not (values := [abs(step.measures[name]) for step in steps if name in step.measures]):
        return False
    return abs(fmean(values) - abs(gaming.after)) < abs(fmean(values) - abs(gaming.before))


class GamingWatch:
    """It does nothing for a reward that only compares a reply with its reference."""

    def __init__(self, context: TrainContext, database: Database, since: int) -> None:
        """The steps up to `since` were rewarded by another version of the checker."""
        self._context, self._database, self._since = context, database, since
        self._is_on = context.settings.command == "train" and may_be_gamed(context.job.specs)
        self.is_relative = False
        self._found: list[tuple[int, Gaming]] = []

    @classmethod
    async def of(cls, context: TrainContext, database: Database, since: int) -> Self:
        watch, task = cls(context, database, since), context.job.splits.train[0]
        watch.is_relative = watch._is_on and await is_relative(context.checker, task)
        return watch

    @property
    def _may_probe(self) -> bool:
        """Whether the checker is tried on replies that no model gave."""
        return self._is_on and self._context.settings.audit and not self.is_relative

    def measure(self, groups: Sequence[Group]) -> Mapping[str, float]:
        return measure_traits(groups) if self._is_on else {}

    async def after_step(self, step: Step, groups: Sequence[Group]) -> bool:
        """A callback that never ends the run. It warns of each kind once."""
        if not (self._is_on and groups) or step.step % WINDOW:
            return False
        for gaming in await self._in_training(step.step):
            if all(_key(gaming) != _key(earlier) for _, earlier in self._found):
                shown = ", ".join(excerpt(example.reply) for example in gaming.examples)
                self._context.progress.warn(
                    f"The model may be gaming the reward: {gaming.message}. For example: {shown}."
                )
            self._found.append((step.step, gaming))
        return False

    async def cheap_baselines(
        self, before: Sequence[Group], after: Sequence[Group], grouping: Grouping
    ) -> dict[str, CheapBaseline]:
        """They are chosen on the tasks that they are scored on, which can only flatter them."""
        if not self._may_probe:
            return {}
        tasks = shuffled(self._context.job.splits.test, 0)
        with self._database.timing("comparing"):
            cheap = await best_cheap_replies(self._context.checker, tasks, BASELINE_TASKS)
        found = {}
        for kind, groups in cheap.items():
            if baseline := Baseline.of(groups, before, after, grouping):
                example = shortened(groups[0].attempts[0].reply, LONGEST_EXAMPLE)
                found[kind] = CheapBaseline(**vars(baseline), name=KINDS[kind], example=example)
        return found

    async def with_findings(self, result: TrainResult) -> TrainResult:
        """Of the model that is kept: on the held-out tasks, in its last steps of training, and
        in earlier steps if it has not gone back since."""
        if not (self._is_on and result.best_step):
            return result
        stored = self._database.groups
        held_out = await self._drift(stored("before", 0), stored("after", len(result.steps)))
        found: dict[tuple[str, str], Gaming] = {}
        kept_steps = result.steps[: result.best_step][-WINDOW:]
        earlier = [g for step, g in reversed(self._found) if step <= result.best_step]
        lasting = [gaming for gaming in earlier if _lasts(gaming, kept_steps)]
        for gaming in held_out + await self._in_training(result.best_step) + lasting:
            found.setdefault(_key(gaming), gaming)
        every = list(found.values())
        return replace(result, gaming=every, verdict=result.verdict + verdicts.on_gaming(every))

    async def _in_training(self, last_step: int) -> list[Gaming]:
        steps = [step for step in self._database.counts("train") if self._since < step <= last_step]
        if len(steps) < 2 * WINDOW:
            return []
        early, late = (
            [group for step in window for group in self._database.groups("train", step)]
            for window in (steps[:WINDOW], steps[-WINDOW:])
        )
        return await self._drift(early, late)

    async def _drift(self, early: Sequence[Group], late: Sequence[Group]) -> list[Gaming]:
        check = self._context.checker if self._may_probe else None
        return await Drift(early, late, check).findings()
