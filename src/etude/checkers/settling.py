"""Which of a reply's numbers is its answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from etude.checkers import numerals, reading, units
from etude.checkers.asking import Percent, WantedQuantity, wanted_by
from etude.checkers.languages import OR, in_any_language, whole_words, with_dutch_or
from etude.checkers.numerals import Number
from etude.checkers.scripts import HANGUL, UNSPACED

MAX_NUMBERS = 64
"""Only so many are weighed: the last of a reply, or the first of a marked answer."""

_LEAD_IN = re.compile(
    r"(?:[\s*_`\"'$€£¥₹({\[~≈+]|\\[(\[]|\\[a-z]++|about|approximately|exactly|[a-z] ?=)*+", re.I
)
_BOUND = re.compile(r"[\s*$]*+(?:[<≤≥±]|>(?! )|\\(?:[lg]eq?|pm)\b)[\s$]*+")
_OPERATOR = re.compile(r"[\s$%()*]{0,9}(?:[-+*x×÷/=≈]|\\times|\\cdot|\\div)[\s$(*]{0,9}")
_RANGE = re.compile(
    rf"-|%? ?[–~] ?[$€£]?|%? ?{in_any_language(lambda language: language.up_to)} ?[$€£]?"
)
_FROM = re.compile(r"(?:\b(?:from|by|von|de|van|с|от) |从)[$€£]?$", re.IGNORECASE)
_BETWEEN = re.compile(in_any_language(lambda language: language.between) + r" ?[$€£]?$", re.I)
_OR_IN_WORDS = re.compile(
    rf"[*$%]*+,? ?{OR} ?(?:[零一二两三四五六七八九十百]++(?![\u3400-\u9fff])|"
    + whole_words(
        "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]{3,5}teen"
        "|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|more(?! \\w)|less|fewer"
    )
    + ")",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++(?=[^\W\da-z_])")
_SENTENCE_START = re.compile(r"[.!?]\s|\n|=|>>|≈|:\s")
_ADDS_ALTERNATIVE = re.compile(OR, re.IGNORECASE)
_SHORT_MARK = re.compile(r"^A:", re.MULTILINE)
_TRAILING_MARK = re.compile(
    r"(?:^|(?<=[.,] )|(?<=[Ss]o ))(-?\d[\d,./]{0,30}) is the (?:correct |final )?answer\b", re.M
)
_NUMBERED_STEPS = re.compile(r"1[.)] [^\n]*+\n(?:[^\n]*+\n){0,9}?2[.)] ")
_ONLY_NUMBERS = re.compile(r"[\s.,()*]*+")
_SOME_OF = re.compile(r"\d++ of \d++\.?")
"""A count, a fraction, or a hedge in Dutch."""
_ARTICLE = r"(?: (?:the|a|an|all|these|those|her|his|their|its|first|last|next|about|only|just))*"
_WORD = r"(?: [^\W\d]++)"
_CIRCUMSTANCE = re.compile(
    # These prepositions may also follow a verb, as in "5 men finish in 12 days".
    rf"[*%]*+(?:{_WORD}?(?: left| remain\w*+)? (?:in|for|on|over|within|en|em|dans|за)"
    rf"|{_WORD}{{0,3}},? (?:after|before|during|per|every|across|among|out of|as of|using|nach"
    r"|après|pendant|después de|tras|durante|após|depois de|dopo|na|через|после))"
    rf"{_ARTICLE} (?:(?:{numerals.LABEL}) )?|[*%]*+{_WORD}{{0,2}} \((?:[^\W\d]++ )*+"
    # A clause that gives the reason or the time, as in "12 left after she gave 3 away".
    rf"|[*%]*+{_WORD}{{0,3}},? (?:after|because|since|once|when|if|weil|nachdem|parce que|porque)"
    rf"{_WORD}{{1,3}} ",
    re.IGNORECASE,
)
_UNIT_PRICE = re.compile(rf"{_WORD}{{1,2}} (?:at|for) [$€£]?[\d.,]++{_WORD}? (?:each|apiece)\b")
_OFFER = re.compile(
    r"(?:\n|(?<=[.!] ))(?:Would you like|Do you want|Let me know|Feel free)\b[^\n=]{0,200}+\Z"
)
_OPENING_ANSWER = re.compile(rf"[*$]{{0,3}}-?[\d.,/]*\d%?{_WORD}?[*.]{{0,4}} *+\n")
_ASIDE = re.compile(r"(?: [^\W\d]++)? \(")
_STATES = re.compile(r"\b(?:is|are|was|were|be|equals?|makes?|gives?|so|total)\b", re.IGNORECASE)
_PLURAL = re.compile(r" [a-z]{3,20}s\b")
_UNSPACED = re.compile(f"[{UNSPACED}{HANGUL}]")
_WORDS_AFTER = re.compile(rf"[*$]*+((?: [^\W\d]++){{1,2}}|{_UNSPACED.pattern})")


@dataclass(frozen=True, slots=True)
class Quantity:
    number: Number
    units: units.Units


def prepared(text: str) -> str:
    """Tidy, with every mark in a form that `reading` knows."""
    return _SHORT_MARK.sub("Answer:", numerals.tidy(text))


def answer_in(text: str, prompt: str) -> Quantity | None:
    """The number that the last mark gives, or else the one that the text ends by stating."""
    wanted = wanted_by(prompt)
    text = with_dutch_or(numerals.with_decimal_points(prepared(text), prompt), prompt)
    text = reading.standing(_TRAILING_MARK.sub(r"Answer: \1. ", text))
    every_mark = reading.marks(text)
    marks = [m for m in every_mark if numerals.first_number_at(_sentence(m.text)) is not None]
    if every_mark and every_mark[-1] not in marks and reading.withdraws(every_mark[-1]):
        last = every_mark[-1]
        return None if last.enclosed else _settle(text[last.end :], wanted, marked=False)

    def meaning(marked: str) -> str | None:
        answer = _settle(marked, wanted, marked=True)
        return answer.number.value if answer else None

    if reading.hedges_between_marks(text, marks, meaning):
        return None
    plain = [m for m in marks if not m.in_prose or _opens_with_number(m.text.removeprefix("not "))]
    if not (marks := plain or marks):
        return _unmarked(_OFFER.sub("", text), wanted)
    if _begins_working(text, marks[-1], wanted):
        return _settle(text[marks[-1].start :], wanted, marked=False)
    return _settle(_sentence(marks[-1].text), wanted, marked=True)


def _unmarked(text: str, wanted: WantedQuantity) -> Quantity | None:
    """A number alone on the first line stands, if its reasons end on one of the prompt's."""
    last = _settle(text, wanted, marked=False)
    opening = _OPENING_ANSWER.match(text)
    if not (opening and last and last.number.amount in wanted.given):
        return last
    is_result = text[: last.number.start].rstrip(" $*").endswith("=")
    if is_result or not re.search(r"[^\W\d]{2}", text[opening.end() : last.number.start]):
        return last
    first = _settle(opening[0], wanted, marked=True)
    return first if first and first.number.amount not in wanted.given else last


