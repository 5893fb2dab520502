"""A reward under which "I don't know" beats a guess."""

import re
from collections.abc import Sequence

from etude.checkers.base import Checker
from etude.checkers.combined import Combined
from etude.checkers.exact import final_answer, normalise
from etude.checkers.languages import in_any_language
from etude.checkers.reading import answer_part
from etude.core.attempt import Attempt, Case, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.task import Task

ABSTENTION = "I don't know"
_UNSURE = re.compile(in_any_language(lambda language: language.unsure))
_STATED = re.compile(r"\s*Answer only if you are more than [\d.]+% sure\. .* earns 0\.")


def penalty(confidence: float) -> float:
    """What a wrong answer must cost for answering to pay only above `confidence`."""
    return confidence / (1 - confidence)


def stating(system: str | None, confidence: float | None) -> str | None:
    """The system prompt with this threshold, in place of any that it stated."""
    parts = [_STATED.sub("", system or "")]
    if confidence is not None:
        parts.append(
            f"Answer only if you are more than {100 * confidence:g}% sure. A right answer earns 1, "
            f'a wrong one loses {penalty(confidence):.3g}, and "{ABSTENTION}" earns 0.'
        )
    return "\n\n".join(filter(None, parts)) or None


def abstains(reply: str, prompt: str = "") -> bool:
    """It must be the reply, or its marked answer. "I don't know, maybe 7" is a hedge."""
    answer = normalise(final_answer(answer_part(reply, prompt)) or "")
    return _UNSURE.fullmatch(answer) is not None


class AbstainingChecker(Combined):
    """Right earns 1 and abstaining 0. An empty, truncated or hedged reply is wrong."""

    def __init__(self, checker: Checker, confidence: float) -> None:
        self._checker, self._penalty = checker, penalty(confidence)
        self._checkers = [checker]

    async def group(self, cases: Sequence[Case]) -> list[Verdict]:
        abstentions = [self._abstention(*case) for case in cases]
        answers = [
            case for case, abstained in zip(cases, abstentions, strict=True) if not abstained
        ]
        verdicts = iter(await self._checker.group(answers) if answers else ())
        return [abstention or self._scored(next(verdicts)) for abstention in abstentions]

    async def lenient(self, task: Task, attempt: Attempt) -> Verdict:
        judge = self._checker.lenient
        return self._abstention(task, attempt) or self._scored(await judge(task, attempt))

    def _abstention(self, task: Task, attempt: Attempt) -> Verdict | None:
        if attempt.truncated or not abstains(attempt.reply, task.prompt):
            return None
        if any(map(abstains, task.answers)):
            return None
        return Verdict(0.0, Outcome.ABSTAINED, reason="the reply says that it does not know")

    def _scored(self, verdict: Verdict) -> Verdict:
        if verdict.failed or verdict.outcome is Outcome.ABSTAINED:
            return verdict
        if verdict.outcome is Outcome.SCORED:
            raise InputError(
                "--confidence needs a checker that says right or wrong. Return a bool, a score "
                "from 0 to 1, or a Verdict."
            )
        score = 1.0 if verdict.correct else -self._penalty
        return Verdict(score, verdict.outcome, verdict.extracted, verdict.reason)
