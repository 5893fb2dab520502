"""Carries out a job. It resumes by running again, with the replies that it has stored."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from etude.checkers.fingerprint import weights_stamp
from etude.checkers.specs import build_checker, files_digest
from etude.core.attempt import Attempt, Check, Group, Outcome, Verdict
from etude.core.blocking import Stopped
from etude.core.errors import CapReached, EtudeError, InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.comparison import compare_groups
from etude.evaluation.evaluator import PHASE
from etude.evaluation.grouping import Grouping
from etude.evaluation.held_out import held_out_gain
from etude.evaluation.scores import unjudged_warnings, verdicts_of
from etude.evaluation.solver import Solver
from etude.experience.rollouts import Budget, CountingSampler, RolloutRunner
from etude.jobs.improve.plan import HELD_OUT, ImproveJob, S, attempt_cost, budget_of, measuring_cost
from etude.jobs.report import write_report
from etude.jobs.results import Improvement
from etude.policy.judge import open_judge
from etude.policy.policy import Policy, open_policy
from etude.remote.budget import CappedSampler
from etude.store.calls import CachedSampler, CallCache
from etude.store.run import CALLS, RECORD, REPORT, RESULT
from etude.tasks.prompting import with_system

R = TypeVar("R", bound=Improvement)
SIDES = ("before", "after")
PENDING = "pending"
"""In the record of a finished run that goes on: the entries that will go with its next result."""


@dataclass(frozen=True)
class ImproveContext(Generic[S]):
    job: ImproveJob[S]
    policy: Policy
    runner: RolloutRunner
    budget: Budget
    calls: CallCache
    stack: AsyncExitStack
    progress: Progress

    @property
    def grouping(self) -> Grouping:
        return Grouping.of(self.job.record, self.job.settings.time_column)

    def metered(self, sampler: Sampler, role: str) -> Sampler:
        return CountingSampler(CachedSampler(sampler, self.calls, role), self.budget)

    def reserve_test(self) -> None:
        """Once the start is measured, keeps back what measuring the result can take."""
        job = self.job
        each = measuring_cost(job.settings, job.specs) - attempt_cost(job.settings, job.specs)
        self.budget.limit -= each * len(job.tasks["test"])

    def conclude(
        self, system: str | None, before: Sequence[Group], after: Sequence[Group], **entries: Any
    ) -> dict[str, Any]:
        """Stores the outcome, with `entries` for the record, and gives the fields that every
        result has."""
        folder, test = self.job.folder, self.job.tasks["test"]
        folder.withdraw_result()  # Only now, so that a run which fails to go on stays usable.
        with folder.database() as database:
            database.set_aside_after(-1)
            database.drop_tasks("test", [task.id for task in test])
            database.add_tasks("test", with_system(test, system))
            database.add_groups("before", 0, "test", before)
            database.add_groups(PHASE, 0, "test", after)
        record = folder.read()
        pending = record.pop(PENDING, {})
        folder.write(RECORD, record | pending | entries | {"system": system})
        fields: dict[str, Any] = {"run": folder.path, "report": folder.path / REPORT}
        fields |= {"system": system, "warnings": _warnings(before, after)}
        fields["calls"] = self.calls.count()
        if before:
            near_copies = self.job.record.get("near_copies", [])
            held_out = held_out_gain(before, after, near_copies, self.grouping)
            fields |= held_out.fields()
            fields["verdict"] = self.verdict(before, after) + held_out.qualifications()
        return fields

    def verdict(self, before: Sequence[Group], after: Sequence[Group]) -> str:
        found = compare_groups([before], [after], self.grouping)
        word = "Within noise" if found.finding == "noise" else found.finding.capitalize()
        gain = found.mean_score.gain if found.mean_score else found.gain
        if self.job.is_judged:
            change = f"{100 * gain.value:+.1f} points in the judge's preference"
        elif found.mean_score:
            change = f"{gain.value:+.3f} in mean score"
        else:
            change = f"{100 * gain.value:+.1f} points in accuracy"
        return f"{word}: {change}, on {count(found.n, 'held-out task')}."


def _warnings(before: Sequence[Group], after: Sequence[Group]) -> list[str]:
    warnings = unjudged_warnings(verdicts_of([*before, *after]), "--resume tries them again.")
    last = verdicts_of(after)
    if (cut := sum(v.outcome is Outcome.TRUNCATED for v in last)) > len(last) / 10:
        warnings.append(f"{cut / len(last):.0%} of the held-out attempts were cut off.")
    return warnings


def _checker_fingerprint(job: ImproveJob[S]) -> str:
    return files_digest(job.specs, job.settings.conditions((), job.settings.confidence))


def _weights_stamp(job: ImproveJob[S]) -> str:
    return "" if job.settings.base_url else weights_stamp(job.settings.model)


def _judge_role(job: ImproveJob[S]) -> str:
    """What the judge's stored replies are filed under: another name once its weights change."""
    stamp = weights_stamp(job.settings.judge_model or "")
    return "checker" if job.record.get("judge_weights", stamp) == stamp else f"checker {stamp}"


