"""A workbook's number or date as its format shows it (ECMA-376, part 1, 18.8.31)."""

import calendar
import datetime
import operator
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

MAX_FORMAT = 255
"""Characters, as in Excel."""
_TOKEN = re.compile(
    r'(?is)"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.',
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_BY_LOCALE = re.compile(r"(?i)mm-dd-yy|m/d/yy h:mm|yyyy-mm-dd h?h:mm:ss|\[\$-(?:F[48]00|x-sys).*")
"""Each computer shows the first two and the last in its own way. The third is what programs write
for any date."""

Tokens = tuple[str, ...]
Moment = datetime.datetime | datetime.date | datetime.time | datetime.timedelta


@lru_cache(256)
def _sections(code: str) -> list[Tokens]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code[:MAX_FORMAT]):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return list(map(tuple, sections))


def _literal(token: str) -> str:
    """What a token that is no placeholder shows. Padding and colours show nothing."""
    if len(token) == 1:
        return token
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":
        return ""
    return {'"': token[1:-1], "\\": token[1:]}.get(token[0], token)


def _literals(tokens: Tokens) -> str:
    return "".join(map(_literal, tokens))


def shown_number(value: float, code: str) -> str | None:
    """None where the format shows the number as it is, or shows no digits. A negative number gets
    a minus sign, also where the format has only brackets or a colour for it."""
    number = Decimal(f"{value:.15g}") if isinstance(value, float) else Decimal(value)
    if not number.is_finite() or number.adjusted() > 308:
        return None
    tokens = _section_for(number, _sections(code))
    places = [place for place, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return None
    start, end = places[0], places[-1] + 1
    if tokens[start - 1 : start] == (".",):
        start -= 1
    if rest := re.match(r"/\d+|[\d,.]+", "".join(tokens[end:])):  # As in `# ?/4` and `0.0,,`.
        end += rest.end()
    digits = _digits(abs(number).scaleb(2 * tokens.count("%")), tokens[start:end]).strip()
    before, after = _literals(tokens[:start]), _literals(tokens[end:])
    if number < 0:
        before, after = re.sub("[-−(]", "", before), re.sub("[-−)]", "", after)
    sign = "-" if number < 0 and re.search("[1-9]", digits) else ""
    return sign + f"{before}{digits or '0'}{after}".strip()


def _section_for(number: Decimal, sections: list[Tokens]) -> Tokens:
    conditions = [next(filter(None, map(_CONDITION.fullmatch, each)), None) for each in sections]
    if any(conditions):
        for section, condition in zip(sections, conditions, strict=True):
            if not condition or _COMPARE[condition[1]](number, Decimal(condition[2])):
                return section
    return sections[1] if number < 0 and len(sections) > 1 else sections[0]


def _digits(number: Decimal, tokens: Tokens) -> str:
    """`tokens` run from the first placeholder to the last."""
    for place, token in enumerate(tokens):
        if token.lower() in ("e+", "e-"):
            return _scientific(number, tokens[:place], token, tokens[place + 1 :])
    if "/" in tokens:
        place = tokens.index("/")
        return _fraction(number, _literals(tokens[:place]), _literals(tokens[place + 1 :]))
    return _fixed(number, tokens)


def _fixed(number: Decimal, tokens: Tokens) -> str:
    while tokens[-1:] == (",",):
        number, tokens = number.scaleb(-3), tokens[:-1]
    point = tokens.index(".") if "." in tokens else len(tokens)
    decimals = [token for token in tokens[point:] if token in _DIGITS]
    rounded = number.quantize(Decimal(1).scaleb(-len(decimals)), context=_EXACT)
    whole, _, fraction = f"{rounded:f}".partition(".")
    fraction = fraction.rstrip("0").ljust("".join(decimals).rfind("0") + 1, "0")
    return _whole(whole, tokens[:point]) + (f".{fraction}" if fraction else "")


def _whole(digits: str, tokens: Tokens) -> str:
    """Placeholders are filled from the right, around any text between them, as in `000-00`."""
    digits = digits.zfill(tokens.count("0"))
    if "," in tokens:
        return re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", digits)
    text = ""
    for token in reversed(tokens):
        if token in _DIGITS:
            digits, text = digits[:-1], digits[-1:] + text
        else:
            text = _literal(token) + text
    return digits + text


def _scientific(number: Decimal, mantissa: Tokens, mark: str, power: Tokens) -> str:
    point = mantissa.index(".") if "." in mantissa else len(mantissa)
    step = max(1, sum(token in _DIGITS for token in mantissa[:point]))
    exponent = number.adjusted() // step * step if number else 0
    if len(re.split(r"\.", _fixed(number.scaleb(-exponent), mantissa))[0]) > point > 0:
        exponent += step  # 9.996 was rounded to 10.00.
    sign = "-" if exponent < 0 else mark[1].replace("-", "")
    digits = str(abs(exponent)).zfill(power.count("0"))
    return f"{_fixed(number.scaleb(-exponent), mantissa)}{mark[0]}{sign}{digits}"


def _fraction(number: Decimal, above: str, below: str) -> str:
    if below.isdecimal() and (denominator := int(below)):
        numerator = int((number * denominator).to_integral_value(ROUND_HALF_UP))
    else:
        nearest = Fraction(number).limit_denominator(max(1, 10 ** len(below.strip()) - 1))
        numerator, denominator = nearest.as_integer_ratio()
    whole, rest = divmod(numerator, denominator)
    if " " not in above.strip():
        return f"{numerator}/{denominator}"
    return f"{whole or ''} {rest}/{denominator}" if rest else str(whole)


def shown_moment(value: Moment, code: str) -> str | None:
    """In English. None where the format depends on the computer, or is not one for dates."""
    if _BY_LOCALE.fullmatch(code):
        return None
    origin = datetime.datetime(1899, 12, 30)
    if isinstance(value, datetime.timedelta):
        if not datetime.timedelta() <= value <= datetime.datetime.max - origin:
            return None
        moment = origin + value
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(origin, value)
    elif isinstance(value, datetime.datetime):
        moment = value
    else:
        moment = datetime.datetime.combine(value, datetime.time())
    tokens = _sections(code)[0]
    lower = [token.lower() for token in tokens]
    units = [(place, t.strip("[]")[:1]) for place, t in enumerate(lower) if _is_unit(t)]
    if not units or moment < origin:
        return None
    if "0" not in tokens and moment.microsecond >= 500_000 and moment.year < datetime.MAXYEAR:
        moment += datetime.timedelta(seconds=1)
    # An m means minutes after hours or before seconds, and else the month.
    neighbours = zip([(0, ""), *units], units, [*units[1:], (0, "")], strict=False)
    minutes = {
        at for (_, a), (at, unit), (_, b) in neighbours if unit == "m" and (a == "h" or b == "s")
    }
    has_halves = "am/pm" in lower or "a/p" in lower
    decimals = iter(f"{moment.microsecond:06}")
    parts = []
    for place, token in enumerate(lower):
        if token in ("am/pm", "a/p"):
            parts.append(tokens[place].split("/")[0 if moment.hour < 12 else 1])
        elif token == "0":
            parts.append(next(decimals, "0"))
        elif not _is_unit(token):
            parts.append(_literal(tokens[place]))
        elif token[0] == "[":
            seconds = {"h": 3600, "m": 60, "s": 1}[token[1]]
            parts.append(
                str(int((moment - origin).total_seconds()) // seconds).zfill(len(token) - 2)
            )
        else:
            parts.append(_unit(moment, token, is_minute=place in minutes, has_halves=has_halves))
    return "".join(parts).strip()


def _is_unit(token: str) -> bool:
    return bool(re.fullmatch(r"y+|m+|d+|h+|s+|\[(?:h+|m+|s+)\]", token))


def _unit(moment: datetime.datetime, token: str, *, is_minute: bool, has_halves: bool) -> str:
    letter, size = token[0], len(token)
    if letter == "y":
        return str(moment.year) if size > 2 else f"{moment.year % 100:02}"
    if letter in "md" and size > 2:
        is_month = letter == "m"
        name = (
            calendar.month_name[moment.month] if is_month else calendar.day_name[moment.weekday()]
        )
        return name[:1] if is_month and size == 5 else name[: 3 if size == 3 else None]
    number = {
        "m": moment.minute if is_minute else moment.month,
        "d": moment.day,
        "h": (moment.hour % 12 or 12) if has_halves else moment.hour,
        "s": moment.second,
    }[letter]
    return str(number).zfill(min(size, 2))
