"""The `choice` checker: the letter of an option that the prompt lists, or a set of them.

A letter is also a unit, a variable and a word. So it counts only where the reply presents it as
its choice.
"""

import re
import string
from collections.abc import Iterable
from dataclasses import dataclass, replace

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import normalise, without_latex_text
from etude.checkers.languages import AND, OPTION, OR, VERB, in_any_language
from etude.checkers.options import LETTER, STOP, options, with_plain_labels
from etude.checkers.reading import REACH, Candidate
from etude.checkers.scripts import HANGUL, UNSPACED
from etude.core.attempt import Verdict
from etude.core.task import Task

MAX_LETTERS = 128
"""Only so many are weighed: the first of a marked answer, or else the last."""
SEPARATOR = ", "

_WORD_CHARACTER = rf"[^\W{UNSPACED}{HANGUL}]"
_LETTERS = re.compile(
    rf"(?<!{_WORD_CHARACTER})(?<![’'°\\^])(?<!\w[.-])(?:[A-Z]{{2,10}}|{LETTER})"
    rf"(?!{_WORD_CHARACTER}|[+#^]|[’'-]\w)"
)
_QUOTED_LETTER = re.compile(rf"(?<!\w)['‘]({LETTER}{{1,10}})['’](?!\w)")
_BEFORE_TEXT = re.compile(rf"[*_]{{0,2}}(?:{STOP}|,| ?[-–—=(])?[*_]{{0,2}} ?[*_(\"]{{0,2}}")
_ABBREVIATION = re.compile(r"\.[A-Za-z]\b")
_NAMES_A_THING = re.compile(
    r"(?:\d ?|\b(?:parts?|points?|figure|fig\.|table|section|step|case|line|vertex|side|angle|set"
    r"|matrix|vitamin|type|group|plan|class|grade|appendix|equation|node|column|row|let|triangle"
    r"|question|exhibit|hepatitis|phase|punkt|teil|punto|ponto|partie|parte|точка) |点)[*$(]{0,2}$",
    re.IGNORECASE,
)
_IN_A_FORMULA = re.compile(r"\$? ?(?:[=<>×÷] |\+ |\(\w\)|点)")
_NEXT_WORD = re.compile(r" (?![A-Z]\b)[\w\"'$]")
_AFTER_A_CHOICE = re.compile(
    rf" (?:{OR}|{AND}|{VERB}|(?:but|because|since|as|seems|looks|fits|would|only)\b)"
)
_OPENING = re.compile(
    rf"[\s*_`\"'$(\[{{<#>-]*+(?:(?:both|only|clearly|definitely|probably) )?(?:{OPTION}[\s*(]*+)?",
    re.IGNORECASE,
)
_CLOSING = r"[*_`\"'$)\]}]*+"
_ENDS_CLAUSE = re.compile(
    rf"{_CLOSING}(?:[.,;:!\n]| ?[(–—]| -|\s*+\Z|(?: (?:because|since|as|which|only|here|weil|car"
    rf"|porque|perché|omdat|потому)\b)|[{UNSPACED}{HANGUL}])",
    re.IGNORECASE,
)
_STOPPED = re.compile(rf"[*_]{{0,2}}{STOP}")
_GOES_ON = re.compile(rf"{STOP} (?!because|since)\w")
_INITIAL = re.compile(
    r"\. (?:[A-Z]\. (?=[A-Z][a-z])|(?!because|since|it |this |the |an? )[a-z]++ (?:is|was|are) )"
)
_NAMED = re.compile(rf"{OPTION} ?[*(]*$", re.IGNORECASE)
_CONSIDERED = re.compile(
    r"\b(?:consider(?:ing)?|look(?:ing)? at|tak(?:e|ing)|check(?:ing)?|try(?:ing)?|if|for|about"
    r"|(?:start|begin)\w* with|eliminat\w+|rul\w+ out|exclud\w+) [*(]*(?:\w+ )?[*(]*$",
    re.IGNORECASE,
)
_PRAISED = re.compile(
    rf"{_CLOSING} ?{in_any_language(lambda language: language.praise)}", re.IGNORECASE
)
_CONCLUDED = re.compile(
    rf"{in_any_language(lambda language: language.concludes)}[,:]?"
    rf"(?: (?:it is|it's|ich|is|ist|{OPTION}))* ?[*(\"$]*$",
    re.IGNORECASE,
)
_STATED = re.compile(
    rf"(?:{VERB}(?: (?:la|le|die|das))?|['’]s|\b(?:but|be|think|believe|reckon|suppose|like)"
    r"|[:→\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]|->| -|^|\n|[.!?] ) ?[*(\"$]*$",
    re.IGNORECASE,
)
_CALLED_ANSWER = re.compile(
    rf"(?:{in_any_language(lambda language: language.answer)}"
    r"|\b(?:of|among|on|from) (?:these|them|those|(?:the|these) (?:\w+ )?(?:options|choices)),)"
    r" [*(]*$",
    re.IGNORECASE,
)
_PLURAL_VERB = re.compile(rf"{_CLOSING} (?:are|were|sind|sont|son|são|sono|zijn|all|both)\b")
_RULED_OUT = re.compile(rf"{_CLOSING}[\s.:–—-]{{0,4}}(?:wrong|incorrect|no\s*$|false)", re.I | re.M)
_BETWEEN_LETTERS = re.compile(r"[\s*_\"().+•|-]*+")
_REASON = re.compile(r",? (?:because|since)\b")
_LONE_LETTER = re.compile(rf"\W*+{LETTER}\W*+")
_SEPARATORS = re.compile(rf"(?:[,;\n、]|{AND})+")