def _begins_working(text: str, mark: reading.Mark, wanted: WantedQuantity) -> bool:
    """Whether `Answer:` heads a whole solution, whose first sentence only restates the question."""
    if mark.enclosed or mark.in_prose:
        return False
    if _NUMBERED_STEPS.match(text, mark.end - len(mark.text)):
        return True
    first = _sentence(mark.text)
    goes_on = first != mark.text or bool(text[mark.end :].strip())
    if not goes_on or _opens_with_number(first):
        return False
    stated = numerals.numbers_in(first, slice(MAX_NUMBERS))
    return "=" in first or all(number.amount in wanted.given for number in stated)


def _sentence(text: str) -> str:
    """The first one, and the next if that adds an alternative."""
    first, *rest = _SENTENCE_END.split(text, maxsplit=2)
    return f"{first} {rest[0]}" if rest and _ADDS_ALTERNATIVE.match(rest[0]) else first


def _opens_with_number(text: str) -> bool:
    start = numerals.first_number_at(text)
    return start is not None and _LEAD_IN.fullmatch(text, 0, start) is not None


def _settle(text: str, wanted: WantedQuantity, *, marked: bool) -> Quantity | None:
    opens = marked and _opens_with_number(text)
    found = numerals.numbers_in(text, slice(MAX_NUMBERS) if opens else slice(-MAX_NUMBERS, None))
    if not (numbers := reading.affirmed(text, found)):
        return None
    text, numbers = _without_restatements(text, numbers, wanted)
    if _is_list(text, numbers) or (not marked and _SOME_OF.fullmatch(text)):
        return None
    chosen = _result(text, numbers) if opens else _stated(text, numbers, wanted)
    if chosen is None or _is_open(text, numbers, chosen):
        return None
    return Quantity(chosen, units.unit_of(text, chosen.start, chosen.end)[0])


