"""The `exact` checker: the reply is the answer, or ends by marking it."""

import re
import unicodedata
from collections.abc import Iterable

from etude.checkers import reading, scripts
from etude.checkers.base import AnswerChecker
from etude.core.task import Task

_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_WRAPPING = " `\"'“”„‘’‚«»‹›「」『』"
_FINAL_PUNCTUATION = ".,;:!?。、।؟"


def without_latex_text(text: str) -> str:
    return _LATEX_TEXT.sub(r"\1", text)


def normalise(text: str) -> str:
    """Drops case, spacing, quotes, markdown and final punctuation, unless that is all there is."""
    text = scripts.with_ascii_digits(unicodedata.normalize("NFKC", text))
    text = " ".join(text.casefold().replace("’", "'").replace("−", "-").split())
    bare = re.sub(r"^(?:#+|-) (?=[^\W\d])|\*{2,}", "", text).replace("\\_", "_").replace("_", " ")
    bare = _trim(" ".join(bare.split()))
    return _trim(bare[1:-1] if bare[:1] == bare[-1:] == "*" else bare) or text


def _trim(text: str) -> str:
    return text.lstrip(_WRAPPING).rstrip(_WRAPPING + _FINAL_PUNCTUATION)


def final_answer(text: str) -> str | None:
    """The marked answer that `text` ends with, or else all of it."""
    text = re.sub(r"```\w*\n([^`]*)\n```\Z", r"\1", text)
    marks = reading.marks(text)
    if (broken := reading.broken_last_mark(text)) and (marks or broken.enclosed):
        return None
    end = max((mark.end for mark in marks), default=0)
    if not marks or text[end:].strip(_WRAPPING + _FINAL_PUNCTUATION + "*\n$\\])"):
        return text or None
    last = marks[-1]
    if last.denied or reading.hedges_between_marks(text, marks):
        return None
    return without_latex_text(re.sub(r"^\$(\\.*)\$", r"\1", last.text))


class ExactChecker(AnswerChecker):
    name = "exact"

    def __init__(self, labels: Iterable[str] = ()) -> None:
        """Lenient grading looks for `labels` in a reply, as well as for the task's answers."""
        self._labels = {normalise(label) for label in labels}

    def extract(self, text: str, prompt: str) -> str | None:
        answer = final_answer(text)
        return None if answer is None else normalise(answer)

    def reference(self, answer: str, prompt: str) -> str:
        # Read as a reply is, so that an answer such as "Answer: yes" equals itself.
        return normalise(final_answer(answer) or answer)

    def mentions(self, text: str, task: Task) -> list[str]:
        names = self._labels | {normalise(answer) for answer in task.answers}
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.findall(rf"(?<!\w)(?:{longest_first})(?!\w)", normalise(text))
