"""The `math` checker: LaTeX answers, compared by math-verify in a process that can be killed."""

import re
from collections.abc import Sequence
from dataclasses import replace

from etude.checkers import numerals, reading, scripts
from etude.checkers.asking import wanted_by
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import without_latex_text
from etude.checkers.expressions import expressions_in, is_algebra
from etude.checkers.languages import OR, VERB, language_of, with_dutch_or
from etude.checkers.number import NumberChecker, is_measure, is_same_quantity, lone_number
from etude.checkers.process import CheckerProcess
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

_FORMULA = re.compile(
    r"\$\$(.{1,500}?)\$\$|(?<!\\)\$((?:\\.|[^$\\\n]){1,500})\$|\\\((.{1,500}?)\\\)|\\\[(.{1,500}?)\\\]",
    re.DOTALL,
)
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)\b|\\[,;! ]|\$|(?<!\d)\s|\s(?!\d)")
_WORD = re.compile(
    r"(?<![\\{A-Za-z])(?!sqrt|sin|cos|tan|log|exp)[A-Za-z]{3,}|\b(?:is|or|it|es|ou)\b"
)
_OTHER_SCRIPT = re.compile(r"[^\W\d_A-Za-zΑ-ω]")
_TEXT = re.compile(r"\\(?:text|mbox|begin|end)\w*+\{[^{}]*+\}")
_OR_NUMBER = re.compile(rf",? ?{OR} ?-?\d")
_OR_IN_TEXT = re.compile(rf"\\(?:text|mbox)\w*+\{{[ ,(]*+{OR}([^{{}}]*+)\}}", re.IGNORECASE)
_MIXED_NUMBER = re.compile(
    r"(?<![\w.^/])(\d{1,100}+)(?:\s|\\[,;: ]|~| and |\\text\{ ?and ?\}){1,3}"
    r"(\d{1,100}+) ?/ ?(\d{1,100}+)(?![.^]?\d|\^)"
)
_DECIMAL_COMMA = re.compile(r"(?<=\d)\{,\}(?=\d)(?!\d{3}(?!\d))")
_REPEATING = re.compile(r"(?<![\d.])(\d{0,50}+)\.(\d{0,50}+)\\(?:overline|bar)\{(\d{1,50}+)\}")
_LAST_FACTOR = re.compile(r"(?<=[\d}])(?:(?!st|nd|rd|th|[ap]m)[a-z]{1,2}| [abcdiknt])$")
_PLAIN_ROOT = re.compile(r"(?<![\\\w])sqrt\(([^()]{1,100}+)\)")
_SPACED_DIGITS = re.compile(r"(?<![\w.^{])(?<!\\frac )(?<!\d )\d++(?: \d++)++(?![\w/])")
_OPENING = re.compile(r"[*$\\([-]*(?:[\d\\]|[a-zA-Z]\b)")
_AS_LATEX = str.maketrans({"²": "^2", "³": "^3", "π": "\\pi ", "−": "-"})
_NAMING = re.compile(r"^[a-z]\s*=\s*")
_REASON = re.compile(r"\.\s+(?=[A-Z])|,? \(?(?:because|since|as|which|where|when)\b")
_LEAD = re.compile(rf"\n|:\s|\b(?:get|equals|gives|[Ss]o)\s|{VERB}(?!$)\s?")
_NUMBERS = NumberChecker()


def _spelling(latex: str) -> str:
    """Equal for answers that differ in layout alone, which then need no algebra."""
    return re.sub(r"\\[dt]frac", r"\\frac", _LAYOUT.sub("", without_latex_text(latex)))


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    top = int(whole + fixed + period) - int(whole + fixed or "0")
    return f"\\frac{{{top}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"


def _for_algebra(latex: str) -> str:
    """Without what math-verify misreads: to it, 3 3/4 is 9/4, "2 3" is 5, and a text is a unit."""
    latex = _PLAIN_ROOT.sub(r"\\sqrt{\1}", latex)
    latex = _DECIMAL_COMMA.sub(".", numerals.without_vulgar_fractions(latex))
    latex = _REPEATING.sub(_as_fraction, latex).replace("°", "^\\circ")
    latex = _MIXED_NUMBER.sub(r"\1\\frac{\2}{\3}", _OR_IN_TEXT.sub(r", \1", latex))
    return _SPACED_DIGITS.sub(lambda digits: numerals.tidy(digits[0]).replace(" ", ", "), latex)


def _for_math_verify(latex: str) -> str:
    """It would drop the last letters of 2d and 2ab as a unit, so they do not come last."""
    ends_in_factor = _LAST_FACTOR.search(latex) and not is_measure(latex)
    return _for_algebra(latex) + (" \\cdot 1" if ends_in_factor else "")


