"""The `math` checker: LaTeX answers, compared by math-verify in a process that can be killed."""

import re
from collections.abc import Sequence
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
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)\b|\\[,;! ]|\$|(?<!\d)\s|\s(?!\d)")
_WORD = re.compile(r"(?<![\\{A-Za-z])(?!sqrt|sin|cos|tan|log|exp)[A-Za-z]{3,}|\b(?:is|or|it)\b")
_OPENING = re.compile(r"[*$\\([-]*(?:[\d\\]|[a-zA-Z]\b)")
_AS_LATEX = str.maketrans({"²": "^2", "³": "^3", "π": "\\pi ", "−": "-"})
_NAMING = re.compile(r"^[a-z]\s*=\s*")
_REASON = re.compile(r"\.\s+(?=[A-Z])|,? \(?(?:because|since|as|which|where|when)\b")
_LEAD = re.compile(r"\n|:\s|\b(?:is|are|get|equals|gives)\s")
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


def _as_list(members: Sequence[str]) -> str:
    """Answers that are offered side by side are one list, which is right only as a whole."""
    if len(members := list(dict.fromkeys(members))) == 1:
        return members[0]
    return ", ".join(_NAMING.sub("", member) for member in members)


def _is_formula(text: str) -> bool:
    prose = re.sub(r"\\(?:text|mbox|begin|end)\w*\{[^{}]*\}", "", text)
    return bool(text) and _is_balanced(text) and not (" " in text and _WORD.search(prose))


def _settle(text: str, *, marked: bool) -> str | None:
    """The formula that a mark opens with, or that the text ends with; failing that, a number."""
    text = (_REASON.split(text)[0] if marked else text).strip(" *").removesuffix(".")
    formulas = _formulas(text)
    if formulas and (marked or not re.search(r"\d", text[formulas[-1].end :])):
        if not (formulas := reading.affirmed(text, formulas)):
            return None
        if re.match(r",? or \d", text[formulas[-1].end :]):
            return None
        return _as_list(reading.offered_with(text, formulas, formulas[0 if marked else -1]))
    if not _is_balanced(text):
        return None
    tail = text if marked else _LEAD.split(text)[-1].strip(" *")
    tail = re.sub(r"^the [a-z]+ (?=[(\[\\])", "", tail)  # As in "the point (1, 2)".
    if _is_formula(tail) and not reading.is_denied(text, len(text) - len(tail), len(text)):
        return tail
    return _NUMBERS.extract(f"Answer: {text}" if marked else text, "")


def _may_be_formula(text: str) -> bool:
    return bool(re.search(r"[\d$\\]", text)) or " " not in text


def _overruled(marks: Sequence[reading.Mark]) -> bool:
    """Whether another marked answer follows the last box."""
    end = max(mark.end for mark in marks if mark.boxed)
    return any(mark.start >= end and _OPENING.match(mark.text) for mark in marks)


class MathChecker(AnswerChecker):
    name = "math"

    def __init__(self, timeout: float) -> None:
        self._process = CheckerProcess("etude.checkers.algebra:equivalent", timeout)

    def extract(self, text: str, prompt: str) -> str | None:
        text = re.sub(r"√(\d+)", r"\\sqrt{\1}", text).translate(_AS_LATEX)
        text = reading.standing(text)
        marks = [m for m in reading.marks(text) if m.boxed or _may_be_formula(m.text)]
        if (boxes := [mark for mark in marks if mark.boxed]) and not _overruled(marks):
            # "x = " before a box is no part of what joins it to the one before.
            spaced = re.sub(r"\b[a-z]\s*=\s*(?=\\boxed)", lambda match: " " * len(match[0]), text)
            found = [reading.Candidate(box.text, box.start, box.end) for box in boxes]
            return _as_list(reading.offered_with(spaced, found, found[-1]))
        if reading.hedges_between_marks(text, marks):
            return None
        plain = [mark for mark in marks if not mark.in_prose or _OPENING.match(mark.text)] or marks
        return _settle(plain[-1].text, marked=True) if plain else _settle(text, marked=False)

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

    async def agree(self, one: str, other: str) -> bool:
        return (
            _spelling(one) == _spelling(other) or (await self._process.call(one, [other])).correct
        )

    def mentions(self, text: str, task: Task) -> list[str]:
        return [formula.value for formula in _formulas(text)] or _NUMBERS.mentions(text, task)

    async def close(self) -> None:
        await self._process.close()
