"""From feedback on a reply to what is stored of it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from etude.checkers.exact import normalise
from etude.constraints.json_format import is_prose
from etude.core import calls
from etude.core.attempt import Ballot
from etude.core.task import Problem, Task
from etude.core.text import excerpt
from etude.server.wire import ApiError, Grade
from etude.store.feedback import Served
from etude.tasks import call_rows


@dataclass(frozen=True)
class Grader:
    """It needs no model.

    Attributes:
        extract: The answer in a reply, as it would be written in a task file.
        kinds: Those that feedback may have, if the run checks only some.
    """

    ballot: Ballot
    extract: Callable[[str, Task], str | None]
    labels: Sequence[str] = ()
    kinds: Sequence[str] = ()

    async def graded(self, served: Served, grade: Grade) -> Served:
        served = replace(served, kind=grade.kind)
        correct = grade.correct
        answer = self._answer_in(grade, served)
        if served.is_withheld and answer is None:
            raise ApiError(400, "That reply was an abstention, so give the right answer.", "answer")
        if correct is None or served.is_withheld:
            correct = await self._agrees(served, answer or "")
        elif correct and answer is None and served.is_whole:
            answer = self.extract(served.reply, served.task)
        return replace(served, correct=correct, answer=answer, time=time.time())

    def _answer_in(self, grade: Grade, served: Served) -> str | None:
        """Checked against the run's kinds, labels and tools: a mistake would be trained on."""
        if self.kinds and grade.kind not in self.kinds:
            raise ApiError(400, f"The kind must be one of {list(self.kinds)}.", "kind")
        if served.tools is not None and grade.answer is not None:
            return _as_calls(grade.answer, served.tools)
        if not self.labels or grade.answer is None:
            return grade.answer
        labels = {normalise(label): label for label in self.labels}
        if normalise(grade.answer) not in labels:
            close = get_close_matches(grade.answer[:200], self.labels, 1, 0)[0]
            why = f"{excerpt(grade.answer)} is none of the run's labels. The nearest is {close!r}."
            raise ApiError(400, why, "answer")
        return labels[normalise(grade.answer)]

    async def _agrees(self, served: Served, answer: str) -> bool:
        ballot = self.ballot
        problem = Problem(served.messages, 0, served.task)
        if (wanted := ballot.read(answer, problem)) is None:
            raise ApiError(
                400, f"The run's checker finds no answer in {excerpt(answer)}.", "answer"
            )
        given = ballot.read(served.reply, problem) if served.is_whole else None
        return given is not None and await ballot.agree(given, wanted, problem)


def _as_calls(answer: str, tools: Sequence[calls.Tool]) -> str:
    """From calls in any layout that a task file may have, or from an answer in words."""
    try:
        answer = call_rows.as_answer(answer)
        if not (is_prose(answer) or calls.calls_of(answer)):
            raise ValueError("a call has a name and arguments")
        call_rows.require_described([answer], tools)
    except ValueError as error:
        raise ApiError(400, f"The answer cannot be used: {error}.", "answer") from None
    return answer
