"""What a prompt says about the number that it asks for."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import lru_cache

from etude.checkers import numerals, units
from etude.checkers.languages import in_any_language, whole_words

_QUESTION_CHARACTERS = 600
_PROMPT_CHARACTERS = 4000
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")
_ASKS = re.compile(r"(?i)\?|\b(?:find|calculate|give|express|convert|answer|compute|how|what)\b")
_HOW_MANY = (
    whole_words("how many|number of|wie ?viele|combien de|cuánt[oa]s|quant[oa]s|hoeveel|сколько")
    + r"(?: (?:more|fewer|less|total|whole|full|extra|additional|square|cubic))* ?|多少|何|몇 ?"
)
_COUNTED = re.compile(rf"(?:{_HOW_MANY})([^\W\d]*)", re.IGNORECASE)
_BEFORE_UNIT = rf"{_HOW_MANY}|\b(?:in|en|em|into|to) (?:square |cubic )?"
_UNIT = re.compile(_BEFORE_UNIT, re.IGNORECASE)
_SCALE = re.compile(rf"(?:{_BEFORE_UNIT})(?:[$€£] ?)?({numerals.SCALE})", re.IGNORECASE)
_PERCENT = re.compile(rf"(?<![\d\\}}])(?<!\d )(?:\\?%|{numerals.PERCENT})", re.IGNORECASE)
_RATE = re.compile(in_any_language(lambda language: language.rate) + "|%(?! of)", re.IGNORECASE)
_AS_A_FRACTION = re.compile(r"(?i)\b(?:as|to|into|in) (?:an? )?(?:common )?(?:decimal|fraction)")
_MONEY = re.compile(r"(?i)[$€£] ?\d|\d ?€|\b(?:dollar|euro)s?\b")
_CENTS = re.compile(r"(?i)\bcent|¢|\bpenn(?:y|ies)|\bpence")
_MULTIPLE = re.compile(
    r"(?i)\btimes\b(?! \d)|\b(?:factor|multiple|multiplier|speed-?up|ratio)\b|倍"
)


class Percent(Enum):
    ASKED = auto()
    POSSIBLE = auto()
    """As for a rate or a chance, or where there is no prompt."""
    UNASKED = auto()


@dataclass(frozen=True)
class WantedQuantity:
    """
    Attributes:
        counted: The word after "how many", in lower case.
        scale: That of "in millions".
        given: The amounts that the prompt states.
    """

    counted: str
    units: units.Units
    scale: int
    percent: Percent
    is_multiple: bool
    given: frozenset[Fraction]


@lru_cache(maxsize=256)
def wanted_by(prompt: str) -> WantedQuantity:
    prompt = numerals.tidy(prompt[-_PROMPT_CHARACTERS:])
    sentences = _SENTENCE_BREAK.split(prompt[-_QUESTION_CHARACTERS:])
    question = " ".join(filter(_ASKS.search, sentences)) or sentences[-1]
    counted = ["", *_COUNTED.findall(question)][-1].lower()
    named = (units.unit_at(question, lead.end())[0] for lead in _UNIT.finditer(question))
    wanted_units = frozenset[units.Unit]().union(*named)
    if not wanted_units and not counted and _MONEY.search(prompt) and not _CENTS.search(prompt):
        wanted_units = units.WHOLE_MONEY
    scale = _SCALE.search(question)
    amounts = (number.amount for number in numerals.numbers_in(prompt))
    return WantedQuantity(
        counted=counted,
        units=wanted_units,
        scale=numerals.scale_of(scale[1]) if scale else 1,
        percent=_percent(prompt, question, counted),
        is_multiple=bool(_MULTIPLE.search(question)),
        given=frozenset(amount for amount in amounts if amount is not None),
    )


def _percent(prompt: str, question: str, counted: str) -> Percent:
    if _AS_A_FRACTION.search(question):
        return Percent.UNASKED
    if _PERCENT.search(question) or (not counted and _PERCENT.search(prompt)):
        return Percent.ASKED
    if not prompt or (not counted and _RATE.search(prompt)):
        return Percent.POSSIBLE
    return Percent.UNASKED
