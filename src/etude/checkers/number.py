"""The `number` checker: exact rational values, however they are written."""

import re
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.reading import Candidate
from etude.core.task import Task

_PLAIN_FORMS = str.maketrans("０１２３４５６７８９．％−－⁄", "0123456789.%--/") | {
    ord(sign): f" {fraction}"
    for sign, fraction in zip("½¼¾⅓⅔", ("1/2", "1/4", "3/4", "1/3", "2/3"), strict=True)
}
_LATEX_NOISE = re.compile(r"\\[!;]|\\(?=[$%])")
_GROUP_SPACE = re.compile(
    r"(?<=\d)(?<!\d{4})(?<!\.\d)(?<!\.\d\d)(?:[ \u00a0\u2009\u202f]|\\,)(?=\d{3}(?!\d))"
)
_UNSIGNED = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\.)\.\d+)"
_NUMBER = re.compile(
    rf"""(?:(?P<root>√\(?|\\sqrt\{{)|(?<![\w)%])
       (?P<sign>[-–]|[Nn]egative\ |(?:^|(?<=is\ ))[Mm]inus\ )[$€£¥₹]?
      |(?<![A-Za-z\d^])(?<!\^\{{)(?<!\w_)(?<!\d\.))
    (?:(?:(?P<whole>\d+)\ ?)?\\[dt]?frac\{{(?P<top>-?{_UNSIGNED})\}}\{{(?P<bottom>{_UNSIGNED})\}}
      |(?:(?P<units>\d+)\ (?=\d\d?/\d))?(?P<plain>{_UNSIGNED})
       (?:\ ?/\ ?(?P<over>{_UNSIGNED})
         |(?:[eE]|\ ?(?:[x×*]|\\times)\ ?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})(?!\d)\}}?
         |\ (?P<scale>thousand|million|billion|trillion)\b)?
    )(?P<more>(?:[.:]\d+)+|\^\{{?-?\d+|[²³]|[kKM]\b|\ ?(?:\\pi|π|\\sqrt|√))?""",
    re.VERBOSE,
)
_WHOLE = re.compile(r"[1-9][0-9]*")
"""The commonest kind of number, which is in its one form already."""
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_MAX_DIGITS = 400
_LEAD_IN = re.compile(
    r"(?:[\s*_`\"'$€£¥₹({\[~≈+]|\\[(\[]|\\[a-z]+|about|approximately|exactly|[a-z] ?=)*", re.I
)
_OPERATOR = re.compile(r"[\s$%()*]*(?:[-+*x×÷/=≈]|\\times|\\cdot|\\div)[\s$(*]*")
_RANGE = re.compile(r"[-–]| ?– ?| to ")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_SHORT_MARK = re.compile(r"^A:", re.MULTILINE)
_TRAILING_MARK = re.compile(
    r"(?:^|(?<=[.,] )|(?<=[Ss]o ))(-?\d[\d,./]{0,30}) is the (?:correct |final )?answer\b", re.M
)
_DRESSED = re.compile(
    r"[\s*$€£¥₹+]*#[\s*$€£¥₹%°]*(?:(?<=[\s°])[^\W\d][^\W\d_]*(?:[ /][^\W\d_]+)?[²³]?)?\.?"
)


def _tidy(text: str) -> str:
    text = text.translate(_PLAIN_FORMS).replace("{,}", ",")
    return _GROUP_SPACE.sub(",", _LATEX_NOISE.sub("", text))


def _value(match: re.Match[str]) -> str:
    """The number in one form for each value. What is no plain number stays as it was written."""

    def part(*names: str, default: str = "0") -> Fraction:
        return Fraction(next((match[n] for n in names if match[n]), default).replace(",", ""))

    is_plain = len(match[0]) <= _MAX_DIGITS and not (match["root"] or match["more"])
    if not is_plain or not part("bottom", "over", default="1"):
        return match[0]
    value = part("top", "plain") / part("bottom", "over", default="1") + part("whole", "units")
    value *= Fraction(10) ** int(match["exponent"] or 0) * _SCALES.get(match["scale"], 1)
    if match["sign"]:
        value = -value
    if value.denominator == 1:
        return str(value)
    decimal = format(Decimal(value.numerator) / value.denominator, "f")
    return decimal if Fraction(decimal) == value else str(value)


def _candidates(text: str) -> list[Candidate]:
    return [
        Candidate(m[0] if _WHOLE.fullmatch(m[0]) else _value(m), *m.span())
        for m in _NUMBER.finditer(text)
    ]


def _settle(text: str, *, marked: bool) -> str | None:
    """The number that a mark opens with, or else the last one."""
    candidates = reading.affirmed(text, _candidates(text))
    if not candidates:
        return None
    if marked and _opens_with_number(text):
        chosen = _result(text, candidates)
    else:
        last_sentence = text.rfind(". ", 0, candidates[-1].start)
        bold = [c for c in candidates if c.start > last_sentence and _is_bold(text, c)]
        chosen = bold[0] if len(bold) == 1 else candidates[-1]
    if chosen is None or _is_in_range(text, candidates, candidates.index(chosen)):
        return None
    return chosen.value if len(reading.offered_with(text, candidates, chosen)) == 1 else None


