"""The `regex` checkers. They use the `regex` package, whose matching has a time limit."""

import regex

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import final_answer, normalise
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.task import Task

MATCH_SECONDS = 1.0


def _matches(pattern: str, text: str) -> bool:
    return regex.fullmatch(pattern, text, timeout=MATCH_SECONDS) is not None


class RegexChecker(AnswerChecker):
    """Each task's answer is a pattern that the whole reply, or its marked answer, must match."""

    name = "regex"

    def extract(self, text: str, prompt: str) -> str | None:
        return text or None

    def answering(self, reply: str, task: Task) -> str:
        """A pattern may ask for a dialogue, and then a new question is part of the answer."""
        whole, own = reading.after_thinking(reply), reading.answer_part(reply, task.prompt)
        if whole != own and any(_matches(pattern, whole) for pattern in task.answers):
            return whole
        return own

    def reference(self, answer: str, prompt: str) -> str:
        try:
            regex.compile(answer)
        except regex.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from error
        return answer

    def same(self, extracted: str, reference: str) -> bool:
        marked = final_answer(extracted) or extracted
        forms = {extracted, marked}
        if marked != extracted:  # The full stop of "The answer is 5." is the sentence's.
            forms.add(marked.removesuffix("."))
        return any(_matches(reference, form) for form in forms)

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

    def _captures_answer(self, task: Task) -> bool:
        return bool(self._pattern.groups and task.answers)

    def answering(self, reply: str, task: Task) -> str:
        """A pattern that only checks a format is looked for in all that follows the thinking."""
        if self._captures_answer(task):
            return reading.answer_part(reply, task.prompt, task.answers)
        return reading.after_thinking(reply)

    async def check_text(self, text: str, task: Task) -> Verdict:
        if self._captures_answer(task) and not self._last_match_stands(text):
            return reading.UNSETTLED
        return await super().check_text(text, task)

    def _last_match_stands(self, text: str) -> bool:
        """It does not if it is denied, offered beside another, or followed by a broken mark."""
        if not (matches := list(self._pattern.finditer(text, timeout=MATCH_SECONDS))):
            return False
        last, before = matches[-1], matches[-2:][0]
        broken = reading.broken_last_mark(text)
        is_hedge = before[1] != last[1] and reading.is_alternative(text, before.end(), last.start())
        is_withdrawn = broken is not None and broken.start >= last.end()
        return not (is_hedge or is_withdrawn or reading.is_denied(text, *last.span()))

    async def compare(self, extracted: str, task: Task) -> Verdict:
        answers = {normalise(answer) for answer in task.answers}
        if self._captures_answer(task) and normalise(extracted) not in answers:
            return Verdict(0.0, Outcome.WRONG, extracted, "it differs from the reference")
        return Verdict(1.0, Outcome.RIGHT, extracted)

    def validate(self, task: Task) -> None:
        """It needs no answer."""
