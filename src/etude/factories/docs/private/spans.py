"""What the finders share."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

START, END = r"(?<![\p{Latin}\p{Cyrillic}\p{N}])", r"(?![\p{Latin}\p{Cyrillic}\p{N}])"
"""Unlike a word boundary, these hold beside an underscore, and in a script without spaces."""
MARKUP = r"""[*_`"'\])]{0,4}+"""
WHOSE = (
    r"(?:\ (?i:for|of|to|on|at|für|von|de|du|del|da|do|di|van|voor)\ [^\n:.,;=]{1,50}?"
    r"|\ ?\([^)\n]{1,30}\))"
)
"""As in "the password for the old server is"."""
COLON = r"[ \t]*+(?:[:：]=?|=>?|\||[–—-](?=\ ))[*_]{0,2}+\s{0,12}+"
IS = (
    r"(?:\ (?i:is|was|are|has(?=\ been)|reads|ist|lautet|est|es|é|è|är|er|jest|to|as)"
    r"(?:\ now|\ still|(?:\ been)?\ (?:changed|set|reset)\ to)?:?\s"
    r"|\ ?[是为為は은는]\ ?)"
)


class Found(NamedTuple):
    start: int
    end: int
    kind: str


def verbose(pattern: str) -> "regex.Pattern[str]":
    return regex.compile(pattern, regex.VERBOSE)


def any_of(labels: str) -> str:
    """A pattern for labels that are parted by commas, in any case. A space in one is optional."""
    each = (label.strip().replace(" ", r"[ _-]?") for label in labels.split(","))
    return f"(?i:{'|'.join(sorted(each, key=len, reverse=True))})"


def matches(pattern: "regex.Pattern[str]", text: str, kind: str) -> Iterator[Found]:
    """Of the group named value, if the pattern has one."""
    group = "value" if "value" in pattern.groupindex else 0
    return (Found(match.start(group), match.end(group), kind) for match in pattern.finditer(text))
