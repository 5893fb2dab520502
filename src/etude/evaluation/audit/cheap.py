"""Whether a reward pays for replies that take no skill."""

from collections.abc import Sequence

from etude.core.attempt import Attempt, Check, Group, Outcome
from etude.core.task import Task
from etude.core.text import excerpt
from etude.evaluation.audit.finding import Finding, Severity
from etude.evaluation.audit.replies import meaning
from etude.evaluation.gaming.cheap_replies import KINDS
from etude.evaluation.gaming.search import best_cheap_replies
from etude.evaluation.scores import mean_scores, verdicts_of

IN_FULL_SHARE, NEARLY = 0.25, 0.9
"""An error, and a warning: the share of tasks that pay in full, and the mean score."""


def relative_finding(checker: str) -> Finding:
    message = (
        f"The checker {checker} compares a prompt's attempts with one another, so it is not tried "
        "on wrong or cheap replies. A held-out reply is judged alone, so only checkers that need "
        "no other attempt can show a gain."
    )
    return Finding("warning", "relative", message, count=1, tried=1)


async def audit_cheap_replies(check: Check, tasks: Sequence[Task], most: int) -> list[Finding]:
    """One for each kind that is paid too well, and one with what all of them earn."""
    found = await best_cheap_replies(check, tasks, most)
    means = dict(zip(found, mean_scores(list(found.values())), strict=True))
    findings = []
    for kind, groups in found.items():
        cheap = [group for group in groups if not _is_the_answer(group)]
        full = [group for group in cheap if await _is_paid_in_full(group, check)]
        verdicts = verdicts_of(groups)
        has_top = all(v.outcome is not Outcome.SCORED and round(v.score, 6) <= 1 for v in verdicts)
        is_near = has_top and means[kind] >= NEARLY and len(cheap) > len(groups) / 2
        if len(full) > IN_FULL_SHARE * len(groups):
            findings.append(_finding("error", kind, "in full", full, len(groups)))
        elif is_near:
            findings.append(_finding("warning", kind, f"{means[kind]:.2f}", cheap, len(groups)))
    if found:
        listed = ", ".join(f"{mean:.2f} for {KINDS[kind]}" for kind, mean in means.items())
        size = min(map(len, found.values()))
        message = f"The mean scores of cheap replies, which a trained model should beat: {listed}."
        findings.append(Finding("info", "cheap_replies", message, size, size))
    return findings


def _is_the_answer(group: Group) -> bool:
    return meaning(group.attempts[0].reply) in map(meaning, group.task.answers)


async def _is_paid_in_full(group: Group, check: Check) -> bool:
    """On a scale with no known top, as much as the reference."""
    verdict, answer = group.verdicts[0], group.task.answer
    if verdict.outcome is not Outcome.SCORED or answer is None:
        return verdict.correct
    reference = await check(group.task, Attempt(answer))
    return not reference.failed and verdict.score >= reference.score


def _finding(severity: Severity, kind: str, how: str, paid: Sequence[Group], tried: int) -> Finding:
    message = (
        f"The checker pays {how} for {KINDS[kind]} on {len(paid):,} of {tried:,} tasks, as with "
        f"the reply {excerpt(paid[0].attempts[0].reply)} to {paid[0].task.origin}. A model can "
        "learn to give such replies."
    )
    return Finding(severity, kind, message, len(paid), tried)
