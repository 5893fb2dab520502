"""Finds the numbers in a text, however they are written."""

import re
import unicodedata
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from etude.checkers import scripts, units
from etude.checkers.languages import in_any_language, language_of
from etude.checkers.reading import Candidate

MAX_DIGITS = 400
CURRENCIES = "$€£¥₹₽₩"
PERCENT = in_any_language(lambda language: language.percent)
LABEL = (
    "week|day|month|year|quarter|step|stage|phase|round|level|page|chapter|section|part|line|row"
    "|column|table|figure|room|floor|aisle|shelf|box|bag|item|lot|batch|group|team|class|grade"
    "|game|match|season|episode|trip|store|shop|unit|zone|gate|route|case|question|problem|task"
    "|test|exam|trial|shift|session|lap|version|woche|tag|semaine|jour|semana|día|dia"
    "|jan(?:uary)?|feb(?:ruary)?|march|april|june|july|aug(?:ust)?|(?:sept|nov|dec)(?:ember)?"
    "|oct(?:ober)?"
)
"""Words that a number names one of, as in "week 3". It is then no quantity."""

_SCALES = {
    12: "dozens?",
    10**2: "hundreds?|hundert|百(?!分)|백(?!분)",
    10**3: r"thousands?|tausend|duizend|mille|mila|mil|тыс(?:яч\w*)?|[千仟](?![克米瓦卡])|천",
    10**4: "[万萬]|만(?![큼이])",
    10**5: "lakhs?|लाख",
    10**6: r"millions?|millionen|mio|mill[oó]n(?:es)?|milh(?:ão|ões)|milion[ei]|miljoen|mln"
    r"|миллион\w*|млн",
    10**7: "crores?|करोड़",
    10**8: "[亿億]|억",
    10**9: r"billions?|bn|milliard(?:s|en?)?|mrd|bilh(?:ão|ões)|miliard[oi]|miljard|миллиард\w*"
    r"|млрд",
    10**12: r"trillions?|billionen|триллион\w*|兆",
}
SCALE = f"(?i:(?:{'|'.join(_SCALES.values())})(?![A-Za-zÀ-ÿА-я]))"
_SCALE_WORD = re.compile(SCALE)
_SCALE_LETTERS = {"k": 10**3, "m": 10**6, "b": 10**9}

_VULGAR = {
    ord(sign): " " + unicodedata.normalize("NFKC", sign).replace("⁄", "/")
    for sign in "½¼¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
}
_LATEX_NOISE = re.compile(r"\\[!;]|\\(?=[$%])")
_LATEX_WORDS = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*+)\}")
_GROUPED = re.compile(
    r"(?<![\d.,])[1-9]\d{0,2}(?:(?:[ \u00a0\u2009\u202f'’]|\\,)\d{3}(?!\d|-[^\W\d]))++"
    r"(?P<decimals>,\d\d?(?![.,]?\d))?"
)
_AND_A_HALF = re.compile(r" and a half\b(?<=\d and a half)")
_GROUP_SEPARATOR = re.compile(r"\D+")
_LABELLED = re.compile(
    rf"(?<!\ba )(?<!per )(?<!each )(?<!every )(?<!th[ia][st] )(?<!last )(?<!next )(?<!the )"
    rf"(?:\b(?:{LABEL}|no\.) |#)$",
    re.IGNORECASE,
)
_SEPARATED = re.compile(r"(?<![\d.,])\d++(?:[.,]\d++)++")
_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_LAKH_GROUPS = re.compile(r"[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?")
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_DECIMAL_POINT = re.compile(r"(?<![\d.])\d++\.(?:\d\d?|\d{4,}+)(?![\d.])")
_UNSIGNED = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d++)(?:\.\d++)?|(?<!\.)\.\d++)"
_NUMBER = re.compile(
    rf"""(?:(?P<root>√\(?|\\sqrt\{{)|(?<![A-Za-zÀ-ÿА-я\d_)%])
       (?P<sign>[-–]|[Nn]egative\ |(?:^|(?<=is\ )|(?<=ist\ )|(?<=:\ ))[Mm]inus\ |[负負]|マイナス
         |마이너스\ ?|(?<!\d\ )минус\ |(?<=est\ )moins\ |(?<=[sé]\ )menos\ )[{CURRENCIES}]?
      |(?<![A-Za-z\d^])(?<!\^\{{)(?<!\w_)(?<!\d\.))
    (?:(?:(?P<whole>\d++)\ ?)?\\[dt]?frac\{{(?P<top>-?{_UNSIGNED})\}}\{{(?P<bottom>{_UNSIGNED})\}}
      |(?P<parts>\d++)(?:分[之の]|분의\ ?)(?P<taken>\d++)
      |(?:(?P<units>\d++)(?:\ \ ?|\ and\ )(?=\d\d?/\d))?(?P<plain>{_UNSIGNED})
       (?:\ ?/\ ?(?P<over>{_UNSIGNED})
         |(?:[eE]|\ ?(?:[x×*]|\\times)\ ?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})(?!\d)\}}?
         |(?P<scale>(?:\ {{0,2}}{SCALE}){{1,2}})
         |(?P<letter>k|(?<=\d)[KMB]|[mb])(?![^\W{scripts.UNSPACED}{scripts.HANGUL}]))?
    )(?P<more>(?:[.:]\d++)++|\^\{{?-?\d++|[⁰¹²³⁴-⁹]|\ ?(?:\\pi|π|\\sqrt|√)
       |\ (?:squared|cubed|factorial|(?:ten|hundred|thousand)ths)\b)?
    (?P<variable>[xyzni×](?!\w|\ ?[(${CURRENCIES}]?\d))?""",
    re.VERBOSE,
)
WHOLE = re.compile(r"[1-9][0-9]{0,99}")
"""The commonest kind of number, which is in its one form already."""
_PERCENT_AFTER = re.compile(rf"[ \u00a0\u202f*$}}]{{0,3}}(?:%|{PERCENT})", re.IGNORECASE)
_PERCENT_BEFORE = ("百分之", "yüzde ", " %")
_BETWEEN_PARTS = re.compile(r" ?(?:and |und |et )?")


