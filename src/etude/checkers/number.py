"""The `number` checker: exact rational values, however they are written, in the right unit."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from etude.checkers import numerals, reading, settling, units
from etude.checkers.asking import Percent, WantedQuantity, wanted_by
from etude.checkers.base import AnswerChecker
from etude.checkers.numerals import CURRENCIES, WHOLE, Number
from etude.checkers.settling import Quantity
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

_ENOUGH = slice(8)
"""To tell one number, which may be written in parts, from several."""
_BEFORE_REFERENCE = re.compile(rf"[\s*{CURRENCIES}+]*+")
_READ_TWO_WAYS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![.,]?\d)")
_AFTER_REFERENCE = re.compile(
    rf"[\s*{CURRENCIES}%°¢]*+(?P<word>[^\W\d_]++(?:[ /][^\W\d_]++)?[²³]?)?\.?"
)


def lone_number(text: str) -> Quantity | None:
    """The number that a tidy text consists of, with at most a currency or a unit."""
    numbers = numerals.numbers_in(text, _ENOUGH)
    if len(numbers) != 1 or numbers[0].amount is None:
        return None
    (number,) = numbers
    unit, unit_end = units.unit_of(text, number.start, number.end)
    after = _AFTER_REFERENCE.fullmatch(text, number.end)
    if not after or not _BEFORE_REFERENCE.fullmatch(text, 0, number.start):
        return None
    is_code = after.start("word") == number.end == unit_end and after["word"].isascii()  # 12ab
    return None if is_code else Quantity(number, unit)


def is_bare_number(text: str) -> bool:
    """Whether `text` is one number, with at most a currency or a percent sign."""
    if WHOLE.fullmatch(text):
        return True
    text = numerals.tidy(text).strip(f" {CURRENCIES}%+").removesuffix(".")
    numbers = numerals.numbers_in(text, _ENOUGH)
    is_whole_text = len(numbers) == 1 and (numbers[0].start, numbers[0].end) == (0, len(text))
    return is_whole_text and numbers[0].amount is not None


def is_measure(text: str) -> bool:
    """Whether `text` is one number and a known unit, as in "3.3 kg"."""
    found = lone_number(text := numerals.tidy(text))
    if found is None or not found.units:
        return False
    return units.unit_of(text, found.number.start, found.number.end)[1] == len(text)


def has_marked_number(text: str) -> bool:
    """Whether `text` is a worked solution that ends in `#### N`."""
    _, mark, answer = text.rpartition("####")
    return bool(mark) and is_bare_number(answer.strip())


@lru_cache(maxsize=256)
def _reference(answer: str) -> Quantity:
    if WHOLE.fullmatch(answer):
        return Quantity(Number(answer, 0, len(answer), Fraction(int(answer))), frozenset())
    text = settling.prepared(answer)
    if marks := reading.marks(text):
        text = marks[-1].text
    if found := lone_number(text):
        return found
    raise ValueError("it is not one number, written like -1234.5, 1,234.5 or 3/4")


def _as_in_references(text: str, references: Sequence[str]) -> str:
    """Languages differ over 1.125 and 1,125. A reference's digits mean what they do there."""
    written = {digits for each in references for digits in _READ_TWO_WAYS.findall(each)}

    def unambiguous(digits: re.Match[str]) -> str:
        if digits[0] not in written:
            return digits[0]
        return digits[0].replace(",", "") if "," in digits[0] else f"{digits[0]}0"

    return _READ_TWO_WAYS.sub(unambiguous, text) if written else text


def _is_percentage(number: Number, wanted: WantedQuantity) -> bool:
    """Whether 25% may stand for 25. For a rate, 0.5% and 0.5 are too likely to differ."""
    if wanted.percent is Percent.POSSIBLE:
        return number.amount is not None and abs(number.amount) > 1
    return wanted.percent is Percent.ASKED


def _readings(number: Number, wanted: WantedQuantity) -> list[Fraction]:
    """The plain numbers that it stands for as an answer to the prompt, the likeliest first."""
    if number.amount is None:
        return [number.multiple] if number.multiple is not None and wanted.is_multiple else []
    if number.is_percent:
        found = [number.amount] if _is_percentage(number, wanted) else []
        return found if wanted.percent is Percent.ASKED else [*found, number.amount / 100]
    if number.scale == wanted.scale != 1:
        return [number.amount / number.scale, number.amount]
    return [number.amount]


def _spelling(number: Number, wanted: WantedQuantity) -> str:
    if number.is_percent and not _is_percentage(number, wanted):
        return f"{number.value}%"
    readings = _readings(number, wanted)
    return numerals.spelled(readings[0]) if readings else number.value


def is_same_quantity(given: Quantity, reference: Quantity, wanted: WantedQuantity) -> bool:
    number, right = given.number, reference.number
    if number.is_percent and right.is_percent:
        return number.amount == right.amount
    if (number.is_percent and reference.units) or (right.is_percent and given.units):
        return False
    amounts = _readings(number, wanted)
    if given.units and reference.units and not given.units & reference.units:
        # Where the task is to convert, the prompt's own quantity is no answer.
        converts = number.amount in wanted.given or wanted.units - units.WHOLE_MONEY
        ratio = None if converts else units.ratio(given.units, reference.units)
        amounts = [amount * ratio for amount in amounts] if ratio else []
    elif not reference.units and units.measure_alike(given.units, wanted.units):
        amounts = amounts if given.units & wanted.units else []
    accepted = {*_readings(right, wanted), right.amount}
    return not accepted.isdisjoint(amounts)


class NumberChecker(AnswerChecker):
    name = "number"

    def extract(self, text: str, prompt: str) -> str | None:
        answer = settling.answer_in(text, prompt)
        return None if answer is None else _spelling(answer.number, wanted_by(prompt))

    def reference(self, answer: str, prompt: str) -> str:
        return answer if WHOLE.fullmatch(answer) else _reference(answer).number.value

    async def check_text(self, text: str, task: Task) -> Verdict:
        """The extracted answer has no unit, so the comparison goes by the reply's own words."""
        text = _as_in_references(text, task.answers)
        if (given := settling.answer_in(text, task.prompt)) is None:
            return reading.UNSETTLED
        wanted = wanted_by(task.prompt)
        extracted = _spelling(given.number, wanted)
        references = [_reference(answer) for answer in task.answers]
        if any(is_same_quantity(given, reference, wanted) for reference in references):
            return Verdict(1.0, Outcome.RIGHT, extracted)
        if any(given.number.amount == reference.number.amount for reference in references):
            return Verdict(0.0, Outcome.WRONG, extracted, "it is in another unit")
        return Verdict(0.0, Outcome.WRONG, extracted, "it differs from the reference")

    def mentions(self, text: str, task: Task) -> list[str]:
        text = numerals.with_decimal_points(numerals.tidy(text), task.prompt)
        return [number.value for number in numerals.numbers_in(text)]
