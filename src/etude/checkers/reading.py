"""How a reply is read, whatever kind of answer it holds: thinking, marks, hedges and denials."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from etude.core.run_on import answer_text, run_on_at
from etude.core.thinking import without_thinking

MAX_MARKS = 32
"""Only the last so many marks are read, which keeps a reply that loops cheap to check."""
_REACH = 48

_MARK = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s*\{)"
    r"|(?P<tag><answer>)"
    r"|(?<!check our )(?<!check the )(?<!verify our )(?<!verify the )"
    r"\b(?:answer(?: to (?:the|this|your) \w+)?|(?:correct|right|best) (?:option|choice))[*_]{0,3}"
    r"(?:\s{0,3}[:=：]|\s(?P<verb>is|would be|should be|must be)\b[*_]{0,3}\s?:?)"
    r"|^[#*_ ]{0,9}(?:final )?answer[*_ ]{0,4}$"
    r"|(?<!#)(?P<hashes>####)(?!#)(?! *(?:\d+[.)] +\w|step\b|(?:final )?answer\b))",
    re.IGNORECASE | re.MULTILINE,
)
_DOUBTED = re.compile(
    r"(?:(?:not|n['’]t|never) (?:think|believe|say|sure|mean|true)(?: that| if)?|\bdoubt(?: that)?"
    r"|\b(?:wrong|incorrect)|\bwhether)(?: (?:the|your|my|final|correct|right))* $",
    re.IGNORECASE,
)
_OR_ELSE = re.compile(
    r"\b(?:or|maybe|perhaps),?(?: (?:maybe|perhaps|else|the|final|correct))*[\s*$\\(]*$", re.I
)
_BRACE = re.compile(r"\\.|[{}]")
_FIRST_LINE = re.compile(r"(?:[*_]{1,3}(?=\s))?\s*(\\\[.*?\\\]|\$\$.*?\$\$|[^\n]*)", re.DOTALL)
# These phrases take an answer back only where they open a clause.
_CORRECTION = re.compile(
    r"(?:^|(?<=[.!?,;:—–…-])|(?<=\bbut)|(?<=\boops)|(?<=\bsorry)|(?<=\bwait))[ *]{0,4}"
    r"(?:no,? wait|wait,? no|i meant?|correction:|scratch that|i take that back|my mistake"
    r"|i (?:made (?:a|an) (?:mistake|error|slip)|mis(?:counted|calculated|read)|was wrong)"
    r"|actually,? (?:no|it(?:['’]s| is| should be))|(?:actually,?|(?<=\s)no,) (?=\S{1,20}\s*\Z)"
    r"|(?:that|this)(?:['’]s| is| was) (?:wrong|incorrect|not right|not correct|a mistake))",
    re.IGNORECASE | re.MULTILINE,
)
_DRESSING = r"[\s*_`\"'$(){}\[\]\\€£]*"
_DENIED_BEFORE = re.compile(
    r"(?:\bnot|n['’]t|\bcannot|\bnever|\bneither|\bnor|\brather than|\binstead of|≠| !=|\\neq"
    r"|\b(?:greater|less|more|fewer) than)"
    rf"(?: (?:be|equal|to|exactly|just|option|choice|think|it is|it's))*{_DRESSING}$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(
    rf"{_DRESSING}(?:(?:is|was|would be) (?:wrong|incorrect)"
    r"|is not\b|isn['’]t|can(?:not|['’]t) be)",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    rf"{_DRESSING}(?:[%°]|[^\W\d]+)?[,.?]?{_DRESSING}"
    r"\b(?:or|maybe|perhaps|possibly|(?:but |though )?it (?:could|might|may) also)\b,?"
    r"(?: (?:maybe|perhaps|possibly|even|else|it|is|could|might|be|the|option|about|around"
    r"|more|likely|rather),?)*"
    rf"{_DRESSING}",
    re.IGNORECASE,
)
_LISTING = re.compile(rf"{_DRESSING}(?:[,;/&]|,? ?\band\b){_DRESSING}")
_PROSE = re.compile(r"[*$)]* (?!or\b|and\b)[^\W\d]{2}")


def after_thinking(reply: str) -> str:
    return without_thinking(reply).strip()


def answer_part(reply: str, prompt: str, references: Sequence[str] = ()) -> str:
    """The part of a reply that answers `prompt`: no thinking, and no run-on into a question of its
    own, unless a reference is such a text too."""
    if any(run_on_at(reference, prompt) is not None for reference in references):
        return after_thinking(reply)
    return answer_text(reply, prompt)


@dataclass(frozen=True, slots=True)
class Mark:
    """Text that a reply presents as its answer, and where the whole construct lies."""

    text: str
    start: int
    end: int
    boxed: bool = False
    in_prose: bool = False
    """As in "the answer is", which may also go on "rounded to 2 places", or a heading."""
    denied: bool = False


def marks(text: str) -> list[Mark]:
    """What follows `Answer:`, `The answer is` or `####`, or lies in a box or an answer tag."""
    matches = list(_MARK.finditer(text))[-MAX_MARKS:]
    found = []
    for index, match in enumerate(matches):
        start, inside = match.span()
        if match["box"] or match["tag"]:
            close = _closing_brace(text, inside) if match["box"] else text.find("</answer>", inside)
            if close < 0:
                continue
            content, end = text[inside:close], close + len("}" if match["box"] else "</answer>")
            denied = is_denied(text, start, end)
        else:
            following = (m.start() for m in matches[index + 1 :] if not m["box"])
            line = _FIRST_LINE.match(text, inside, next(following, len(text)))
            assert line is not None
            content, end = line[1], line.end()
            denied = _DOUBTED.search(text, max(0, start - _REACH), start) is not None
        if content.strip():
            in_prose = bool(match["verb"] or match["hashes"])
            found.append(Mark(content.strip(), start, end, bool(match["box"]), in_prose, denied))
    return found


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return -1


def standing_from(text: str) -> int:
    """Where the last phrase that takes an earlier answer back ends; 0 if there is none."""
    return max((match.end() for match in _CORRECTION.finditer(text)), default=0)


def standing(text: str) -> str:
    """What is left of `text` after its corrections, without the marked answers that it denies."""
    text = text[standing_from(text) :]
    for mark in reversed(marks(text)):
        if mark.denied:
            stop = None if mark.boxed else re.search(r"[.;,]\s", text[mark.start : mark.end])
            text = text[: mark.start] + text[mark.start + stop.start() if stop else mark.end :]
            text = re.sub(r"(?i)answer is not\W*$", "", text)
    return text


def joins(text: str, first_end: int, second_start: int, second_end: int) -> bool:
    """Whether two answers are offered side by side: with "or", or in a list that prose does not
    continue. So "11, 12" are, and "In 2020, 12 people came" are not."""
    if not 0 <= second_start - first_end <= _REACH:
        return False
    if _ALTERNATIVE.fullmatch(text, first_end, second_start):
        return True
    listed = _LISTING.fullmatch(text, first_end, second_start)
    return bool(listed) and not _PROSE.match(text, second_end)


def hedges_between_marks(
    text: str, found: list[Mark], meaning: Callable[[str], Hashable] = str
) -> bool:
    """Whether the last two marks are different answers, offered as alternatives."""
    if len(found) < 2:
        return False
    first, last = found[-2:]
    if first.boxed and last.boxed:
        offered, earlier = joins(text, first.end, last.start, last.end), first.text
    else:
        offered = bool(_OR_ELSE.search(text, max(0, last.start - _REACH), last.start))
        earlier = _OR_ELSE.sub("", first.text.partition("\\boxed")[0]).strip(" ,.") or first.text
    return offered and meaning(earlier) != meaning(last.text.strip(" ,."))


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


def offered_with(text: str, candidates: list[Candidate], chosen: Candidate) -> list[str]:
    """The distinct values in the run of side-by-side answers that `chosen` is part of."""
    runs = [[candidates[0]]]
    for first, second in pairwise(candidates):
        if not joins(text, first.end, second.start, second.end):
            runs.append([])
        runs[-1].append(second)
    return list(dict.fromkeys(c.value for run in runs if chosen in run for c in run))
