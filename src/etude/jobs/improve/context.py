"""What `remember` and `evolve` work with, and how they store what they have gained."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any, Generic

from etude.core.attempt import Group, Outcome
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.core.text import count
from etude.evaluation.comparison import compare_groups
from etude.evaluation.evaluator import PHASE
from etude.evaluation.grouping import Grouping
from etude.evaluation.held_out import held_out_gain
from etude.evaluation.scores import unjudged_warnings, verdicts_of
from etude.experience.rollouts import Budget, CountingSampler, RolloutRunner
from etude.jobs.improve.budget import result_cost
from etude.jobs.improve.plan import ImproveJob, S
from etude.jobs.results import Improvement
from etude.policy.policy import Policy
from etude.runs.lifecycle import RunWriter
from etude.store.calls import CachedSampler, CallCache
from etude.store.run import REPORT
from etude.tasks.prompting import with_system


@dataclass(frozen=True)
class Meter:
    """Every call of a job is stored, and counts against its budget, also when it is replayed."""

    calls: CallCache
    budget: Budget

    def wrap(self, sampler: Sampler, role: str) -> Sampler:
        """`role` is a part of each stored call's key."""
        return CountingSampler(CachedSampler(sampler, self.calls, role), self.budget)


@dataclass(frozen=True)
class ImproveContext(Generic[S]):
    """`stack` keeps further models open until the job ends."""

    job: ImproveJob[S]
    policy: Policy
    runner: RolloutRunner
    meter: Meter
    run_writer: RunWriter
    stack: AsyncExitStack
    progress: Progress

    @property
    def budget(self) -> Budget:
        return self.meter.budget

    @property
    def grouping(self) -> Grouping:
        return Grouping.of(self.job.record)

    def reserve_test(self) -> None:
        """Once the start is measured, keeps back what measuring the result can take."""
        job = self.job
        self.budget.limit -= result_cost(job.settings, job.specs) * len(job.tasks["test"])

    def conclude(
        self, system: str | None, before: Sequence[Group], after: Sequence[Group], **entries: Any
    ) -> Improvement:
        """Stores the held-out attempts, with `entries` for the record, and measures the gain."""
        writer, folder, test = self.run_writer, self.job.folder, self.job.tasks["test"]
        writer.withdraw_result()
        with folder.database() as database:
            database.set_aside_after(-1)
            database.drop_tasks("test", [task.id for task in test])
            database.add_tasks("test", with_system(test, system))
            database.add_groups("before", 0, "test", before)
            database.add_groups(PHASE, 0, "test", after)
        pending = writer.record.pending or {}
        writer.save(writer.record.without("pending").updated(**pending, **entries, system=system))
        result = Improvement(
            run=folder.path,
            report=folder.path / REPORT,
            system=system,
            calls=self.meter.calls.count(),
            warnings=_warnings(before, after),
        )
        if not before:
            return result
        held_out = held_out_gain(before, after, self.job.record.near_copies, self.grouping)
        verdict = self.verdict(before, after) + held_out.qualifications()
        return replace(result, verdict=verdict, **held_out.fields())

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
