"""Finds algebra that stands in prose with no dollar signs around it, as in "2x + 1 apples"."""

import re

from etude.checkers import numerals, units
from etude.checkers.number import lone_number
from etude.checkers.reading import Candidate

MAX_CHARACTERS = 1000
"""A longer text is not searched."""

_NAME = r"(?:\\[a-zA-Z]++|(?:sqrt|sin|cos|tan|log|exp|[a-zA-Z]{1,2})(?![^\W\d\u3000-\ud7ff]))"
_PIECE = rf"(?:{_NAME}|\d++(?:\.\d++)?|[-+*/^=(){{}}])"
# Between spaces, letters alone are a word, unless they are one letter that is no article.
_TERM = rf"(?!(?:[a-zA-Z]{{2}}|[aAI])(?![a-z\d+*/^=(){{}}\\-])){_PIECE}++"
_RUN = re.compile(rf"(?<![^\W\u3000-\ud7ff])(?<!['’\\]){_TERM}(?: {{1,2}}{_TERM})*+")
_IS_MATHEMATICAL = re.compile(r"[\d+^\\]|\w ?[*/] ?\w")
_NO_ALGEBRA = re.compile(r"\d++ ?(?:st|nd|rd|th|[ap]m)|[\d.]++ x [\d. x]++|.* \([a-z]\)|.*[-+/(]")
_COEFFICIENT = re.compile(r"-?[\d./]++(?= )")


def expressions_in(text: str) -> list[Candidate]:
    """The runs of numbers, letters and signs. Of an equation, the value is its last side."""
    if len(text) > MAX_CHARACTERS:
        return []
    return [
        Candidate(run[0].rpartition("=")[2].strip(" *"), *run.span())
        for run in _RUN.finditer(text)
        if _IS_MATHEMATICAL.search(run[0])
    ]


def is_algebra(expression: str) -> bool:
    """Whether it has a variable or a function, and so is more than a number with its unit."""
    if not re.search("[a-zA-Z]", expression) or _NO_ALGEBRA.fullmatch(expression):
        return False
    if expression.count("(") != expression.count(")"):
        return False
    first = _COEFFICIENT.match(expression)
    if first and units.unit_of(expression, *first.span())[0]:
        return False
    is_product = "*" in expression or expression.endswith(" x")
    return is_product or lone_number(numerals.tidy(expression)) is None
