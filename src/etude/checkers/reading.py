"""How a reply is read, whatever kind of answer it holds: thinking, marks, hedges and denials."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass

MAX_MARKS = 32
"""Only the last so many marks are read, which keeps a reply that loops cheap to check."""
_REACH = 48

_MARK = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s*\{)"
    r"|(?P<tag><answer>)"
    r"|(?<!check our )(?<!check the )(?<!verify our )(?<!verify the )"
    r"\banswer(?: to (?:the|this|your) \w+)?[*_]{0,3}"
    r"(?:\s{0,3}[:=：]|\s(?:is|would be|should be|must be)\b[*_]{0,3}\s?:?)"
    r"|(?<!#)####(?!#)(?! *(?:\d+[.)] +\w|step\b))",
    re.IGNORECASE,
)
_BRACE = re.compile(r"\\.|[{}]")
_FIRST_LINE = re.compile(r"(?:[*_]{1,3}(?=\s))?\s*(\\\[.*?\\\]|\$\$.*?\$\$|[^\n]*)", re.DOTALL)
_CORRECTION = re.compile(
    r"\b(?:no,? wait|wait,? no|i meant?|correction:|scratch that|i take that back"
    r"|actually,? (?:no\b|it(?:'s| is| should be))"
    r"|(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not right|not correct|a mistake))",
    re.IGNORECASE,
)
_DRESSING = r"[\s*_`\"'$(){}\[\]\\€£]*"
_DENIED_BEFORE = re.compile(
    r"(?:\bnot|n['’]t|\bcannot|\bnever|\bneither|\bnor|\brather than|\binstead of|≠| !=|\\neq)"
    rf"(?: (?:be|equal|to|exactly|option|choice|think|it is|it's))*{_DRESSING}$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(
    rf"{_DRESSING}(?:is|was|would be)(?: wrong| incorrect|(?: not|n['’]t) "
    r"(?:right|correct|it\b|the (?:right |correct )?answer))",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    rf"{_DRESSING}(?:[,;/]|(?:[%°]|[^\W\d]+)?[,.?]?{_DRESSING}\b(?:or|maybe|perhaps|possibly)\b,?"
    rf"(?: (?:maybe|perhaps|possibly|even|else|it|is|could|might|be|the|answer|option))*)"
    rf"{_DRESSING}(?:boxed\{{)?",
    re.IGNORECASE,
)


def after_thinking(reply: str) -> str:
    """What follows the last `</think>`, up to any thinking that was left open."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()


@dataclass(frozen=True, slots=True)
class Mark:
    """Text that a reply presents as its answer, and where the whole construct lies."""

    text: str
    start: int
    end: int
    boxed: bool = False


def marks(text: str) -> list[Mark]:
    """What follows `Answer:`, `The answer is` or `####`, or lies in a box or an answer tag."""
    found = []
    for match in list(_MARK.finditer(text))[-MAX_MARKS:]:
        start = match.end()
        if match["box"]:
            if (end := _closing_brace(text, start)) is not None:
                found.append(Mark(text[start:end].strip(), match.start(), end + 1, boxed=True))
        elif match["tag"]:
            if (end := text.find("</answer>", start)) >= 0:
                found.append(Mark(text[start:end].strip(), match.start(), end + len("</answer>")))
        elif line := _FIRST_LINE.match(text, start):
            found.append(Mark(line[1].strip(), match.start(), line.end()))
    return [mark for mark in found if mark.text]


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def after_correction(text: str) -> str:
    """What follows the last phrase that takes an earlier answer back; else all of `text`."""
    return _CORRECTION.split(text)[-1]


def offers_alternative(between: str) -> bool:
    """Whether the text between two answers makes them alternatives, as "or" and a comma do."""
    return len(between) <= _REACH and _ALTERNATIVE.fullmatch(between) is not None


def hedges_between_marks(
    text: str, found: list[Mark], meaning: Callable[[str], Hashable] = str
) -> bool:
    """Whether the last two marks are different answers, offered as alternatives."""
    if len(found) < 2 or found[-2].end > found[-1].start:
        return False
    first, second = found[-2:]
    between = text[first.end : second.start]
    return offers_alternative(between) and meaning(first.text) != meaning(second.text)


@dataclass(frozen=True, slots=True)
class Candidate:
    """Something in a text that could be the answer."""

    value: str
    start: int
    end: int


def is_denied(text: str, start: int, end: int) -> bool:
    return bool(
        _DENIED_BEFORE.search(text, max(0, start - _REACH), start)
        or _DENIED_AFTER.match(text, end, end + _REACH)
    )


def affirmed(text: str, candidates: list[Candidate]) -> list[Candidate]:
    """The candidates that `text` does not deny, there or later."""
    denied: set[str] = set()
    kept = []
    for candidate in reversed(candidates):
        if is_denied(text, candidate.start, candidate.end):
            denied.add(candidate.value)
        elif candidate.value not in denied:
            kept.append(candidate)
    return kept[::-1]


def is_hedged(text: str, candidates: list[Candidate], chosen: Candidate) -> bool:
    """Whether `chosen` is one of a run of alternatives that are not all the same."""
    at = candidates.index(chosen)
    for side in (candidates[at:], candidates[at::-1]):
        for near, far in zip(side, side[1:], strict=False):  # noqa: RUF007
            if not offers_alternative(text[min(near.end, far.end) : max(near.start, far.start)]):
                break
            if far.value != chosen.value:
                return True
    return False