def _without_restated_percentages(text: str) -> str:
    """In "3/4, or 75%" the second number says the first again."""
    for first, second in reversed(list(pairwise(_candidates(text)[-reading.MAX_MARKS :]))):
        with suppress(ValueError, ZeroDivisionError):
            if text[second.end :][:1] == "%" and Fraction(first.value) * 100 == Fraction(
                second.value
            ):
                text = text[: second.start] + text[second.end :]
    return text


def _sentence(text: str) -> str:
    """The first one, and the next if that adds an alternative."""
    first, *rest = _SENTENCE_END.split(text, maxsplit=2)
    return (
        f"{first} {rest[0]}"
        if rest and rest[0].startswith(("Or ", "Maybe ", "Perhaps "))
        else first
    )


def _opens_with_number(text: str) -> bool:
    first = _NUMBER.search(text)
    return first is not None and _LEAD_IN.fullmatch(text, 0, first.start()) is not None


def _result(text: str, candidates: list[Candidate]) -> Candidate | None:
    """Of an opening like "3 + 4 = 7" or "7 = 3 + 4", the last side that is a lone number."""
    sides = [[candidates[0]]]
    for first, second in pairwise(candidates):
        between = text[first.end : second.start]
        is_operation = _OPERATOR.fullmatch(between) or (
            not between.strip() and text[second.start] == "-"
        )
        if not is_operation or ("≈" in between and len(sides[-1]) == 1):
            break
        if "=" in between or "≈" in between:
            sides.append([])
        sides[-1].append(second)
    return next((side[0] for side in reversed(sides) if len(side) == 1), None)


def _is_bold(text: str, candidate: Candidate) -> bool:
    before = text[max(0, candidate.start - 4) : candidate.start]
    opens = re.search(r"(?<!\S)\*\*\$?$", before) is not None
    return opens and "**" in text[candidate.end : candidate.end + 20]


def _is_in_range(text: str, candidates: list[Candidate], at: int) -> bool:
    """As in "12-14" or "between 12 and 14". In "from 12 to 14" the number is a result."""
    for first, second in pairwise(candidates[max(0, at - 1) : at + 2]):
        lead = text[max(0, first.start - 10) : first.start].lower()
        spans = _RANGE.fullmatch(text, first.end, second.start) and "from" not in lead
        if spans or "between" in lead:
            return first.value != second.value
    return False


def is_bare_number(text: str) -> bool:
    """Whether `text` is one number, with at most a currency or a percent sign."""
    match = _NUMBER.fullmatch(_tidy(text).strip(" $€£¥₹%+").removesuffix("."))
    return match is not None and not (match["root"] or match["more"])


def has_marked_number(text: str) -> bool:
    """Whether `text` is a worked solution that ends in `#### N`."""
    _, mark, answer = text.rpartition("####")
    return bool(mark) and is_bare_number(answer.strip())


class NumberChecker(AnswerChecker):
    name = "number"

    def extract(self, text: str, prompt: str) -> str | None:
        text = _TRAILING_MARK.sub(r"Answer: \1. ", _SHORT_MARK.sub("Answer:", _tidy(text)))
        if "%" in text and prompt and not re.search(r"(?i)%|per ?cent", prompt):
            text = _without_restated_percentages(text)
        text = reading.standing(text)
        marks = [mark for mark in reading.marks(text) if _NUMBER.search(_sentence(mark.text))]
        if reading.hedges_between_marks(text, marks, lambda t: _settle(t, marked=True)):
            return None
        plain = [
            m for m in marks if not m.in_prose or _opens_with_number(m.text.removeprefix("not "))
        ]
        if marks := plain or marks:
            return _settle(_sentence(marks[-1].text), marked=True)
        return _settle(text, marked=False)

    def reference(self, answer: str, prompt: str) -> str:
        if _WHOLE.fullmatch(answer):
            return answer
        text = _tidy(answer)
        if marks := reading.marks(_SHORT_MARK.sub("Answer:", text)):
            text = marks[-1].text
        numbers = list(_NUMBER.finditer(text))
        if len(numbers) == 1 and not (numbers[0]["root"] or numbers[0]["more"]):
            start, end = numbers[0].span()
            if _DRESSED.fullmatch(f"{text[:start]}#{text[end:]}"):
                return _value(numbers[0])
        raise ValueError("it is not one number, written like -1234.5, 1,234.5 or 3/4")

    def mentions(self, text: str, task: Task) -> list[str]:
        return [candidate.value for candidate in _candidates(_tidy(text))]