def plain_ruling(answer: str, reference: str, prompt: str) -> bool | None:
    """Whether two answers are equal, if that takes no algebra. Where both are numbers, `number`
    is asked about what math-verify ignores: units, percent, scale words and a seventh decimal."""
    given, right = (lone_number(numerals.tidy(each).strip()) for each in (answer, reference))
    if right and not given and language_of(prompt).decimal_comma:  # Elsewhere 3,5 is a list.
        given = lone_number(numerals.with_decimal_points(numerals.tidy(answer), prompt).strip())
        if given:
            return is_same_quantity(given, right, wanted_by(prompt))
    if given and right and "*" not in answer.strip("*"):
        numbers = given.number, right.number
        is_dressed = given.units or any(n.is_percent or n.scale > 1 for n in numbers)
        if is_dressed or not any("/" in number.value for number in numbers):
            is_same = is_same_quantity(given, right, wanted_by(prompt))
            # A last word may be a factor, as in "2 x", which only algebra can tell from a unit.
            if not is_same or is_dressed:
                return is_same
    return True if _spelling(_for_algebra(answer)) == _spelling(_for_algebra(reference)) else None


def _gives_up(mark: reading.Mark) -> bool:
    """In mathematics, "none" and "undetermined" may be answers."""
    return reading.withdraws(mark) and (" " in mark.text or not mark.text[0].isalpha())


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
    prose = _TEXT.sub("", text)
    has_words = (" " in text and _WORD.search(prose)) or (
        _OTHER_SCRIPT.search(prose) and re.search(r"\d", prose)
    )
    return bool(text) and _is_balanced(text) and not has_words


def _settle(text: str, prompt: str, *, marked: bool) -> str | None:
    """The formula that a mark opens with, or that the text ends with; failing that, a number."""
    text = (_REASON.split(text)[0] if marked else text).strip(" *").removesuffix(".")
    formulas = _formulas(text)
    if formulas and (marked or not re.search(r"\d", text[formulas[-1].end :])):
        if not (formulas := reading.affirmed(text, formulas)):
            return None
        if _OR_NUMBER.match(text, formulas[-1].end):
            return None
        return _as_list(reading.offered_with(text, formulas, formulas[0 if marked else -1]))
    if not _is_balanced(text):
        return None
    tail = text if marked else _LEAD.split(text)[-1].strip(" *")
    tail = re.sub(r"^the [a-z]+ (?=[(\[\\])", "", tail)  # As in "the point (1, 2)".
    if _is_formula(tail) and not reading.is_denied(text, len(text) - len(tail), len(text)):
        return tail
    if found := expressions_in(text):
        chosen = found[0 if marked else -1]
        if is_algebra(chosen.value) and (len(found) == 1 or (marked and not chosen.start)):
            is_denied = reading.is_denied(text, chosen.start, chosen.end)
            return None if is_denied else _as_list(reading.offered_with(text, found, chosen))
    return _NUMBERS.extract(f"Answer: {text}" if marked else text, prompt)


def _may_be_formula(text: str) -> bool:
    return bool(re.search(r"[\d$\\]", text)) or " " not in text or bool(expressions_in(text))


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
        text = reading.standing(with_dutch_or(scripts.plain(text), prompt))
        every_mark = reading.marks(text)
        if every_mark and not every_mark[-1].enclosed and _gives_up(every_mark[-1]):
            return None
        marks = [m for m in every_mark if m.boxed or _may_be_formula(m.text)]
        if (boxes := [mark for mark in marks if mark.boxed]) and not _overruled(marks):
            # "x = " before a box is no part of what joins it to the one before.
            spaced = re.sub(r"\b[a-z]\s*+=\s*+(?=\\boxed)", lambda match: " " * len(match[0]), text)
            found = [reading.Candidate(box.text, box.start, box.end) for box in boxes]
            return _as_list(reading.offered_with(spaced, found, found[-1]))
        if reading.hedges_between_marks(text, marks):
            return None
        plain = [mark for mark in marks if not mark.in_prose or _OPENING.match(mark.text)] or marks
        return _settle(plain[-1].text if plain else text, prompt, marked=bool(plain))

    def reference(self, answer: str, prompt: str) -> str:
        reference = self.extract(answer, prompt) if reading.marks(answer) else answer.strip("$ ")
        if not reference or not _is_balanced(reference):
            raise ValueError("it is not a whole formula")
        return reference

    async def compare(self, extracted: str, task: Task) -> Verdict:
        references = [self.reference(answer, task.prompt) for answer in task.answers]
        rulings = [plain_ruling(extracted, reference, task.prompt) for reference in references]
        if any(rulings):
            return Verdict(1.0, Outcome.RIGHT, extracted)
        undecided = [r for r, ruling in zip(references, rulings, strict=True) if ruling is None]
        if not undecided:
            return Verdict(0.0, Outcome.WRONG, extracted, "it differs from the reference")
        verdict = await self._process.call(
            _for_math_verify(extracted), [*map(_for_math_verify, undecided)]
        )
        return replace(verdict, extracted=extracted)

    async def agree(self, one: str, other: str) -> bool:
        if (ruling := plain_ruling(one, other, "")) is not None:
            return ruling
        return (await self._process.call(_for_math_verify(one), [_for_math_verify(other)])).correct

    def mentions(self, text: str, task: Task) -> list[str]:
        return [formula.value for formula in _formulas(text)] or _NUMBERS.mentions(text, task)

    async def close(self) -> None:
        await self._process.close()
