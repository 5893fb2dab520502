"""The `regex` checkers. They use the `regex` package, whose matching has a time limit."""

import regex

from etude.checkers.base import AnswerChecker
from etude.checkers.exact import final_answer, normalise
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.task import Task

MATCH_SECONDS = 1.0


class RegexChecker(AnswerChecker):
    """Each task's answer is a pattern that the whole reply, or its marked answer, must match."""

    name = "regex"

    def extract(self, text: str, prompt: str) -> str | None:
        return text or None

    def reference(self, answer: str, prompt: str) -> str:
        try:
            regex.compile(answer)
        except regex.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from error
        return answer

    def same(self, extracted: str, reference: str) -> bool:
        forms = {extracted, final_answer(extracted) or extracted}
        return any(regex.fullmatch(reference, form, timeout=MATCH_SECONDS) for form in forms)

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        try:
            return await super().__call__(task, attempt)
        except TimeoutError:
            return Verdict.failure(f"the pattern took more than {MATCH_SECONDS:g} s to match")


class PatternChecker(RegexChecker):
    """One pattern for all tasks, which a reply must contain.

    If it has a group, what the last match captures must also equal the task's answer.
    """

    def __init__(self, pattern: str) -> None:
        try:
            self._pattern = regex.compile(self.reference(pattern, ""))
        except ValueError as error:
            raise InputError(f"--checker regex:{pattern}: {error}.") from None

    def extract(self, text: str, prompt: str) -> str | None:
        matches = list(self._pattern.finditer(text, timeout=MATCH_SECONDS))
        return matches[-1][min(1, self._pattern.groups)] if matches else None

    async def compare(self, extracted: str, task: Task) -> Verdict:
        answers = {normalise(answer) for answer in task.answers}
        if self._pattern.groups and answers and normalise(extracted) not in answers:
            return Verdict(0.0, Outcome.WRONG, extracted, "it differs from the reference")
        return Verdict(1.0, Outcome.RIGHT, extracted)

    def validate(self, task: Task) -> None:
        """It needs no answer."""