def _is_open(text: str, numbers: list[Number], chosen: Number) -> bool:
    """Whether the number is only a bound, an end of a range, or one of several."""
    return bool(
        _BOUND.fullmatch(text, 0, chosen.start)
        or _is_in_range(text, numbers, numbers.index(chosen))
        or _OR_IN_WORDS.match(text, chosen.end)
        or len(reading.offered_with(text, numbers, chosen)) > 1
    )


def _is_list(text: str, numbers: list[Number]) -> bool:
    """Whether the text is several numbers and nothing else."""
    if len({number.value for number in numbers}) < 2:
        return False
    edges = [0, *(edge for number in numbers for edge in (number.start, number.end)), len(text)]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return all(_ONLY_NUMBERS.fullmatch(gap) for gap in gaps)


def _without_restatements(
    text: str, numbers: list[Number], wanted: WantedQuantity
) -> tuple[str, list[Number]]:
    """In "3/4, or 75%" and "2 hours (120 minutes)", one number says the other again. The one in
    the form that was asked for stays."""
    for index in reversed(range(max(1, len(numbers) - 3), len(numbers))):
        first, second = numbers[index - 1 : index + 1]
        if (kept := _restated(text, first, second, wanted)) is None:
            continue
        if kept is first:
            start, end = units.unit_of(text, first.start, first.end)[1], second.end
            if text.startswith("%", start):
                start += 1
        else:
            start, end = first.start, second.start
        text = text[:start] + " " * (end - start) + text[end:]
        numbers = [*numbers[: index - 1], kept, *numbers[index + 1 :]]
    return text, numbers


def _restated(text: str, first: Number, second: Number, wanted: WantedQuantity) -> Number | None:
    if not (first.amount and second.amount) or second.start - first.end > reading.REACH:
        return None
    if first.is_percent != second.is_percent:
        percent, fraction = (first, second) if first.is_percent else (second, first)
        if percent.amount != 100 * (fraction.amount or 0):
            return None
        return fraction if wanted.percent is Percent.UNASKED else percent
    earlier, later = (units.unit_of(text, n.start, n.end)[0] for n in (first, second))
    if earlier & later or first.amount * (units.ratio(earlier, later) or 0) != second.amount:
        return None
    if earlier & wanted.units:
        return first
    return second if later & wanted.units else None


def _result(text: str, numbers: list[Number]) -> Number | None:
    """Of an opening like "3 + 4 = 7" or "7 = 3 + 4", the last side that is a lone number."""
    sides = [[numbers[0]]]
    for first, second in pairwise(numbers):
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


