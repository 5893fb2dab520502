"""Dates that are said to be of a birth. Other dates, and a year alone, stay."""

from collections.abc import Iterator

from etude.factories.docs.private.spans import END, START, Found, any_of, matches, verbose

KIND = "BIRTH_DATE"
LABEL = any_of(
    r"born, dob, d\.o\.b\.?, d/o/b, birth date, birth day, date of birth, bday, geboren, geb\., "
    "geburtsdatum, geburtstag, geboortedatum, née?(?= le), naissance, naci(?:d[oa]|ó|miento), "
    "cumpleaños, nasc(?:id[oa]|eu|imento), nat[oa](?= il| a ), nascita, född, födelsedatum, født, "
    r"fødselsdato, syntynyt, syntymäaika, urodz\w+, ur\., naroz\w+, született, doğum(?: tarihi)?, "
    "родил(?:ся|ась), рождения, lahir, ngày sinh, 出生, 生于, 生於, 生日, 生年月日, "
    "誕生日, 생년월일, 생일, تاريخ الميلاد, जन्म"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\p{L}{0,6}(?:\.(?=\ \d))?"
_DAY = r"[0-3]?\d(?:st|nd|rd|th|er|º|\.)?"
_YEAR = r"(?:1[89]|20)\d\d"
_DATE = rf"""(?<!\d)(?P<value>
      \d{{1,4}}[./-]\ ?\d{{1,2}}[./-]\ ?\d{{1,4}} | \d\d\ \d\d\ {_YEAR} | \d{{8}}
    | {_DAY}[\s-]?(?:of\s|de\s)?\p{{L}}{{3,12}}\.?,?[\s-]?(?:del?\s|of\s)?{_YEAR}
    | {_DAY}[\s-]?(?:of\s)?{_MONTH}(?:[\s-]'?\d\d)?{END}
    | {START}{_MONTH}\s(?:the\s)?{_DAY}(?<!\.)(?:,?\s(?:{_YEAR}|'\d\d))?
    | \d{{1,4}}\ ?[年년]\ ?\d{{1,2}}\ ?[月월]\ ?\d{{1,2}}\ ?[日일号]
    )(?!\d)"""
_BETWEEN = r"(?:(?!(?i:died|death|until))(?:[^\n.;\d]|\.(?!\ \p{Lu}\p{Ll})|\n(?!\n))){0,50}?"
_AFTERWARDS = any_of(
    r"geboren, doğumlu, года рождения, г\.р\., 生まれ, 出生, 生(?!\p{Han}), 생(?!\p{Hangul}), "
    r"\((?:dob|date of birth)\), is \w+(?:'s)? birth day"
)
_PATTERN = verbose(
    rf"""{START}{LABEL}(?!\p{{Latin}}){_BETWEEN}{_DATE} | (?:(?<=\(|,\ )b\.\ |\(\*\ ?){_DATE}
    | {_DATE}(?:\ in\ \p{{Lu}}\p{{L}}{{1,30}})?\ ?{_AFTERWARDS}"""
)


def find(text: str) -> Iterator[Found]:
    return matches(_PATTERN, text, KIND)