async def _unchecked(task: Task, attempt: Attempt) -> Verdict:
    return Verdict(0.0, Outcome.WRONG)


def _budget(job: ImproveJob[S]) -> Budget:
    n = len(job.tasks["test"])
    needed = n * measuring_cost(job.settings, job.specs)
    if (most := budget_of(job.settings, job.specs, n)) < needed:
        raise InputError(
            f"Measuring the gain on {count(n, 'task')} can take {needed:,} calls. Raise --budget, "
            "or lower --holdout."
        )
    return Budget(most, job.record.get("sunk", 0))


def _begin(job: ImproveJob[S], policy: Policy) -> None:
    model, record = policy.model, job.record | {"answered_by": policy.name}
    if model and record.setdefault("fingerprint", model.fingerprint) != model.fingerprint:
        raise InputError(f"{policy.name} has changed since the run began. Choose another --out.")
    settings = job.settings.model_dump(mode="json")
    settings |= {"max_tokens": policy.strategy_context.sampling.max_tokens}
    settings |= {"dtype": model.plan.dtype} if model else {}
    record |= {"versions": {"etude": version("etude")}, "settings": settings}
    stamps = {"checker_files": _checker_fingerprint(job), "weights_stamp": _weights_stamp(job)}
    if PENDING in record or (job.folder.exists and job.folder.result()):
        record[PENDING] = stamps
    else:
        record |= stamps
    record.setdefault("judge_weights", weights_stamp(job.settings.judge_model or ""))
    if job.folder.exists:
        job.folder.write(RECORD, record)
    else:
        parts = {name: tasks for name, tasks in job.tasks.items() if name != "test"}
        job.folder.create(record, parts | {HELD_OUT: job.tasks["test"]})


def _is_done(job: ImproveJob[S]) -> bool:
    """Whether running it again could change nothing. It would still call tools again."""
    if not (job.folder.exists and (result := job.folder.result())):
        return False
    failed = any((result[side] or {}).get("outcomes", {}).get("checker_failed") for side in SIDES)
    if failed or PENDING in job.record or job.record["settings"]["budget"] != job.settings.budget:
        return False
    has_same_weights = job.record.get("weights_stamp") == _weights_stamp(job)
    return has_same_weights and job.record["checker_files"] == _checker_fingerprint(job)


async def execute(
    job: ImproveJob[S],
    improve: Callable[[ImproveContext[S]], Awaitable[R]],
    kind: type[R],
    progress: Progress,
) -> R:
    if _is_done(job):
        return TypeAdapter(kind).validate_python(job.folder.result())
    folder, settings, labels, budget = job.folder, job.settings, job.record["labels"], _budget(job)
    way_back = f"To go on: etude {settings.command} --resume --out {shlex.quote(str(folder.path))}"

    @asynccontextmanager
    async def metered_judge() -> AsyncIterator[tuple[Sampler, int]]:
        async with open_judge(settings) as (judge, tokens):
            yield CountingSampler(CachedSampler(judge, calls, _judge_role(job)), budget), tokens

    calls = CallCache(folder.path / CALLS)
    async with AsyncExitStack() as stack:
        check: Check = _unchecked
        if job.specs:
            conditions = settings.conditions(labels, settings.confidence)
            conditions = replace(conditions, judge=conditions.judge and metered_judge)
            check = await stack.enter_async_context(build_checker(job.specs, conditions))
        policy = await stack.enter_async_context(
            open_policy(settings, job.specs, labels, progress, job.record.get("answered_by"))
        )
        progress.note(f"It makes at most {count(budget.limit, 'call')}. --budget sets that.")
        stack.enter_context(folder.locked())
        _begin(job, policy)
        stack.callback(calls.close)
        sampler: Sampler = CountingSampler(CachedSampler(policy.sampler, calls, "solver"), budget)
        if settings.token_cap is not None:
            sampler = CappedSampler(sampler, settings.token_cap, 0)
        solver, cost = Solver(policy.strategy, sampler, check), attempt_cost(settings, job.specs)
        runner = RolloutRunner(
            solver, settings.samples, settings.seed, cost, policy.concurrency, progress
        )
        try:
            result = await improve(
                ImproveContext(job, policy, runner, budget, calls, stack, progress)
            )
        except asyncio.CancelledError:
            raise Stopped(f"Stopped. The replies so far are stored. {way_back}") from None
        except EtudeError as error:
            higher = " --token-cap MORE" * isinstance(error, CapReached)
            raise type(error)(f"{error}\n{way_back}{higher}") from error
        result = replace(result, tokens=calls.usage())
        folder.write(RESULT, result.to_dict())
        write_report(folder.path)
    return result
