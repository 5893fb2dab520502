"""How a reply is read, whatever kind of answer it holds: marks, corrections, hedges and denials."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from etude.checkers.languages import (
    AND,
    FILLER,
    LANGUAGES,
    NOT_AFTER,
    NOT_BEFORE,
    OPTION,
    OR,
    VERB,
    in_any_language,
    whole_words,
)
from etude.checkers.scripts import HANGUL, UNSPACED
from etude.core.attempt import Outcome, Verdict
from etude.core.run_on import before_run_on, run_on_at
from etude.core.thinking import without_thinking

MAX_MARKS = 32
"""Only the last so many marks are read, which keeps a reply that loops cheap to check."""
REACH = 48
"""How many characters before or after an answer may qualify it."""
UNSETTLED = Verdict(0.0, Outcome.NO_ANSWER, reason="the reply settles on no single answer")

_ANSWER = in_any_language(lambda language: language.answer)
_MARK = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s*+(?:\{|\Z))"
    r"|(?P<tag><answer>)"
    rf"|{_ANSWER}[*_]{{0,3}}(?:\s{{0,3}}[:=：]"
    rf"|(?P<verb>\s?{VERB}(?!_++\w)|(?<=ответ) ?[—–]|(?<=ответ) -(?= ))[*_]{{0,3}}\s?[:：、]?)"
    rf"|^[#*_ ]{{0,9}}(?:final |最[终終])?{_ANSWER}[*_ ]{{0,4}}$"
    r"|【答案】"
    r"|(?<!#)(?P<hashes>####)(?!#)(?! *+(?:\d++[.)] ++\w|step\b|(?:final )?answer\b))",
    re.IGNORECASE | re.MULTILINE,
)
_MARK_HINT = re.compile(
    "|".join([r"\\boxed|\\fbox|####", *(language.answer for language in LANGUAGES)])
)
"""Finds in lower-case text, many times faster than `_MARK`, where a mark could be."""
_CHECKED = re.compile(r"(?:check|verify) (?:our|the) $", re.IGNORECASE)
_BLANK = re.compile(
    r"(?:[\s…{}]|\*\*|__|\$\$|\.\.\.|\\[,;! ()\[\]]|\\q?quad|\\phantom\{[^{}]*+\}"
    r"|\\(?:text|math)[a-z]*+)*+"
)
_POLITE_ENDING = re.compile(
    r"(?:です|である|になります|となります|입니다|이다|이에요|예요)[。.!]?$"
)
# Languages share words, so an unbounded repetition of them would backtrack without end.
_DOUBT = in_any_language(lambda language: language.doubt)
_WRONG = in_any_language(lambda language: language.wrong)
_DOUBTED = re.compile(
    rf"(?:{_DOUBT},?(?: (?:dass|dat|que|che|что))?|{_WRONG})"
    rf"(?: (?:your|my|right|{FILLER})){{0,5}} ?$",
    re.IGNORECASE,
)
_OR_ELSE = re.compile(rf"{OR},?(?: ?(?:{OR}|{FILLER})){{0,5}}[\s*$\\(]*$", re.IGNORECASE)
_BRACE = re.compile(r"\\.|[{}]")
_FIRST_LINE = re.compile(r"(?:[*_]{1,3}(?=\s))?\s*(\\\[.*?\\\]|\$\$.*?\$\$|[^\n]*)", re.DOTALL)
# These phrases take an answer back only where they open a clause.
_CORRECTION = re.compile(
    r"(?:^|[.!?,;:—–…。，、！？-]|\b(?:but|oops|sorry|wait))[ *]{0,4}"
    rf"(?:{in_any_language(lambda language: language.correction)}:?"
    r"|(?:actually,?|(?<=\s)(?:no|nein|non|não|nee|нет),) (?=\S{1,20}+\s*+\Z))",
    re.IGNORECASE | re.MULTILINE,
)
_DRESSING = r"[\s*_`\"'$(){}\[\]\\€£]*+"
_UNIT = r"(?:[%°]|[^\W\d]{1,12}(?: [^\W\d]{1,12})?)?"
_DENIED_BEFORE = re.compile(
    rf"(?:(?:{NOT_BEFORE}|≠| !=|\\neq?)(?: ?(?:{FILLER}|{OPTION})){{0,5}}"
    rf"|{_DOUBT},? ?(?:dass|dat|que|che|что)\b[^.,;:!?\d]{{0,24}}){_DRESSING}$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(
    rf"{_DRESSING}(?:[%{UNSPACED}{HANGUL}]{{1,2}}?)??{NOT_AFTER}", re.IGNORECASE
)
_ALTERNATIVE = re.compile(
    rf"{_DRESSING}{_UNIT}{_DRESSING}[,.?;]?{_DRESSING}"
    rf"{OR}[,:]?(?: ?(?:{OR}|{FILLER}|{OPTION})[,:]?){{0,5}}{_DRESSING}"
    rf"|{_DRESSING}(?:(?P<question>\?)|,? no |(?P<bar>\|)){_DRESSING}",
    re.IGNORECASE,
)
_ENDS_QUESTION = re.compile(r"(?i)(?:\b(?:what|how)\b[^.?!\n]*+|\d ?[-+*/×÷x] ?[\d.]++)$")
_TABLE_ROW = re.compile(r"(?m)^\|[^\n]*+\Z")
_LISTING = re.compile(
    rf"{_DRESSING}(?:[,;/&、]|(?:,\s*+)?{AND}){_DRESSING}(?:{OPTION}{_DRESSING})?", re.IGNORECASE
)
_PROSE = re.compile(rf"[*$)]*+ (?!{whole_words('or|and')})[^\W\d]{{2}}")
_GIVES_UP = re.compile(
    r"\W*+(?:$|(?:unknown|unclear|undetermined|none|n/a|(?:i )?can(?:not|['’]t)"
    r"|not (?:known|sure))\b"
    rf"|{in_any_language(lambda language: language.unsure)})",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[.;,]\s")


def after_thinking(reply: str) -> str:
    return without_thinking(reply).strip()


def answer_part(reply: str, prompt: str, references: Sequence[str] = ()) -> str:
    """The part of a reply that answers `prompt`: no thinking, and no run-on into a question of its
    own, unless a reference is such a text too."""
    own = before_run_on(reply, prompt)
    if own != reply and any(run_on_at(each, prompt) is not None for each in references):
        own = reply
    return after_thinking(own)


@dataclass(frozen=True, slots=True)
class Mark:
    """Text that a reply presents as its answer, and where the whole construct lies.

    Attributes:
        text: Empty if the mark is broken: it holds nothing, or is never closed.
        enclosed: In a box or in tags.
        in_prose: As in "the answer is", which may also go on "rounded to 2 places", or a heading.
    """

    text: str
    start: int
    end: int
    boxed: bool = False
    enclosed: bool = False
    in_prose: bool = False
    denied: bool = False


def _openers(text: str) -> list[re.Match[str]]:
    lowered = text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    found: dict[int, re.Match[str]] = {}
    for hint in _MARK_HINT.finditer(lowered):
        line_start = text.rfind("\n", max(0, hint.start() - REACH), hint.start()) + 1
        # A tag or a bracket begins just before its word, and a heading with its line.
        for start in (hint.start(), max(0, hint.start() - 1), line_start):
            if opener := _MARK.match(text, start):
                if not _CHECKED.search(text, max(0, start - REACH), start):
                    found[start] = opener
                break
    return [found[start] for start in sorted(found)[-MAX_MARKS:]]


@lru_cache(maxsize=8)  # Each step of reading a reply asks again.
def _all_marks(text: str) -> tuple[Mark, ...]:
    openers = _openers(text)
    found: list[Mark] = []
    for index, opener in enumerate(openers):
        if opener["box"] or opener["tag"]:
            found.append(_enclosed_mark(text, opener))
            continue
        limit = next((m.start() for m in openers[index + 1 :] if not m["box"]), len(text))
        for outer in found:
            if outer.enclosed and outer.text and opener.end() < outer.end:
                limit = min(limit, outer.end - len("}" if outer.boxed else "</answer>"))
        mark = _open_mark(text, opener, max(limit, opener.end()))
        if not (mark.in_prose and mark.text == "."):  # As in "5 is what the answer is."
            found.append(mark)
    return tuple(found)


def _enclosed_mark(text: str, opener: re.Match[str]) -> Mark:
    start, inside = opener.span()
    boxed = bool(opener["box"])
    close = _closing_brace(text, inside) if boxed else _closing_tag(text, inside)
    if close < 0:
        return Mark("", start, len(text), boxed=boxed, enclosed=True)
    end = close + len("}" if boxed else "</answer>")
    content = "" if _BLANK.fullmatch(text, inside, close) else text[inside:close].strip()
    denied = is_denied(text, start, end)
    return Mark(content, start, end, boxed=boxed, enclosed=True, denied=denied)


def _open_mark(text: str, opener: re.Match[str], limit: int) -> Mark:
    start, inside = opener.span()
    line = _FIRST_LINE.match(text, inside, limit)
    assert line is not None
    content = _POLITE_ENDING.sub("", line[1].strip())
    if _BLANK.fullmatch(text, inside, limit) and "{" not in content:
        content = ""
    return Mark(
        content,
        start,
        line.end(),
        in_prose=bool(opener["verb"] or opener["hashes"]),
        denied=_DOUBTED.search(text, max(0, start - REACH), start) is not None,
    )


def marks(text: str) -> list[Mark]:
    """What follows `Answer:`, `The answer is` or `####`, or lies in a box or an answer tag."""
    return [mark for mark in _all_marks(text) if mark.text]


def broken_last_mark(text: str) -> Mark | None:
    """The last mark, if it is empty or never closed. The reply had begun to give its answer anew,
    so an earlier one no longer stands."""
    found = _all_marks(text)
    if not found or found[-1].text:
        return None
    last = found[-1]
    # Hashes on both sides of an answer enclose it.
    closes = len(found) > 1 and found[-2].end == last.start and text[found[-2].start] == "#"
    return None if closes and text[last.start] == "#" else last


def withdraws(mark: Mark) -> bool:
    """Whether a mark that holds no answer of the kind wanted still overrules those before it."""
    return mark.enclosed or _GIVES_UP.match(mark.text) is not None


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return -1


def _closing_tag(text: str, start: int) -> int:
    closer = re.compile("</answer>", re.IGNORECASE).search(text, start)
    return closer.start() if closer else -1


def standing_from(text: str) -> int:
    """Where the last phrase that takes an earlier answer back ends; 0 if there is none."""
    return max((match.end() for match in _CORRECTION.finditer(text)), default=0)


def standing(text: str) -> str:
    """What is left of `text` after its corrections, without the marked answers that it denies.
    Nothing is left if its last mark is broken."""
    text = text[standing_from(text) :]
    found = marks(text)
    if broken := broken_last_mark(text):
        # A reply may begin by repeating the instruction to use \boxed{}.
        return text[broken.end :].lstrip(".,:") if broken.enclosed and not found else ""
    for mark in reversed(found):
        if mark.denied:
            stop = None if mark.boxed else _CLAUSE_END.search(text, mark.start, mark.end)
            before, after = text[: mark.start], text[stop.start() if stop else mark.end :]
            text = re.sub(r"(?i)answer is not\W{0,9}$", "", before + after)
    return text


def is_alternative(text: str, first_end: int, second_start: int) -> bool:
    """Whether only an "or" or a "maybe" lies between two answers. So "11? 12" are alternatives,
    but not "20 - 8? 12", nor the cells of a table."""
    is_near = 0 <= second_start - first_end <= REACH
    if not (is_near and (between := _ALTERNATIVE.fullmatch(text, first_end, second_start))):
        return False
    if between["question"]:
        return not _ENDS_QUESTION.search(text, max(0, first_end - REACH), first_end)
    return not (between["bar"] and _TABLE_ROW.search(text, max(0, first_end - 200), first_end))


def is_listing(text: str, first_end: int, second_start: int) -> bool:
    """Whether only a comma or an "and" lies between two answers."""
    is_near = 0 <= second_start - first_end <= REACH
    return is_near and _LISTING.fullmatch(text, first_end, second_start) is not None


def joins(text: str, first_end: int, second_start: int, second_end: int) -> bool:
    """Whether two answers are offered side by side: with "or", or in a list that prose does not
    continue. So "11, 12" are, and "In 2020, 12 people came" are not."""
    if is_alternative(text, first_end, second_start):
        return True
    return is_listing(text, first_end, second_start) and not _PROSE.match(text, second_end)


def hedges_between_marks(
    text: str, found: list[Mark], meaning: Callable[[str], Hashable] = str
) -> bool:
    """Whether the last two marks are different answers, offered as alternatives."""
    if len(found) < 2:
        return False
    first, last = found[-2:]
    if first.enclosed and last.enclosed:
        offered, earlier = joins(text, first.end, last.start, last.end), first.text
    else:
        offered = bool(_OR_ELSE.search(text, max(0, last.start - REACH), last.start))
        earlier = first.text.partition("\\boxed")[0]
        if or_else := _OR_ELSE.search(earlier, max(0, len(earlier) - REACH)):
            earlier = earlier[: or_else.start()]
        earlier = earlier.strip(" ,.") or first.text
    return offered and meaning(earlier) != meaning(last.text.strip(" ,."))


@dataclass(frozen=True, slots=True)
class Candidate:
    """Something in a text that could be the answer."""

    value: str
    start: int
    end: int


def is_denied(text: str, start: int, end: int) -> bool:
    return bool(
        _DENIED_BEFORE.search(text, max(0, start - REACH), start)
        or _DENIED_AFTER.match(text, end, end + REACH)
    )


C = TypeVar("C", bound=Candidate)


def affirmed(text: str, candidates: Sequence[C]) -> list[C]:
    """The candidates that `text` does not deny, there or later."""
    denied: set[str] = set()
    kept = []
    for candidate in reversed(candidates):
        if is_denied(text, candidate.start, candidate.end):
            denied.add(candidate.value)
        elif candidate.value not in denied:
            kept.append(candidate)
    return kept[::-1]


def offered_with(text: str, candidates: Sequence[Candidate], chosen: Candidate) -> list[str]:
    """The distinct values in the run of side-by-side answers that `chosen` is part of."""

    def is_joined(index: int) -> bool:
        first, second = candidates[index], candidates[index + 1]
        return joins(text, first.end, second.start, second.end)

    low = high = candidates.index(chosen)
    while low > 0 and is_joined(low - 1):
        low -= 1
    while high + 1 < len(candidates) and is_joined(high):
        high += 1
    return list(dict.fromkeys(candidate.value for candidate in candidates[low : high + 1]))