@dataclass(frozen=True, slots=True)
class _Mention(Candidate):
    """One letter, or several side by side. It includes the option's text, if that follows."""

    has_text: bool = False
    is_hedge: bool = False


def _as_set(letters: Iterable[str]) -> str:
    return SEPARATOR.join(sorted(set(letters)))


def _letters(text: str, listed: dict[str, str]) -> list[_Mention]:
    """Those that may be labels of options."""
    found: list[_Mention] = []
    opening = _opening(text)
    for match in _LETTERS.finditer(text):
        (start, end), letters = match.span(), match[0].upper()
        is_option = set(letters) <= set(listed or string.ascii_uppercase)
        if not is_option or (found and start < found[-1].end):
            continue
        if len(letters) > 1:  # As in "ACD". In prose that is a word or a triangle.
            is_alone = start == opening and not text[end : end + REACH].strip(' .*)]}$"\n')
            if listed and is_alone and len(set(letters)) == len(letters):
                found.append(_Mention(_as_set(letters), start, end))
        elif text_end := _end_of_option_text(text, end, listed.get(letters, "")):
            found.append(_Mention(letters, start, text_end, has_text=True))
        elif not _is_something_else(text, match, opening, found):
            found.append(_Mention(letters, start, end))
    return found


def _end_of_option_text(text: str, end: int, option: str) -> int | None:
    gap = _BEFORE_TEXT.match(text, end)
    assert gap is not None
    stop = gap.end() + len(option)
    if not option or text[gap.end() : stop].casefold() != option:
        return None
    is_article = gap[0] == " " and text[end - 1] in "Aa" and _NEXT_WORD.match(text, stop)
    return None if is_article or re.match(_WORD_CHARACTER, text[stop : stop + 1]) else stop


def _is_something_else(
    text: str, match: re.Match[str], opening: int, found: list[_Mention]
) -> bool:
    """Whether a letter is a word, a unit, a variable, or the name of a point or a part."""
    start, end = match.span()
    if _ABBREVIATION.match(text, end) or _IN_A_FORMULA.match(text, end):
        return True
    if start == 0 and _INITIAL.match(text, end):  # As in "C. elegans" or "D. H. Lawrence".
        return True
    if _NAMES_A_THING.search(text, max(0, start - 14), start):
        return not (found and found[-1].has_text and start - found[-1].end <= 2)
    if _NAMED.search(text, max(0, start - 16), start):
        return False
    goes_on = _NEXT_WORD.match(text, end) and not _AFTER_A_CHOICE.match(text, end)
    if match[0].isupper():
        return bool(goes_on) and match[0] in "AIАВИК"
    follows_one = found and text[found[-1].start].islower()
    return bool(goes_on) or not (start == opening or follows_one or text.startswith(")", end))


def _mentions(text: str, letters: list[_Mention]) -> list[_Mention]:
    """With the letters that stand side by side as one, and without those that are ruled out."""
    runs: list[list[_Mention]] = []
    for letter in letters:
        if runs and reading.is_alternative(text, runs[-1][-1].end, letter.start):
            runs[-1].append(replace(letter, is_hedge=letter.value != runs[-1][-1].value))
        elif runs and _is_listed(text, runs[-1][-1], letter):
            runs[-1].append(letter)
        else:
            runs.append([letter])
    mentions = [
        _Mention(
            _as_set(each for letter in run for each in letter.value.split(SEPARATOR)),
            run[0].start,
            run[-1].end,
            has_text=run[-1].has_text,
            is_hedge=any(letter.is_hedge for letter in run),
        )
        for run in runs
    ]
    return [m for m in reading.affirmed(text, mentions) if not _RULED_OUT.match(text, m.end)]


