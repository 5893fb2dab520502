"""The `f1` checker: SQuAD's overlap of words between the answer and the best reference."""

import re
import string
from collections import Counter

from etude.checkers.base import AnswerChecker
from etude.checkers.exact import final_answer, normalise
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_VERDICTS = ("yes", "no")


def _words(text: str) -> str:
    bare = normalise(text).translate(_PUNCTUATION)
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", bare).split()) or normalise(text)


def f1(answer: str, reference: str) -> float:
    """As in HotpotQA, a yes or a no earns nothing in part."""
    if answer != reference and (answer in _VERDICTS or reference in _VERDICTS):
        return 0.0
    given, wanted = Counter(answer.split()), Counter(reference.split())
    return 2 * (given & wanted).total() / (given.total() + wanted.total())


class F1Checker(AnswerChecker):
    """The score is the F1. A reply is right when it is a reference word for word."""

    name = "f1"

    def extract(self, text: str, prompt: str) -> str | None:
        answer = final_answer(text)
        return None if answer is None else _words(answer)

    def reference(self, answer: str, prompt: str) -> str:
        return _words(answer)

    async def compare(self, extracted: str, task: Task) -> Verdict:
        references = [_words(answer) for answer in task.answers]
        if extracted in references:
            return Verdict(1.0, Outcome.RIGHT, extracted)
        score = max(f1(extracted, reference) for reference in references)
        return Verdict(score, Outcome.WRONG, extracted, "it differs from the reference")
