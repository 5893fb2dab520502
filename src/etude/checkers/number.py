"""The `number` checker: exact rational values, however they are written."""

import re
from decimal import Decimal
from fractions import Fraction

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.reading import Candidate
from etude.core.task import Task

_PLAIN_FORMS = str.maketrans("０１２３４５６７８９．％−－⁄", "0123456789.%--/")
_LATEX_NOISE = re.compile(r"\\[!;]|\\(?=[$%])")
_GROUP_SPACE = re.compile(
    r"(?<=\d)(?<!\d{4})(?<!\.\d)(?<!\.\d\d)(?:[ \u00a0\u2009\u202f]|\\,)(?=\d{3}(?!\d))"
)
_UNSIGNED = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\.)\.\d+)"
_NUMBER = re.compile(
    rf"""(?:(?<![\w)%])(?P<sign>[-–])[$€£¥₹]?|(?<![A-Za-z\d^])(?<!\^\{{)(?<!\w_)(?<!\d\.))
    (?:(?:(?P<whole>\d+)\ ?)?\\[dt]?frac\{{(?P<top>-?{_UNSIGNED})\}}\{{(?P<bottom>{_UNSIGNED})\}}
      |(?:(?P<units>\d+)\ (?=\d\d?/\d))?(?P<plain>{_UNSIGNED})
       (?:\ ?/\ ?(?P<over>{_UNSIGNED})
         |(?:[eE]|\ ?(?:[x×*]|\\times)\ ?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})(?!\d)\}}?
         |\ (?P<scale>thousand|million|billion|trillion)\b)?
    )(?P<more>(?:[.:]\d+)+|\^\{{?-?\d+|\ ?(?:\\pi|π|\\sqrt|√))?""",
    re.VERBOSE,
)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_MAX_DIGITS = 400
_LEAD_IN = re.compile(
    r"(?:[\s*_`\"'$€£¥₹({\[~≈+]|\\[(\[]|\\[a-z]+|about|approximately|exactly|[a-z] ?=)*", re.I
)
_OPERATOR = re.compile(r"[\s$%()*]*(?:[-+*x×÷/=≈]|\\times|\\cdot|\\div)[\s$(*]*")
_RANGE = re.compile(r"[-–]| ?– ?| to | and ")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_SHORT_MARK = re.compile(r"^A:", re.MULTILINE)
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

    if len(match[0]) > _MAX_DIGITS or match["more"] or not part("bottom", "over", default="1"):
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
        Candidate(
            m[0] if m[0].isascii() and m[0].isdigit() and m[0][0] != "0" else _value(m), *m.span()
        )
        for m in _NUMBER.finditer(text)
    ]


def _settle(text: str, *, marked: bool) -> str | None:
    """The number that a mark opens with, or else the last one."""
    candidates = reading.affirmed(text, _candidates(text))
    if not candidates:
        return None
    at = len(candidates) - 1
    if marked and _LEAD_IN.fullmatch(text, 0, candidates[0].start):
        at = 0
        for index in range(1, len(candidates)):  # In "3 + 4 = 7" the answer is the result.
            between = text[candidates[index - 1].end : candidates[index].start]
            if not _OPERATOR.fullmatch(between) and text[candidates[index].start] != "-":
                break
            if "=" in between:
                at = index
            elif at == index - 1 and "=" not in text[candidates[index].end :]:
                return None  # A sum with no result.
    else:
        last_sentence = text.rfind(". ", 0, candidates[at].start)
        bold = [c for c in candidates if c.start > last_sentence and _is_bold(text, c)]
        if len(bold) == 1:
            at = candidates.index(bold[0])
    chosen = candidates[at]
    if reading.is_hedged(text, candidates, chosen) or _is_in_range(text, candidates, at):
        return None
    return chosen.value


def _is_bold(text: str, candidate: Candidate) -> bool:
    before = text[max(0, candidate.start - 4) : candidate.start]
    return before.rstrip("$").endswith(" **") and "**" in text[candidate.end : candidate.end + 20]


def _is_in_range(text: str, candidates: list[Candidate], at: int) -> bool:
    """As in "12-14" or "between 12 and 14". In "from 12 to 14" the number is a result."""
    for first, second in zip(
        candidates[max(0, at - 1) : at + 1], candidates[at or 1 :], strict=False
    ):
        lead = text[max(0, first.start - 8) : first.start].lower()
        if _RANGE.fullmatch(text, first.end, second.start) and "from" not in lead:
            return first.value != second.value
    return False


def is_bare_number(text: str) -> bool:
    """Whether `text` is one number, with at most a currency or a percent sign."""
    return _NUMBER.fullmatch(_tidy(text).strip(" $€£¥₹%+").removesuffix(".")) is not None


def has_marked_number(text: str) -> bool:
    """Whether `text` is a worked solution that ends in `#### N`."""
    _, mark, answer = text.rpartition("####")
    return bool(mark) and is_bare_number(answer.strip())


class NumberChecker(AnswerChecker):
    name = "number"

    def extract(self, text: str, prompt: str) -> str | None:
        text = reading.after_correction(_SHORT_MARK.sub("Answer:", _tidy(text)))
        marks = reading.marks(text)
        if reading.hedges_between_marks(text, marks, lambda t: _settle(t, marked=True)):
            return None
        for mark in reversed(marks):
            sentences = _SENTENCE_END.split(mark.text)
            hedged = len(sentences) > 1 and sentences[1].startswith(("Or ", "Maybe ", "Perhaps "))
            span = " ".join(sentences[: 1 + hedged])
            if _NUMBER.search(span):
                denied = mark.boxed and reading.is_denied(text, mark.start, mark.end)
                return None if denied else _settle(span, marked=True)
        return _settle(text, marked=False)

    def reference(self, answer: str, prompt: str) -> str:
        text = _tidy(answer)
        if marks := reading.marks(_SHORT_MARK.sub("Answer:", text)):
            text = marks[-1].text
        numbers = list(_NUMBER.finditer(text))
        if len(numbers) == 1 and not numbers[0]["more"]:
            start, end = numbers[0].span()
            if _DRESSED.fullmatch(f"{text[:start]}#{text[end:]}"):
                return _value(numbers[0])
        raise ValueError("it is not one number, written like -1234.5, 1,234.5 or 3/4")

    def mentions(self, text: str, task: Task) -> list[str]:
        return [candidate.value for candidate in _candidates(_tidy(text))]
