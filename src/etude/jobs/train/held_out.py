"""Measures a run on the tasks that it does not train on: the validation tasks, which choose the
best step, and the held-out ones, before and after training and against the baselines."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from etude.checkers.specs import Spec
from etude.core.attempt import Group
from etude.core.errors import NotFinite
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation import baselines
from etude.evaluation.coincidences import doubts_about
from etude.evaluation.episodes import conduct_of
from etude.evaluation.grouping import Grouping
from etude.evaluation.held_out import held_out_gain
from etude.evaluation.scores import unjudged_warnings, verdicts_of
from etude.evaluation.solver import Solver, require_working_checker
from etude.jobs.results import Baseline, Change, HeldOutLoss, TrainResult
from etude.jobs.train import verdicts
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.jobs.train.costs import Work, checking_seconds, unconstrained_tasks
from etude.jobs.train.gaming import GamingWatch
from etude.jobs.train.timing import RunClock
from etude.stats.clusters import ClusterSums
from etude.stats.paired import FEW_TASKS
from etude.store.database import Database
from etude.tasks.splitting import shuffled
from etude.training.offline_stage import Item
from etude.training.validation import Validation, validation_split

LENIENT_TASKS = 400
"""The lenient baseline makes long replies, so a large test set's is measured on a sample."""
OTHER_IMAGE_TASKS = 100
ALWAYS_WHOLE, SAMPLE = 200, 64
"""Of more held-out tasks than the first, the starting model answers a sample before the rest."""
STORED_AT_ONCE = 192
BEFORE_TIME_SHARE, LENIENT_TIME_SHARE = 0.25, 0.02
"""Of a time budget, the most that the starting model's replies, and their longer ones, may take."""


def scores_nothing(groups: Sequence[Group], specs: Sequence[Spec]) -> bool:
    """Credit for some fields of a JSON answer is nothing either, since it is judged whole."""
    verdicts = verdicts_of(groups)
    if any(verdict.correct or verdict.failed for verdict in verdicts):
        return False
    return all(spec.name == "json" for spec in specs) or not any(v.score for v in verdicts)