def _is_listed(text: str, first: _Mention, second: _Mention) -> bool:
    """In "B, and C is a mammal" the second letter begins a clause of its own."""
    between = text[first.end : second.start]
    if _BETWEEN_LETTERS.fullmatch(between):
        stands_alone = second.has_text or not _NEXT_WORD.match(text, second.end)
        is_sentence = "." in between and not (first.has_text and second.has_text)
        return stands_alone and not is_sentence and not _RULED_OUT.match(text, second.end)
    if not reading.is_listing(text, first.end, second.start):
        return False
    follows = text[second.end : second.end + REACH]
    if "," in between and re.match(r"[*)]* (?:is|was|has|does)\b", follows):
        return False
    return not reading.is_denied(text, second.start, second.end) or "," not in between


def _opening(text: str) -> int:
    match = _OPENING.match(text)
    return match.end() if match else 0


def _by_text(text: str, listed: dict[str, str]) -> str | None:
    """The option whose text this is, or the options whose texts it lists."""

    def letter_of(part: str) -> str | None:
        plain = normalise(part)
        wanted = {plain, re.sub(r"^(?:an?|the) ", "", plain)} - {""}
        letters = [letter for letter, option in listed.items() if option in wanted]
        return letters[0] if len(letters) == 1 and plain.upper() not in listed else None

    if whole := letter_of(text):
        return whole
    parts = [part for part in _SEPARATORS.split(text) if part.strip()]
    letters = [letter for part in parts[: len(listed)] if (letter := letter_of(part))]
    return _as_set(letters) if len(letters) == len(parts) > 1 else None


def _before(pattern: re.Pattern[str], text: str, mention: _Mention) -> bool:
    return pattern.search(text, max(0, mention.start - REACH), mention.start) is not None


def _ends_clause(text: str, mention: _Mention) -> bool:
    return _ENDS_CLAUSE.match(text, mention.end) is not None


def _is_singled_out(text: str, mention: _Mention) -> bool:
    """Whether a letter, where no other is named, is more than a mention in passing."""
    if _before(_CONSIDERED, text, mention):
        return False
    if mention.has_text:
        return True
    ends_reply = not text[mention.end :].strip(' .!*$")]}\n')
    is_finished = ends_reply or text.rstrip(" *\n").endswith((".", "!", ")"))
    if _PLURAL_VERB.match(text, mention.end):
        return is_finished
    if _before(_CALLED_ANSWER, text, mention):
        return is_finished or _ends_clause(text, mention) or len(text[mention.end :].split()) == 1
    if _before(_NAMED, text, mention):
        return is_finished or _ends_clause(text, mention)
    around = text[max(0, mention.start - 1) : mention.start] + text[mention.end : mention.end + 1]
    if around in ("**", "()", "[]") and text[mention.start].isupper():
        return around == "**" or _ends_clause(text, mention)
    if text.startswith(("です", "입니다"), mention.end):
        return True
    if ends_reply and text.endswith(", ", 0, mention.start):
        return True
    is_interrupted = text.startswith(",", mention.end) and not is_finished
    return _before(_STATED, text, mention) and _ends_clause(text, mention) and not is_interrupted


def _is_label(text: str, mention: _Mention) -> bool:
    """Whether the letter that opens a reply is its choice. In "(a) First we" it is a part."""
    if mention.has_text:
        return True
    if text[mention.start].islower() and _GOES_ON.match(text, mention.end):
        return False
    return bool(_STOPPED.match(text, mention.end)) or _ends_clause(text, mention)


def _chosen(text: str, mentions: list[_Mention], *, marked: bool) -> _Mention | None:
    first = mentions[0]
    opens = first.start == _opening(text)
    if marked and opens:
        return first
    if praised := [mention for mention in mentions if _PRAISED.match(text, mention.end)]:
        letters = (each for mention in praised for each in mention.value.split(SEPARATOR))
        return replace(praised[0], value=_as_set(letters))
    for mention in reversed(mentions):
        if _before(_CONCLUDED, text, mention) and _ends_clause(text, mention):
            return mention
    others = [mention for mention in mentions if mention.value != first.value]
    walks_through = any(
        text[: other.start].rstrip(" \t-*(").endswith("\n")
        and (other.has_text or _STOPPED.match(text, other.end))
        for other in others
    )
    if opens and _is_label(text, first) and not walks_through:
        return first
    if others:
        return None
    return next((mention for mention in mentions if _is_singled_out(text, mention)), None)