@dataclass(frozen=True, slots=True)
class Number(Candidate):
    """`value` has one form for each amount. What is no plain number, such as `2x` or `3:30`,
    stays as it was written and has no amount.

    Attributes:
        scale: That of the word in "12 million", which the amount includes.
        multiple: The 2 of `2x`, which is an answer only to "how many times".
    """

    amount: Fraction | None = None
    scale: int = 1
    multiple: Fraction | None = None
    is_percent: bool = False

    def with_amount(self, amount: Fraction) -> "Number":
        return replace(self, value=spelled(amount), amount=amount)


def spelled(amount: Fraction) -> str:
    """As a whole number, or else a decimal, or else a fraction."""
    if amount.denominator == 1:
        return str(amount)
    decimal = format(Decimal(amount.numerator) / amount.denominator, "f")
    return decimal if Fraction(decimal) == amount else str(amount)


def without_vulgar_fractions(text: str) -> str:
    """With "1 1/2" for "1½"."""
    return text if text.isascii() else text.translate(_VULGAR)


def tidy(text: str) -> str:
    """With ASCII digits, and commas between thousands where other signs stood."""
    text = without_vulgar_fractions(scripts.plain(text)).replace("{,}", ",")
    text = _LATEX_WORDS.sub(r"\1", _LATEX_NOISE.sub("", text))
    return _GROUPED.sub(_with_commas, _AND_A_HALF.sub(" 1/2", text))


def _with_commas(groups: re.Match[str]) -> str:
    decimals = groups["decimals"] or ""
    whole, fraction = groups[0].removesuffix(decimals), decimals.replace(",", ".")
    first, space, rest = whole.partition(" ")
    if space and first.isdigit() and is_label(groups.string, groups.start()):
        return f"{first} {_GROUP_SEPARATOR.sub(',', rest)}{fraction}"
    return _GROUP_SEPARATOR.sub(",", whole) + fraction


def is_label(text: str, start: int) -> bool:
    """Whether the number at `start` names something, as in "week 3"."""
    return _LABELLED.search(text, max(0, start - 12), start) is not None


