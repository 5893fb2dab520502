"""Citations by number, as in [3] or [3, 5]."""

import re
from collections.abc import Container
from typing import NamedTuple

REJECTED = "[citation rejected]"
LONGEST_RANGE = 100
_NUMBERS = r"\d{1,12}(?: ?[-–] ?\d{1,12})?"
_CITATION = re.compile(rf"`[^`\n]*`|\[\^?({_NUMBERS}(?: ?[,;] ?{_NUMBERS})*)\]")


class Cited(NamedTuple):
    """A text, and the numbers that it cites or tried to, each once and in order."""

    text: str
    kept: list[int]
    rejected: list[int]


def check_citations(text: str, retrieved: Container[int]) -> Cited:
    """A mark takes the place of any citation of something that was not retrieved."""
    kept: dict[int, None] = {}
    rejected: dict[int, None] = {}

    def checked(citation: re.Match[str]) -> str:
        if citation[1] is None:  # It is code.
            return citation[0]
        marks = []
        for part in re.split("[,;]", citation[1]):
            ends = [int(number) for number in re.findall(r"\d+", part)]
            is_range = 0 < ends[-1] - ends[0] <= LONGEST_RANGE
            for number in range(ends[0], ends[-1] + 1) if is_range else ends:
                (kept if number in retrieved else rejected)[number] = None
                marks.append(f"[{number}]" if number in retrieved else REJECTED)
        return "".join(dict.fromkeys(marks))

    return Cited(_CITATION.sub(checked, text), list(kept), list(rejected))


def as_no_citations(text: str) -> str:
    """A source's own numbers in brackets get wide ones, so that quoting them cites nothing."""
    return _CITATION.sub(lambda found: f"［{found[0][1:-1]}］" if found[1] else found[0], text)
