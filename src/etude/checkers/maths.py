"""The `math` checker: LaTeX answers, compared by math-verify in a process that can be killed."""

import re
from dataclasses import replace

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import without_latex_text
from etude.checkers.number import NumberChecker
from etude.checkers.process import CheckerProcess
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

_FORMULA = re.compile(
    r"\$\$(.{1,500}?)\$\$|(?<!\\)\$((?:\\.|[^$\\\n]){1,500})\$|\\\((.{1,500}?)\\\)|\\\[(.{1,500}?)\\\]",
    re.DOTALL,
)
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)\b|\\[,;! ]|[\s$]")
_WORD = re.compile(r"(?<![\\{A-Za-z])(?!sqrt|sin|cos|tan|log|exp)[A-Za-z]{3,}|\b(?:is|or|it)\b")
_AND = re.compile(r"[\s$,]*(?:\\\))?[\s,]*(?:and|or)?[\s$]*(?:\\\()?\s*(?:\w\s*=\s*)?")
_NUMBERS = NumberChecker()


def _spelling(latex: str) -> str:
    """Equal for answers that differ in layout alone, which then need no algebra."""
    return re.sub(r"\\[dt]frac", r"\\frac", _LAYOUT.sub("", without_latex_text(latex)))


def _is_balanced(latex: str) -> bool:
    braces = re.sub(r"\\.", "", latex)
    return braces.count("{") == braces.count("}")


def _formulas(text: str) -> list[reading.Candidate]:
    return [
        reading.Candidate(match[match.lastindex or 0].strip(), *match.span())
        for match in _FORMULA.finditer(text)
    ]


def _settle(text: str, *, marked: bool) -> str | None:
    """A formula; else all of `text`, if it holds no prose; else a number."""
    text = text.strip(" *").removesuffix(".")
    formulas = _formulas(text)
    if formulas and (marked or not re.search(r"\d", text[formulas[-1].end :])):
        if not (formulas := reading.affirmed(text, formulas)):
            return None
        chosen = formulas[0 if marked else -1]
        return None if reading.is_hedged(text, formulas, chosen) else chosen.value
    if marked:
        text = re.split(r"\.\s+(?=[A-Z])", text)[0]
    if not _is_balanced(text):
        return None
    if not _WORD.search(without_latex_text(text) if " " in text and "\\text" not in text else ""):
        return text or None
    return _NUMBERS.extract(f"Answer: {text}" if marked else text, "")


class MathChecker(AnswerChecker):
    name = "math"

    def __init__(self, timeout: float) -> None:
        self._process = CheckerProcess("etude.checkers.algebra:equivalent", timeout)

    def extract(self, text: str, prompt: str) -> str | None:
        marks = reading.marks(text)
        if (boxes := [mark for mark in marks if mark.boxed]) and not self._overruled(text, marks):
            last = boxes[-1]
            # Boxes joined by a comma, "and" or "or" are one list, which is right only as a whole.
            together = [last.text]
            for box, later in zip(boxes[-2::-1], boxes[::-1], strict=False):
                between = text[box.end : later.start]
                joined = len(between) < 20 and "\n" not in between and _AND.fullmatch(between)
                if not (joined or reading.offers_alternative(between)):
                    break
                together.insert(0, box.text)
            if reading.is_denied(text, last.start, last.end):
                return None
            return ", ".join(dict.fromkeys(together))
        text = reading.after_correction(text)
        for mark in reversed(reading.marks(text)):
            if re.search(r"[\d$\\]", mark.text) or " " not in mark.text:
                return _settle(mark.text, marked=True)
        return _settle(text, marked=False)

    def _overruled(self, text: str, marks: list[reading.Mark]) -> bool:
        """Whether the last box is taken back, or followed by another marked answer."""
        rest = text[max(mark.end for mark in marks if mark.boxed) :]
        later = any(re.match(r"[*$\\(-]*[\d\\]", mark.text) for mark in reading.marks(rest))
        return later or reading.after_correction(rest) != rest

    def reference(self, answer: str, prompt: str) -> str:
        reference = self.extract(answer, prompt) if reading.marks(answer) else answer.strip("$ ")
        if not reference or not _is_balanced(reference):
            raise ValueError("it is not a whole formula")
        return reference

    async def compare(self, extracted: str, task: Task) -> Verdict:
        references = [self.reference(answer, task.prompt) for answer in task.answers]
        if _spelling(extracted) in map(_spelling, references):
            return Verdict(1.0, Outcome.RIGHT, extracted)
        return replace(await self._process.call(extracted, references), extracted=extracted)

    def mentions(self, text: str, task: Task) -> list[str]:
        return [formula.value for formula in _formulas(text)] or _NUMBERS.mentions(text, task)

    async def close(self) -> None:
        await self._process.close()