def _stated(text: str, numbers: list[Number], wanted: WantedQuantity) -> Number | None:
    """The number that the last statement is about: the last, unless that only gives a
    circumstance of an earlier one, as in "12 apples after 3 days"."""
    last_sentence = text.rfind(". ", 0, numbers[-1].start)
    bold = [n for n in numbers if n.start > last_sentence and _is_bold(text, n)]
    if len(bold) == 1:
        return bold[0]
    statement = _last_statement(text, numbers)
    if len(statement) > 1 and _OPERATOR.fullmatch(text, statement[-2].end, statement[-1].start):
        return None  # A sum that is not worked out.
    chosen = statement[-1]
    for index in reversed(range(len(statement) - 1)):
        if index and _OPERATOR.fullmatch(text, statement[index - 1].end, statement[index].start):
            break
        if _outranks(text, statement[index], chosen, statement[index + 1], wanted):
            chosen = statement[index]
    return chosen


def _last_statement(text: str, numbers: list[Number]) -> Sequence[Number]:
    """The numbers since the last sentence began, or since its last equals sign."""
    start = len(numbers) - 1
    while start and not _SENTENCE_START.search(text, numbers[start - 1].end, numbers[start].start):
        start -= 1
    return _before_aside(text, numbers[start:])


def _before_aside(text: str, numbers: list[Number]) -> list[Number]:
    """Without the working that follows in brackets, as in "12 apples (5 + 7)"."""
    for index, (first, second) in enumerate(pairwise(numbers[:-1]), 1):
        is_inside = text.find(")", second.end) >= numbers[-1].end
        if is_inside and _ASIDE.fullmatch(text, first.end, second.start):
            return numbers[:index]
    return numbers


def _outranks(
    text: str, earlier: Number, later: Number, following: Number, wanted: WantedQuantity
) -> bool:
    """Whether `earlier` is likelier the answer than `later`. `following` comes next after it."""
    if numerals.is_label(text, earlier.start):
        return False
    is_asked, later_is_asked = (_is_wanted(text, number, wanted) for number in (earlier, later))
    is_new, later_is_new = (number.amount not in wanted.given for number in (earlier, later))
    if numerals.is_label(text, later.start) and (is_asked or not later_is_new):
        return True
    if later_is_asked and not is_asked and (later_is_new or _PLURAL.match(text, earlier.end)):
        return False
    if is_asked and is_new and not later_is_asked and _WORDS_AFTER.match(text, later.end):
        return True
    between = text[earlier.end : following.start]
    if is_asked and not later_is_asked and _CIRCUMSTANCE.fullmatch(between) and later is following:
        return True
    if is_new != later_is_new:
        return is_new and not _STATES.search(between)
    if later is not following or _STATES.search(between):
        return False
    if _UNIT_PRICE.match(text, earlier.end):
        return True
    is_price = any(sign in between[-2:] for sign in numerals.CURRENCIES)
    return not is_price and _CIRCUMSTANCE.fullmatch(between) is not None


def _is_wanted(text: str, number: Number, wanted: WantedQuantity) -> bool:
    """Whether the number counts what the prompt asks for, or is in its unit."""
    if number.is_percent:
        return wanted.percent is Percent.ASKED
    if units.unit_of(text, number.start, number.end)[0] & wanted.units:
        return True
    if _UNSPACED.match(wanted.counted):  # Its first character is the measure word.
        return text.startswith(wanted.counted[0], number.end)
    words = _WORDS_AFTER.match(text, number.end)
    if not (words and wanted.counted):
        return False
    return wanted.counted.removesuffix("s") in (
        w.removesuffix("s") for w in words[1].lower().split()
    )


def _is_bold(text: str, number: Number) -> bool:
    before = text[max(0, number.start - 4) : number.start]
    opens = re.search(r"(?<!\S)\*\*\$?$", before) is not None
    return opens and "**" in text[number.end : number.end + 20]


def _is_in_range(text: str, numbers: list[Number], at: int) -> bool:
    """As in "12-14" or "between 12 and 14". In "from 12 to 14" the number is a result."""
    for first, second in pairwise(numbers[max(0, at - 1) : at + 2]):
        lead = text[max(0, first.start - 12) : first.start]
        spans = _RANGE.fullmatch(text, first.end, second.start) and not _FROM.search(lead)
        if spans or _BETWEEN.search(lead) or text.startswith(("之间", "の間", " 사이"), second.end):
            return first.value != second.value
    return False