def _settle(text: str, listed: dict[str, str], *, marked: bool) -> str | None:
    if named := _by_text(text, listed):
        return named
    letters = _letters(text, listed)
    letters = letters[:MAX_LETTERS] if marked else letters[-MAX_LETTERS:]
    if not (mentions := _mentions(text, letters)):
        return None
    chosen = _chosen(text, mentions, marked=marked)
    if chosen is None and marked and len(mentions) == 1 and _ends_clause(text, mentions[0]):
        chosen = mentions[0]
    return None if chosen is None or chosen.is_hedge else chosen.value


def _with_listed_lines(text: str, mark: reading.Mark, listed: dict[str, str]) -> str:
    """A marked answer, with the lines after it that each name one more option, or offer another."""
    lines = [mark.text]
    for line in [] if mark.enclosed else text[mark.end :].split("\n", len(listed) + 1)[1:]:
        letters = _letters(line, listed)
        is_one_option = len(letters) == 1 and letters[0].start == _opening(line)
        is_bare = is_one_option and not line[letters[0].end :].strip(" .)*")
        if not (is_bare or (letters and re.match(OR, line, re.IGNORECASE))):
            break
        lines.append(line)
    return "\n".join(lines)


def _joined_boxes(text: str, marks: list[reading.Mark]) -> str | None:
    """The last boxes without their frames, if several stand side by side."""
    first = len(marks) - 1
    while first > 0 and marks[first - 1].boxed and marks[first].boxed:
        if not reading.is_listing(text, marks[first - 1].end, marks[first].start):
            break
        first -= 1
    return ", ".join(mark.text for mark in marks[first:]) if first < len(marks) - 1 else None


def _tidy(text: str) -> str:
    text = _QUOTED_LETTER.sub(r'"\1"', without_latex_text(with_plain_labels(text)))
    return re.sub(r"\b([A-Z]) of (?=[A-Z]\b)", r"\1 or ", text)  # In Dutch.


class ChoiceChecker(AnswerChecker):
    name = "choice"

    def extract(self, text: str, prompt: str) -> str | None:
        listed = options(prompt)
        text = reading.standing(_tidy(text))
        marks = reading.marks(text)
        if boxes := _joined_boxes(text, marks):
            return _settle(boxes, listed, marked=True)
        if reading.hedges_between_marks(text, marks):
            return None
        for mark in reversed(marks):
            answer = _with_listed_lines(text, mark, listed)
            if _letters(answer, listed) or _by_text(answer, listed):
                return _settle(answer, listed, marked=True)
            if named := _by_text(_REASON.split(answer, maxsplit=1)[0], listed):
                return named
            if reading.withdraws(mark) or _LONE_LETTER.fullmatch(answer):
                return None
        return _settle(text, listed, marked=False)

    def reference(self, answer: str, prompt: str) -> str:
        listed = options(prompt)
        if letters := letters_of(answer, listed) or _by_text(_tidy(answer), listed):
            return letters
        lettered = re.fullmatch(rf"\(?({LETTER}){STOP}\s.*", _tidy(answer), re.DOTALL)
        if lettered and lettered[1].upper() in (listed or string.ascii_uppercase):
            return lettered[1].upper()
        raise ValueError("it is not the letters or the text of options in the prompt")

    async def check_text(self, text: str, task: Task) -> Verdict:
        """Where one option is right, naming several is a hedge."""
        verdict = await super().check_text(text, task)
        if SEPARATOR not in (verdict.extracted or ""):
            return verdict
        references = (self.reference(answer, task.prompt) for answer in task.answers)
        return verdict if any(SEPARATOR in each for each in references) else reading.UNSETTLED

    def mentions(self, text: str, task: Task) -> list[str]:
        listed = options(task.prompt)
        if letters := _letters(_tidy(text), listed):
            return [letter.value for letter in letters]
        plain = normalise(text)
        named = {plain.find(t): letter for letter, t in listed.items() if t and t in plain}
        return [named[place] for place in sorted(named)]


def letters_of(answer: str, listed: dict[str, str]) -> str | None:
    """The set of letters that a reference consists of, with or without their options' texts."""
    text = _tidy(answer).strip()
    if normalise(text) in listed.values() and len(normalise(text)) > 1:
        return None
    if listed and text.isalpha() and text.isascii() and list(text) == sorted(set(text)):
        text = text.upper()  # As in "acd".
    letters = _letters(text, listed)
    edges = [0, *(edge for letter in letters for edge in (letter.start, letter.end)), len(text)]
    between = " ".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
    if not letters or re.search(r"\w", re.sub(AND, "", between)):
        return None
    return _as_set(each for letter in letters for each in letter.value.split(SEPARATOR))
