"""Tries a checker and looks the tasks over: in full for `audit`, and quickly before training."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.checkers.specs import (
    PLAIN,
    Given,
    Spec,
    build_checker,
    is_users,
    may_be_gamed,
    parse_specs,
    paying,
    specs_for,
)
from etude.config.common import TaskSettings
from etude.config.evaluate import AuditSettings
from etude.core.attempt import Attempt, Check, Role, Verdict
from etude.core.blocking import run
from etude.core.progress import Progress
from etude.core.task import Task
from etude.evaluation.audit.cheap import audit_cheap_replies, relative_finding
from etude.evaluation.audit.checker import CheckerAudit
from etude.evaluation.audit.data import audit_data, audit_relations
from etude.evaluation.audit.finding import Finding
from etude.evaluation.audit.labels import audit_labels, quick_audit_labels
from etude.evaluation.audit.queries import audit_queries
from etude.evaluation.audit.replies import FORMS
from etude.evaluation.gaming.search import is_relative
from etude.jobs.dataset import resolve_checkers
from etude.jobs.results import AuditResult
from etude.policy.judge import checker_conditions
from etude.rivals.rival import have_no_replies
from etude.tasks import splitting
from etude.tasks.loading import load_tasks
from etude.tasks.sources import Source

QUICK_TASKS, QUICK_ROWS = 8, 20_000
"""The quick audit tries the checker on so many tasks, and looks so many rows over."""
CHEAP_TASKS, QUICK_CHEAP_TASKS = 400, 32
SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True)
class AuditJob:
    settings: AuditSettings
    specs: list[Spec]
    tasks: list[Task]
    test: list[Task]


def plan(
    source: Source,
    *,
    test: Source | None,
    checker: Given | None,
    settings: AuditSettings,
    progress: Progress,
) -> AuditJob:
    specs = parse_specs(checker)
    reading = settings.reading(specs)
    tasks = load_tasks(source, reading, progress).tasks
    test_tasks = []
    if test is not None:
        test_tasks = load_tasks(test, replace(reading, usual_split="test"), progress).tasks
    specs = resolve_checkers(specs, tasks, progress, settings.database)
    return AuditJob(settings, specs, tasks, test_tasks)


def execute(job: AuditJob, progress: Progress) -> AuditResult:
    settings = job.settings
    distinct = splitting.distinct(job.tasks)
    sample = splitting.shuffled(distinct, 0)[: settings.limit]
    forms = [settings.reply_template] if settings.reply_template else _forms(job.specs)
    checks = 0

    async def try_checker() -> tuple[list[Finding], float]:
        async def counted(task: Task, attempt: Attempt) -> Verdict:
            nonlocal checks
            checks += 1
            return await checker(task, attempt)

        specs, notes = await _without_relative(job.specs, settings, sample[0])
        if not specs:
            return notes, 0.0
        async with build_checker(specs, checker_conditions(settings)) as checker:
            started = time.perf_counter()
            found = await CheckerAudit(counted, forms).full(distinct, sample)
            seconds = time.perf_counter() - started
            found += await _of_cheap_replies(checker, specs, sample, CHEAP_TASKS, found)
            if of_queries := await audit_queries(distinct, checker):
                found = [f for f in found if f.kind != "no_reference"] + of_queries
            return notes + found, seconds

    progress.begin("Trying the checker")
    findings, seconds = run(try_checker(), progress)
    findings += audit_data(job.tasks, job.test)
    findings += audit_relations(job.tasks, job.test)
    findings += audit_labels(job.tasks, _names(job.specs), settings.embedder, progress)
    return AuditResult(
        passed=all(finding.severity != "error" for finding in findings),
        checker=list(map(str, job.specs)),
        n=len(job.tasks),
        seconds_per_check=seconds / max(1, checks),
        findings=sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)),
    )


def quick_audit(
    tasks: Sequence[Task], specs: Sequence[Spec], settings: TaskSettings, progress: Progress
) -> list[str]:
    """Warns of what would spoil a run, and returns those warnings. It never stops one."""
    shuffled = splitting.shuffled(tasks, 0)

    async def try_checker() -> list[Finding]:
        tried, notes = await _without_relative(specs, settings, shuffled[0])
        if not tried:
            return notes
        async with build_checker(tried, checker_conditions(settings)) as checker:
            found = await CheckerAudit(checker, _forms(specs)).quick(shuffled[:QUICK_TASKS])
            found += await audit_queries(shuffled[:QUICK_ROWS], checker, QUICK_TASKS)
            # Some wrong replies pass by chance among so few tasks, so a fault must be in most.
            found = [f for f in found if f.count > f.tried / 2]
            found += await _of_cheap_replies(checker, tried, shuffled, QUICK_CHEAP_TASKS, found)
            return notes + [f for f in found if f.severity != "info"]

    findings = run(try_checker(), progress)
    findings += [f for f in audit_data(shuffled[:QUICK_ROWS], []) if f.kind != "duplicates"]
    findings += quick_audit_labels(shuffled[:QUICK_ROWS], _names(specs))
    warnings = [f"{finding.message} See etude audit." for finding in findings]
    for warning in warnings:
        progress.warn(warning)
    return warnings


async def _without_relative(
    specs: Sequence[Spec], settings: TaskSettings, task: Task
) -> tuple[list[Spec], list[Finding]]:
    """The checkers that can judge a lone reply, if any that pays is among them, and a finding
    for each of the others."""
    kept, notes = [], []
    for spec in specs:
        is_ranking = False
        if is_users(spec.name) and spec in specs_for(specs, task.kind):
            alone = replace(spec, weight=PLAIN, kind="")
            async with build_checker([alone], checker_conditions(settings)) as checker:
                is_ranking = await is_relative(checker, task)
        if not is_ranking:
            kept.append(spec)
        elif spec.weight.role is not Role.WATCHED:
            notes.append(relative_finding(spec.name))
    return kept if paying(specs_for(kept, task.kind)) else [], notes


async def _of_cheap_replies(
    check: Check, specs: Sequence[Spec], tasks: Sequence[Task], most: int, known: Sequence[Finding]
) -> list[Finding]:
    """Without what `known` says already."""
    if not may_be_gamed(specs):
        return []
    errors = {finding.kind for finding in known if finding.severity == "error"}
    found = [f for f in await audit_cheap_replies(check, tasks, most) if f.kind not in errors]
    if any(finding.kind == "high_score" for finding in known):
        return [finding for finding in found if finding.severity != "warning"]
    return found


def _forms(specs: Sequence[Spec]) -> Sequence[str]:
    """No reply can be made from a reference that is a pattern, or a program's output."""
    names = _names(specs)
    return () if have_no_replies(names) or "sql" in names else FORMS


def _names(specs: Sequence[Spec]) -> list[str]:
    return [spec.name for spec in specs]