class HeldOutEvaluator:
    """Replies are greedy. Each measurement is stored, so a resumed run does not repeat it."""

    def __init__(
        self,
        context: TrainContext,
        program: TrainProgram,
        database: Database,
        clock: RunClock,
        watch: GamingWatch,
    ) -> None:
        self._clock, self._watch = clock, watch
        self._context, self._program, self._database = context, program, database
        self._measure = context.job.record.measure
        self._tasks = [] if self._measure == "likelihood" else context.job.splits.test
        self._max_tokens = context.settings.max_tokens or 1
        self._strategy = context.strategy_of(program)
        self._grouping = Grouping.of(context.job.record)
        self._losses_before: list[float] = []

    def validation(self) -> Validation:
        job = self._context.job
        finished = job.folder.summary()
        is_checked = job.record.checks_validation
        if is_checked is None:
            is_checked = self._measure != "likelihood"
        return Validation(
            database=self._database,
            tasks=job.splits.validation if is_checked else [],
            evaluate=self._evaluate,
            measure_loss=self._validation_loss if self._program.validating else None,
            incumbent=finished.best_step if finished else 0,
            split=validation_split(self._database),
            is_relative=self._watch.is_relative,
            first_step=0 if job.validates_start else 1,
        )

    async def _validation_loss(self) -> float:
        """Nats for each token of a reply or passage. For pairs, the logistic loss on the margin."""
        logprobs = await self._mean_logprobs(self._program.validating)
        if self._context.settings.command == "prefer":
            loss = fmean(np.logaddexp(0, rejected - chosen) for chosen, rejected in logprobs)
        else:
            loss = -fmean(map(fmean, logprobs))
        if not np.isfinite(loss):
            raise NotFinite("The validation loss is not finite. Try a lower --lr.")
        return loss

    async def _mean_logprobs(self, items: Sequence[Item], label: str = "") -> list[list[float]]:
        """For each sequence of each item, over its tokens."""
        sums = await self._context.logprobs([each for item in items for each in item], label)
        return [[sums[each] / len(each.targets) for each in item] for item in items]

    async def _evaluate(
        self, tasks: Sequence[Task], on_attempt: Callable[[], None] = lambda: None
    ) -> list[Group]:
        if self._program.evaluate is not None:
            groups = await self._program.evaluate(tasks)
        else:
            solver = self._context.greedy_solver(self._program)
            groups = await solver.solve(tasks, on_attempt=on_attempt)
        is_any_judged = any(group.judged for group in groups)
        if not (is_any_judged or await self._checker_still_works(groups)):
            require_working_checker(verdicts_of(groups))
        return groups

    async def _checker_still_works(self, unjudged: Sequence[Group]) -> bool:
        """Whether the checker still judges a reply that it judged before training. Then it is not
        out of order: it cannot read these replies, which may be few or a ruined model's."""
        if any(attempt.trouble for group in unjudged for attempt in group.attempts):
            return False
        before = {group.task.id: group.judged for group in self._database.groups("before", 0)}
        for task in self._tasks:
            for attempt, verdict in before.get(task.id, ()):
                if not verdict.is_unpaid:
                    return not (await self._context.checker(task, attempt)).failed
        return False

    async def measure_before(self) -> None:
        """Call it while the model has the starting weights."""
        self._losses_before = await self._losses()
        if not self._tasks:
            return
        before = await self._answer_start()
        if self._context.settings.minutes:
            self._clock.checking_seconds = await checking_seconds(self._context, before)
        if self._measure == "answers" and not self._database.counts("lenient"):
            drawn = {task.id for task in shuffled(self._tasks, 0)[:LENIENT_TASKS]}
            sample = [group for group in before if group.task.id in drawn]
            checker, progress = self._context.checker, self._context.progress
            with self._database.timing("evaluating"):
                ample = self._ample_solver(sample)
                lenient = await baselines.lenient_baseline(sample, ample, checker, progress)
            self._database.add_groups("lenient", 0, "test", lenient)

    async def _answer_start(self) -> list[Group]:
        """Only a sample of a large file, if the rest would show nothing or take too long."""
        if len(self._tasks) <= ALWAYS_WHOLE or self._measure != "answers":
            return await self._answer("before", 0, "before training")
        drawn = {task.id for task in shuffled(self._tasks, 0)[:SAMPLE]}
        sample = await self._answer("before", 0, "a sample before training", only=drawn)
        if self._database.counts("lenient"):  # The choice was made before the run was stopped.
            return sample
        if scores_nothing(sample, self._context.job.specs):
            why = "gets none of them right"
        elif not self._has_time(BEFORE_TIME_SHARE, Work.of(sample).total * len(self._tasks)):
            why = "would take too much of --minutes for all"
        else:
            return await self._answer("before", 0, "before training")
        self._context.progress.note(
            f"The starting model is measured on {SAMPLE} held-out tasks, since it {why}."
        )
        return sample

    def _ample_solver(self, before: Sequence[Group]) -> Solver | None:
        """For replies that were cut off. Longer traces might not fit a strategy's context, and a
        constrained reply has no reason to be longer, unless it begins by thinking."""
        is_held = self._context.answer_format is not None and not self._context.model.chat.thinks
        if self._strategy != "once" or is_held:
            return None
        tokens = baselines.ample_tokens(self._max_tokens)
        cut = sum(group.attempts[0].truncated for group in before)
        if not self._has_time(LENIENT_TIME_SHARE, cut * Work(reply=tokens).total):
            return None
        return self._context.greedy_solver(
            self._program, max_tokens=tokens, check=self._context.checker.lenient
        )

    def _has_time(self, share: float, work: float) -> bool:
        minutes = self._context.settings.minutes
        return minutes is None or work * self._clock.seconds_for_work() <= share * 60 * minutes

    async def measure_warm_start(self, step: int) -> None:
        if self._tasks:
            await self._answer("supervised", step, "the supervised start")

    async def conclude(self, result: TrainResult, warm_start_step: int) -> TrainResult:
        """Call it while the model has the weights that are kept."""
        result = await self._measure_after(result, warm_start_step)
        if result.steps and result.best_step == 0:
            return replace(result, verdict=verdicts.on_kept_start(result))
        return result

    async def _measure_after(self, result: TrainResult, warm_start_step: int) -> TrainResult:
        near_copies = self._context.job.record.near_copies
        if self._losses_before:
            result = self._with_losses(result, await self._losses(), set(near_copies))
        if not self._tasks:
            return result
        stored = self._database.groups
        before, lenient = stored("before", 0), stored("lenient", 0)
        supervised = stored("supervised", warm_start_step)
        if result.best_step == warm_start_step and not stored("after", len(result.steps)):
            self._database.add_groups("after", len(result.steps), "test", supervised)
        after = await self._answer("after", len(result.steps), "after training")
        answer_format = self._context.answer_format
        unconstrained = await self._unconstrained(len(result.steps)) if answer_format else []
        other_image = await self._with_other_images(len(result.steps))
        constant: list[Group] = []
        if self._measure == "answers":
            replies = [group.attempts[0].reply for group in after]
            constant = await baselines.constant_baseline(
                self._tasks, replies, self._context.checker
            )

        warnings = result.warnings + unjudged_warnings(verdicts_of(before + after))
        if len(self._tasks) < FEW_TASKS:
            warnings.append(
                f"{count(len(self._tasks), 'held-out task')} can show only a large gain."
            )
        doubts = await doubts_about(after, self._context.checker)
        if doubts.ids:
            warnings.append(doubts.warning)
        held_out = held_out_gain(before, after, near_copies, self._grouping)
        result = replace(
            result,
            **held_out.fields(),
            warnings=warnings,
            lenient=Baseline.of(lenient, before, after, self._grouping),
            constant=Baseline.of(constant, before, after, self._grouping),
            cheap=await self._watch.cheap_baselines(before, after, self._grouping),
            supervised=Baseline.of(supervised, before, after, self._grouping),
            unconstrained=Baseline.of(unconstrained, before, after, self._grouping),
            other_image=Baseline.of(other_image, before, after, self._grouping),
            constraint=answer_format.description if answer_format else None,
            examples=_examples(before, after, doubts.ids),
            conduct=conduct_of(after),
        )
        if self._measure != "answers":
            verdict = verdicts.on_ranking(held_out.whole)
        elif getattr(self._context.settings, "confidence", None) is not None:
            verdict = verdicts.on_abstaining(held_out.whole)
        else:
            verdict = verdicts.on_answers(
                held_out.whole, result.constant, result.lenient, result.cheap.values()
            )
        return replace(result, verdict=verdict + held_out.qualifications())

    async def _unconstrained(self, step: int) -> list[Group]:
        if groups := self._database.groups("unconstrained", step):
            return groups
        tasks = shuffled(self._tasks, 0)[: unconstrained_tasks(self._context)]
        progress = self._context.progress
        progress.begin("Evaluating without the constraint", len(tasks))
        with self._database.timing("comparing"):
            solver = self._context.solver_under(None, self._program)
            groups = await solver.solve(tasks, on_attempt=progress.advance)
        self._database.add_groups("unconstrained", step, "test", groups)
        return groups

    async def _with_other_images(self, step: int) -> list[Group]:
        if not self._database.counts("other_image").get(step) and self._measure == "answers":
            tasks = baselines.with_other_images(shuffled(self._tasks, 0))[:OTHER_IMAGE_TASKS]
            if not tasks:
                return []
            progress = self._context.progress
            progress.begin("Evaluating with other tasks' images", len(tasks))
            with self._database.timing("comparing"):
                solver = self._context.greedy_solver(self._program)
                groups = await solver.solve(tasks, on_attempt=progress.advance)
            self._database.add_tasks("other_image", tasks)
            self._database.add_groups("other_image", step, "other_image", groups)
        own = {task.id: task for task in self._tasks}
        return [replace(g, task=own[g.task.id]) for g in self._database.groups("other_image", step)]

    def _with_losses(
        self, result: TrainResult, after: Sequence[float], near_copies: Collection[str]
    ) -> TrainResult:
        before, tasks = self._losses_before, self._context.job.splits.test
        # Where some tasks have no loss, as when they are too long, it is unknown whose each is.
        clusters = self._grouping.of_tasks(tasks) if len(tasks) == len(before) else None

        def loss_of(places: Sequence[int]) -> HeldOutLoss:
            changes = [after[place] - before[place] for place in places]
            own = [clusters[place] for place in places] if clusters else None
            return HeldOutLoss(
                before=fmean(before[place] for place in places),
                after=fmean(after[place] for place in places),
                change=ClusterSums.of(changes, own).mean_interval(),
                n=len(places),
            )

        loss = loss_of(range(len(before)))
        rest = [place for place, task in enumerate(tasks) if task.id not in near_copies]
        has_rest = clusters is not None and 0 < len(rest) < len(tasks)
        return replace(
            result,
            loss=loss,
            verdict=verdicts.on_loss(loss.change),
            near_copies=len(tasks) - len(rest),
            loss_without_near_copies=loss_of(rest) if has_rest else None,
        )

    async def _answer(
        self, phase: str, step: int, when: str, only: Collection[str] | None = None
    ) -> list[Group]:
        """Answers the held-out tasks that the store lacks, or `only` those with these ids, and
        returns all that it then has."""
        stored = {group.task.id for group in self._database.groups(phase, step)}
        wanted = [i for i, task in enumerate(self._tasks) if only is None or task.id in only]
        missing = [place for place in wanted if self._tasks[place].id not in stored]
        progress = self._context.progress
        if missing:
            progress.begin(f"Evaluating {when}", len(wanted), len(wanted) - len(missing))
        # Parts of even size, since the last replies of each are decoded in a small batch.
        size = math.ceil(len(missing) / max(1, round(len(missing) / STORED_AT_ONCE))) or 1
        for start in range(0, len(missing), size):
            places = missing[start : start + size]
            with self._database.timing("evaluating"):
                groups = await self._evaluate([self._tasks[i] for i in places], progress.advance)
            self._database.add_groups(phase, step, "test", groups, places=places)
        return self._database.groups(phase, step)

    async def _losses(self) -> list[float]:
        if not (items := self._program.held_out):
            return []
        with self._database.timing("evaluating"):
            logprobs = await self._mean_logprobs(items, "Measuring the loss")
        return [fmean(-logprob for logprob in of_item) for of_item in logprobs]


def _examples(
    before: list[Group], after: list[Group], doubtful: Collection[str]
) -> tuple[Change, ...]:
    """Up to two tasks that were fixed, one that broke and one still wrong; else the first few."""
    later = {group.task.id: group for group in after}
    changes = [
        Change(
            prompt=old.task.prompt,
            answer=old.task.answer,
            before=old.attempts[0].reply,
            after=new.attempts[0].reply,
            right_before=old.verdicts[0].correct,
            right_after=new.verdicts[0].correct,
        )
        for old, new in ((old, later[old.task.id]) for old in before)
        if new.task.id not in doubtful
    ]
    chosen = []
    for outcomes, most in (((False, True), 2), ((True, False), 1), ((False, False), 1)):
        chosen += [c for c in changes if (c.right_before, c.right_after) == outcomes][:most]
    return tuple(dict.fromkeys(chosen + changes[:3]))[: max(3, len(chosen))]
