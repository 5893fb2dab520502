"""E-mail addresses, and phone, card and IBAN numbers."""

from collections.abc import Iterator

from etude.factories.docs.private.spans import Found, verbose

_SHAPES = verbose(
    r"""
      (?P<EMAIL>(?<![\w.+%'\\-])[\w.+%'\\-]{1,64}(?:@|\ ?[\[(]at[\])]\ ?)[\w-]{1,63}
        (?:(?:\.|\ ?[\[(]dot[\])]\ ?)[\w-]{1,63})+)
    | (?P<IBAN>\b[A-Z]{2}\d\d(?:\s?[A-Z\d]{4}){2,7}(?:\s?[A-Z\d]{1,3})?\b)
    | (?P<CARD>(?<![\d.])\d{4}(?:[\s\p{Pd}]?\d){11,15}(?!\d))
    | (?P<PHONE>(?<![\p{Lu}\p{Ll}\d$€£]|\d\.)[+(]{0,2}\d
        (?:(?:[\p{Zs}\p{Pd}./()]{0,3}|[\p{Zs}\p{Pd})]?\r?\n\ *(?!\d+[.)]\ \D))\d){6,})
    """
)
NO_NUMBER = verbose(
    r""" \(? (?: (?:1\d|20)\d\d (?:[ /()–-]+ (?:1\d|20)\d\d)+
    | (?:1\d|20)\d\d[./-][01]?\d[./-][0-3]?\d (?:\ \d\d)? | [0-3]?\d[./-][0-3]?\d[./-](?:1\d|20)\d\d
    | \d+\.\d+ | \d{1,3}\.\d\d?[–-]\d{1,3}\.\d\d? | [1-9]\d{0,3}\ \((?:1[6-9]|20)\d\d )"""
)
"""Years, dates, decimal fractions and their ranges, and the page and year of a citation."""


def find(text: str) -> Iterator[Found]:
    for match in _SHAPES.finditer(text):
        if match.lastgroup != "PHONE" or not NO_NUMBER.fullmatch(match[0]):
            yield Found(match.start(), match.end(), str(match.lastgroup))