def with_decimal_points(text: str, prompt: str) -> str:
    """Rewrites 3,5 and 1.234,5 in the English way. Only 1,234 and 1.234 can be read both ways, and
    there the language decides."""
    if not _SEPARATED.search(text):
        return text
    sample = f"{text[-1000:]} {prompt[-1000:]}"
    swaps_comma = swaps_point = False
    if re.search(r"\d[.,]\d{3}", text) and not _DECIMAL_POINT.search(sample):
        language = language_of(sample)
        swaps_comma, swaps_point = language.decimal_comma, language.thousands_point

    def rewritten(number: re.Match[str]) -> str:
        digits = number[0]
        is_ambiguous = digits.count(",") + digits.count(".") == 1
        if _COMMA_GROUPS.fullmatch(digits):
            return digits.replace(",", ".") if is_ambiguous and swaps_comma else digits
        if _LAKH_GROUPS.fullmatch(digits):
            return digits.replace(",", "")
        if _POINT_GROUPS.fullmatch(digits) and (swaps_point or not is_ambiguous):
            return digits.replace(".", "").replace(",", ".")
        around = text[number.start() - 1 : number.start()] + text[number.end() : number.end() + 1]
        if _DECIMAL_COMMA.fullmatch(digits) and around not in ("()", "[]", "[)", "(]"):
            return digits.replace(",", ".")
        return digits

    return _SEPARATED.sub(rewritten, text)


@lru_cache(maxsize=256)
def scale_of(words: str) -> int:
    scale = 1
    for word in _SCALE_WORD.findall(words):
        sizes = (size for size, names in _SCALES.items() if re.fullmatch(names, word, re.I))
        scale *= next(sizes)
    return scale


def _part(match: re.Match[str], *names: str, default: str = "0") -> Fraction:
    return Fraction(next((match[name] for name in names if match[name]), default).replace(",", ""))


def _number(match: re.Match[str]) -> Number:
    text, (start, end) = match.string, match.span()
    is_percent = bool(_PERCENT_AFTER.match(text, end)) or text.endswith(_PERCENT_BEFORE, 0, start)
    if WHOLE.fullmatch(match[0]):
        return Number(match[0], start, end, Fraction(int(match[0])), is_percent=is_percent)
    as_written = Number(match[0], start, end)
    if len(match[0]) > MAX_DIGITS or match["root"] or match["more"]:
        return as_written
    if not (divisor := _part(match, "bottom", "over", "parts", default="1")):
        return as_written
    scale = scale_of(match["scale"] or "")
    if letter := match["letter"]:
        is_money = any(sign in text[max(0, start - 1) : start + 2] for sign in CURRENCIES)
        if is_money or letter == "k":
            scale = _SCALE_LETTERS[letter.lower()]
        elif letter == "m":  # Metres or minutes.
            end = match.start("letter")
        else:
            return as_written
    amount = _part(match, "top", "plain", "taken") / divisor + _part(match, "whole", "units")
    amount *= Fraction(10) ** int(match["exponent"] or 0) * scale
    if match["sign"]:
        amount = -amount
    if match["variable"]:
        return replace(as_written, multiple=amount if match["variable"] in "x×" else None)
    return Number(spelled(amount), start, end, amount, scale=scale, is_percent=is_percent)


def _joined(text: str, first: Number, second: Number) -> Number | None:
    """One number of "2 million 500 thousand", or of "2 hours 30 minutes" in the larger unit."""
    if not first.amount or second.amount is None or not 0 <= second.start - first.end <= 16:
        return None
    rest, last = second.amount, first
    if first.scale > 1 and _BETWEEN_PARTS.fullmatch(text, first.end, second.start):
        is_part = 0 < rest < first.scale
        last = replace(first, end=second.end, scale=second.scale)
    else:
        larger, unit_end = units.unit_of(text, first.start, first.end)
        if unit_end == first.end or not _BETWEEN_PARTS.fullmatch(text, unit_end, second.start):
            return None
        rest *= units.ratio(units.unit_of(text, second.start, second.end)[0], larger) or 0
        is_part = 0 < rest < 1
    if not is_part:
        return None
    return last.with_amount(first.amount + rest if first.amount > 0 else first.amount - rest)


def numbers_in(text: str, part: slice = slice(None)) -> list[Number]:
    """Of a tidy text, in order. Only those in `part` are worked out."""
    found: list[Number] = []
    for match in list(_NUMBER.finditer(text))[part]:
        number = _number(match)
        if found and (joined := _joined(text, found[-1], number)):
            found[-1] = joined
        else:
            found.append(number)
    return found


def first_number_at(text: str) -> int | None:
    first = _NUMBER.search(text)
    return first.start() if first else None
