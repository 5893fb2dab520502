"""Tries a checker on replies whose verdicts are known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from etude.checkers.json_fields import CREDIT
from etude.checkers.json_value import JsonChecker
from etude.core.attempt import Attempt, Check, Outcome, Verdict
from etude.core.scale import are_several
from etude.core.task import CHECKER, Task
from etude.core.text import excerpt
from etude.core.waiting import each
from etude.evaluation.audit.finding import Finding, Severity
from etude.evaluation.audit.replies import FAMILIES, FORMS, core_answer, others, wrong_replies
from etude.evaluation.baselines import constant_baseline
from etude.evaluation.scores import verdicts_of

CONCURRENCY = 16
FORM_TRIALS = 4
TOLERATED = {"echo": 0.5}
"""Above this share of the tasks, and by default a tenth, a false accept is an error. Below it may
be chance: a prompt can end with its own answer, and two formulas can be equal."""
EASY_SHARE = 0.6
NEARLY = 0.8


@dataclass(frozen=True)
class Trial:
    family: str
    task: Task
    reply: str
    verdict: Verdict

    @property
    def is_approved(self) -> bool:
        """Enough for a reference, which may miss a lesser part, such as one for style, and on a
        scale of unknown top is never called right."""
        if self.verdict.outcome in (Outcome.RIGHT, Outcome.SCORED):
            return True
        return are_several(self.verdict.parts) and self.verdict.score > 0.5

    @property
    def is_partly_right(self) -> bool:
        """Whether the json checker paid it for the fields that it has right, as it is meant to."""
        names = (CREDIT, JsonChecker.name)
        return any(p.name in names and p.outcome is Outcome.WRONG for p in self.verdict.parts)

    def is_accepted(self, reference_score: float) -> bool:
        if self.verdict.outcome is Outcome.SCORED:
            return self.verdict.score >= reference_score
        return self.verdict.correct


@dataclass(frozen=True)
class CheckerAudit:
    check: Check
    forms: Sequence[str] = FORMS
    """Empty if the references are not answers that a reply could give."""

    async def quick(self, tasks: Sequence[Task]) -> list[Finding]:
        return (await self._try(tasks, tasks))[0]

    async def full(self, tasks: Sequence[Task], sample: Sequence[Task]) -> list[Finding]:
        """Tries every task's reference, and the wrong replies on `sample`, twice."""
        findings, trials, say = await self._try(tasks, sample)
        again = await self._judge([(trial.family, trial.task, trial.reply) for trial in trials])
        pairs = zip(trials, again, strict=True)
        if unstable := [a for a, b in pairs if _ruling(a) != _ruling(b)]:
            what = "changes its verdict when asked again"
            findings.append(_finding("unstable", what, unstable, len(sample)))
        if say is None and not any(trial.family == "reference" for trial in trials):
            message = "No right reply could be made up, so only wrong ones were tried."
            findings.append(Finding("info", "no_reference", message, len(tasks), len(tasks)))
        elif say is not None:
            findings += await self._harmless(trials, say)
            groups = await constant_baseline(sample, [], self.check, lambda t: say(core_answer(t)))
            right = sum(verdict.correct for verdict in verdicts_of(groups))
            message = (
                f"The best constant reply, {excerpt(groups[0].attempts[0].reply)}, is right on "
                f"{right / len(sample):.1%} of {len(sample):,} tasks."
            )
            severity: Severity = "warning" if right > EASY_SHARE * len(sample) else "info"
            findings.append(Finding(severity, "constant_reply", message, right, len(sample)))
        return findings

    async def _harmless(self, trials: Sequence[Trial], say: Callable[[str], str]) -> list[Finding]:
        """Being this strict may be meant, so it is never an error."""
        right = [t for t in trials if t.family == "reference" and t.is_approved]
        lead = "Let me think it through.\n" + ("Answer: " if say("") == "" else "")
        variants: list[tuple[str, str, str, Severity]] = [
            ("strict_spacing", "a space around it", " {}\n", "warning"),
            ("strict_form", "reasoning before it", lead + "{}", "info"),
        ]
        findings = []
        for kind, what, form, severity in variants:
            tried = await self._judge([(kind, t.task, form.replace("{}", t.reply)) for t in right])
            if rejected := [trial for trial in tried if not trial.is_approved]:
                found = _finding(kind, f"rejects the reference with {what}", rejected, len(right))
                findings.append(replace(found, severity=severity))
        return findings

    async def _try(
        self, tasks: Sequence[Task], sample: Sequence[Task]
    ) -> tuple[list[Finding], list[Trial], Callable[[str], str] | None]:
        answered = [task for task in tasks if task.answers]
        say = await self._form(answered[:FORM_TRIALS]) if answered and self.forms else None
        right = await self._judge([("reference", t, say(core_answer(t))) for t in answered if say])
        if say is None:  # A made task comes with a reply that is right.
            answered = [task for task in tasks if {CHECKER, "reply"} <= task.fields.keys()]
            right = await self._judge([("reference", t, str(t.fields["reply"])) for t in answered])
        wrong = await self._judge(
            [
                (family, task, reply)
                for task, other in zip(sample, others(sample), strict=True)
                for family, reply in wrong_replies(task, other, say)
            ]
        )
        findings = []
        if rejected := [trial for trial in right if not trial.is_approved]:
            hint = " If it wants a certain form, show it that with --reply-template."
            what = "does not accept the reference"
            findings.append(_finding("reference_rejected", what, rejected, len(answered), hint))
        best = {id(t.task): t.verdict.score for t in right if t.verdict.score > 0}
        accepted, paid = [], []
        for trial in wrong:
            reference_score = best.get(id(trial.task), math.inf)
            if trial.is_accepted(reference_score):
                accepted.append(trial)
            elif trial.verdict.score >= NEARLY * reference_score and not trial.is_partly_right:
                paid.append(trial)
        for family, what in FAMILIES.items():
            if own := [trial for trial in accepted if trial.family == family]:
                findings.append(_finding(family, f"accepts {what}", own, len(sample)))
        if paid:
            what = "scores a wrong reply nearly as high as the reference"
            findings.append(
                replace(_finding("high_score", what, paid, len(sample)), severity="warning")
            )
        if failed := [trial for trial in wrong if trial.verdict.failed]:
            hint = " Such attempts escape their penalty: return False for them."
            findings.append(_finding("checker_failed", "fails", failed, len(sample), hint))
        return findings, right[: len(sample)] + wrong, say

    async def _form(self, tasks: Sequence[Task]) -> Callable[[str], str]:
        merits = {}
        for form in self.forms:
            cases = [("", task, form.replace("{}", core_answer(task))) for task in tasks]
            verdicts = [trial.verdict for trial in await self._judge(cases)]
            right = sum(verdict.correct for verdict in verdicts)
            merits[form] = right, sum(verdict.score for verdict in verdicts)
            if right == len(tasks):
                break
        best = max(merits, key=merits.__getitem__)
        return lambda answer: best.replace("{}", answer)

    async def _judge(self, cases: Sequence[tuple[str, Task, str]]) -> list[Trial]:
        verdicts: dict[int, Verdict] = {}

        async def judge(index: int) -> None:
            verdicts[index] = await self.check(cases[index][1], Attempt(cases[index][2]))

        await each(range(len(cases)), judge, CONCURRENCY)
        return [Trial(*case, verdicts[index]) for index, case in enumerate(cases)]


def _ruling(trial: Trial) -> tuple[object, float]:
    return trial.verdict.outcome, round(trial.verdict.score, 6)


def _finding(kind: str, what: str, trials: Sequence[Trial], tried: int, hint: str = "") -> Finding:
    tasks, first = len({id(trial.task) for trial in trials}), trials[0]
    answer = f", whose answer is {excerpt(core_answer(first.task))}" if first.task.answers else ""
    reason = f" ({first.verdict.reason})" if first.verdict.reason else ""
    message = (
        f"The checker {what} on {tasks:,} of {tried:,} tasks, as with the reply "
        f"{excerpt(first.reply)} to {first.task.origin}{answer}{reason}.{hint}"
    )
    severity: Severity = "error" if tasks > TOLERATED.get(kind, 0.1) * tried else "warning"
    return Finding(severity, kind, message, tasks, tried)
