"""Tries the reference queries of `sql` tasks, and looks at the rows that they expect."""

from collections.abc import Sequence

from etude.checkers.code.sql.checker import sql_in
from etude.core.attempt import Attempt, Check, Verdict
from etude.core.task import Task
from etude.core.text import excerpt
from etude.core.waiting import mapped
from etude.evaluation.audit.checker import CONCURRENCY
from etude.evaluation.audit.finding import Finding, Severity
from etude.evaluation.coincidences import reference_query, weak_results


async def audit_queries(
    tasks: Sequence[Task], checker: Check, most: int | None = None
) -> list[Finding]:
    """Nothing unless some tasks are for `sql`. Up to `most` reference queries are run."""
    tasks = [task for task in tasks if sql_in(checker, task)]
    if not tasks:
        return []
    references = [(task, query) for task in tasks if (query := reference_query(task))][:most]

    async def judge(pair: tuple[Task, str]) -> Verdict:
        sql = sql_in(checker, pair[0])
        assert sql is not None
        return await sql(pair[0], Attempt(pair[1]))

    verdicts = await mapped(references, judge, CONCURRENCY)
    rejected = [(*pair, v) for pair, v in zip(references, verdicts, strict=True) if not v.correct]
    tried = len(references)
    if rejected:
        task, query, verdict = rejected[0]
        message = (
            f"The checker does not accept the reference query on {len(rejected):,} of {tried:,} "
            f"tasks, as {excerpt(query)} of {task.origin} ({verdict.reason}). Mend the rows, or "
            "see that this is the right database."
        )
        severity: Severity = "error" if len(rejected) > tried / 10 else "warning"
        findings = [Finding(severity, "reference_rejected", message, len(rejected), tried)]
    else:
        message = f"{tried:,} of the {len(tasks):,} tasks have a reference query"
        message += ", and the checker accepts each." if tried else ", so no right reply was tried."
        findings = [Finding("info", "reference_queries", message, tried, len(tasks))]

    if weak := weak_results(tasks):
        task = next(task for task in tasks if task.id in weak)
        message = (
            f"{len(weak):,} of {len(tasks):,} tasks expect a result that a wrong query can easily "
            f"give: that of {task.origin}, {excerpt(task.answer or '')}, {weak[task.id]}. Such "
            "tasks may reward queries that are right by coincidence."
        )
        findings.append(Finding("warning", "weak_results", message, len(weak), len(tasks)))
    return findings
