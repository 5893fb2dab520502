"""The units that answers are commonly given in, so that 5 cents is not taken for $5."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Unit:
    """`size` is in the dimension's base unit. It is None where there is no fixed ratio."""

    name: str
    dimension: str
    size: Fraction | None = None


def _units(dimension: str, *rows: tuple[str | None, str]) -> dict[Unit, str]:
    return {
        Unit(names.partition("|")[0], dimension, Fraction(size) if size else None): names
        for size, names in rows
    }


# A name that occurs twice, such as "pound", may be either unit.
_NAMES = {
    **_units(
        "money",
        ("1", r"dollars?|\$|usd|bucks|dólar(?:es)?|dollari|доллар\w*|美元|ドル|달러"),
        ("1", r"euros?|€|eur|евро|欧元|ユーロ|유로"),
        ("1", r"£|gbp|pounds?"),
        ("1/100", r"cents?|¢|ct|pence|penny|pennies|centimes?|centavos?|céntimos?|美分|セント"),
        (None, r"yen|¥|jpy|円|日元"),
        (None, r"yuan|¥|cny|rmb|元"),
        (None, r"rupees?|₹|inr"),
        (None, r"r(?:o)?ubles?|₽|руб\w*"),
    ),
    **_units(
        "time",
        ("1/1000", r"ms|milliseconds?|毫秒"),
        ("1", r"seconds?|secs?|s|sekunden?|secondes?|segundos?|secondi|секунд\w*|秒|초"),
        ("60", r"minutes?|mins?|m|minuten|minut[oi]s?|минут\w*|分[钟鐘]|分(?!之)|분"),
        ("3600", r"hours?|hrs?|h|stunden?|heures?|horas?|uur|час(?:а|ов)?|小[时時]|時間|시간"),
        ("86400", r"days?|tagen?|jours?|d[ií]as?|giorni|dagen|дн(?:я|ей)|天|日間"),
        ("604800", r"weeks?|wochen?|semaines?|semanas?|settimane|weken|недел\w+|週間"),
        ("2629800", r"months?|monaten?|mois|meses|mesi|maanden|месяц\w*|个月|[かヶ]月|개월"),
        ("31557600", r"years?|yrs?|jahren?|ans|años?|anos|anni|jaar|года?|лет|年|년"),
    ),
    **_units(
        "length",
        ("1/1000", r"mm|millimet(?:er|re)s?|мм|毫米"),
        ("1/100", r"cm|[cz]entim[eè]t(?:er|re)s?|centímetros?|см|厘米|センチ"),
        ("1", r"m|m[eè]t(?:er|re)s?|metros?|metri|м|метр\w*|米|メートル|미터"),
        ("1000", r"km|kilom[eè]t(?:er|re)s?|kph|kilómetros?|км|километр\w*|千米|公里"),
        ("0.0254", r"inch|inches"),
        ("0.3048", r"feet|foot|ft"),
        ("0.9144", r"yards?|yd"),
        ("1609.344", r"miles?|mi|mph"),
    ),
    **_units(
        "mass",
        ("1/1000000", r"mcg|[µμu]g|micrograms?"),
        ("1/1000", r"mg|milligrams?|мг|毫克"),
        ("1", r"g|grams?|gramm(?:es?)?|gramos?|грамм\w*|克|グラム"),
        ("1000", r"kg|kilograms?|kilogramm(?:es?)?|kilos?|кг|килограмм\w*|千克|公斤"),
        (None, r"tons?|tonnes?|tonnen|吨"),
        ("28.349523125", r"ounces?|oz"),
        ("453.59237", r"lbs?|pounds?"),
    ),
    **_units(
        "volume",
        ("1/1000", r"ml|millilit(?:er|re)s?|мл|毫升"),
        ("1", r"l|lit(?:er|re)s?|litros?|л|литр\w*|升|リットル"),
        ("3.785411784", r"gallons?|gal"),
        ("0.946352946", r"quarts?"),
        ("0.473176473", r"pints?"),
    ),
    **_units(
        "data", (None, "kb|kilobytes?"), (None, "mb|megabytes?"), (None, "gb|gigabytes?"),
        (None, "tb|terabytes?"),
    ),
    **_units(
        "temperature",
        (None, r"° ?c|℃|(?:degrees? )?celsius|degrees? c"),
        (None, r"° ?f|℉|(?:degrees? )?fahrenheit|degrees? f"),
        (None, r"kelvins?"),
    ),
    **_units("power", ("1", "watts?|w"), ("1000", "kw|kilowatts?")),
}  # fmt: skip
_ENDS = r"(?![A-Za-zÀ-ÿА-я'’])"
_NAME = {unit: re.compile(f"(?:{names}){_ENDS}", re.IGNORECASE) for unit, names in _NAMES.items()}
_WORDS = re.compile(r"\D{0,24}")
_GAP = re.compile(r"(?:[ \u00a0*{}~-]|\\(?:text|mathrm|mbox)|\\[, ]){0,6}(?:square |cubic )?")
_FORMULA_END = re.compile(r"[ }]{0,3}\$+")
_CURRENCY = re.compile("[$€£¥₹₽]")

Units = frozenset[Unit]
"""The units that one name may stand for. Empty where there is no known name."""
WHOLE_MONEY = frozenset(u for u in _NAMES if u.dimension == "money" and u.size in (1, None))


def unit_at(text: str, start: int) -> tuple[Units, int]:
    """The units whose longest name begins at `start`, and where that name ends."""
    words = _WORDS.match(text, start)
    assert words is not None
    found, length = _named_by(words[0])
    return found, start + length


@lru_cache(maxsize=1024)
def _named_by(words: str) -> tuple[Units, int]:
    ends = {unit: name.end() for unit in _NAME if (name := _NAME[unit].match(words))}
    end = max(ends.values(), default=0)
    return frozenset(unit for unit in ends if ends[unit] == end), end


def unit_of(text: str, start: int, end: int) -> tuple[Units, int]:
    """The unit of the number from `start` to `end`, and where the two end."""
    closer = _FORMULA_END.match(text, end)
    in_formula = closer is not None and "$" in text[max(0, start - 40) : start]
    gap = _GAP.match(text, closer.end() if closer and in_formula else end)
    assert gap is not None
    found, unit_end = unit_at(text, gap.end())
    if found:
        return found, unit_end
    sign = _CURRENCY.search(text, max(0, start - 2), min(end, start + 2))
    if sign and not in_formula:
        return unit_at(sign[0], 0)[0], end
    return frozenset(), end


def ratio(one: Units, other: Units) -> Fraction | None:
    """How many of `other` make one of `one`, if that is fixed."""
    for first in sorted(one, key=str):
        for second in sorted(other, key=str):
            if first.dimension != second.dimension or not (first.size and second.size):
                continue
            are_currencies = first != second and {first, second} <= WHOLE_MONEY
            if not are_currencies:
                return first.size / second.size
    return None


def measure_alike(one: Units, other: Units) -> bool:
    return not {unit.dimension for unit in one}.isdisjoint(unit.dimension for unit in other)
