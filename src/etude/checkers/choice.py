"""The `choice` checker: the letter of one of the options that the prompt lists."""

import re
import string
from functools import lru_cache

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import normalise, without_latex_text
from etude.checkers.reading import Candidate
from etude.core.task import Task

_LABEL = re.compile(r"(?<!\S)[(\[]?([A-Za-z])[.):\]](?=\s)")
_LETTER = re.compile(r"(?<![\w'’°-])(?<!\w\.)[A-Za-z](?![\w'’+#-]|\.\w)")
_AS_A_CHOICE = re.compile(r" (?:is|or|but|and|because|since|as|seems|looks|fits|would)\b")
_OPENING = re.compile(r"[\s*_`\"'$(\[{]*(?:(?:option|choice|letter)[\s*(]*)?", re.IGNORECASE)
_AS_A_LABEL = re.compile(r"[*_]*(?:[.):\]]|\n|$)")
_PRAISED = re.compile(r"[*)]* (?:is|seems) (?:the )?(?:correct|right|best|answer)\b")
_CONCLUDED = re.compile(
    r"(?i)\b(?:therefore|so|thus|hence|choose|pick),?(?: it is| it's)?(?: option)? [*(]*$"
)


@lru_cache(maxsize=256)
def options(prompt: str) -> dict[str, str]:
    """The text of each option, by letter: the prompt's last run of labels that starts at A."""
    labels = list(_LABEL.finditer(prompt))
    # Labels that open a line come first, since an option may hold "A. A. Milne".
    opening = [label for label in labels if _opens_line(prompt, label.start())]
    run = _last_run(opening) or _last_run(labels)
    ends = [label.start() for label in run[1:]] + [len(prompt)]
    return {
        label[1].upper(): normalise(prompt[label.end() : end].strip().partition("\n")[0])
        for label, end in zip(run, ends, strict=False)
    }


def _last_run(labels: list[re.Match[str]]) -> list[re.Match[str]]:
    runs: list[list[re.Match[str]]] = []
    for label in labels:
        index = string.ascii_uppercase.index(label[1].upper())
        if index == 0:
            runs.append([label])
        elif runs and index == len(runs[-1]):
            runs[-1].append(label)
    return next((run for run in reversed(runs) if len(run) > 1), [])


def _opens_line(text: str, start: int) -> bool:
    before = text[max(0, start - 12) : start].rstrip(" \t-*(")
    return not before or before.endswith("\n")


def _candidates(text: str, prompt: str) -> list[Candidate]:
    letters = options(prompt) or string.ascii_uppercase
    opening = _opening(text)
    found: list[Candidate] = []
    for match in _LETTER.finditer(text):
        start, end = match.span()
        is_word = re.match(r" [\w\"'$]", text[end : end + 2]) and not _AS_A_CHOICE.match(text, end)
        named = text[max(0, start - 7) : start].lower() in ("option ", "choice ")
        if match[0] in "AI" and is_word and not named:
            continue  # The article or the pronoun.
        if match[0].islower() and (
            is_word or not (start == opening or found or text[end:][:1] == ")")
        ):
            continue
        if match[0].upper() in letters:
            found.append(Candidate(match[0].upper(), start, end))
    return found


def _opening(text: str) -> int:
    match = _OPENING.match(text)
    return match.end() if match else 0


def _by_text(text: str, prompt: str) -> str | None:
    wanted = {normalise(text), re.sub(r"^(?:an?|the) ", "", normalise(text))}
    letters = [letter for letter, option in options(prompt).items() if option in wanted]
    return letters[0] if len(letters) == 1 else None


def _settle(text: str, prompt: str, *, marked: bool) -> str | None:
    if len(normalise(text)) > 1 and (named := _by_text(text, prompt)):
        return named
    for option in options(prompt).values():  # "B. Trout or C. Cod" hedges as "B or C" does.
        text = re.sub(
            rf"(?<=\b[A-Z])[.):] {re.escape(option)}(?!\w)", ")", text, flags=re.IGNORECASE
        )
    if not (candidates := reading.affirmed(text, _candidates(text, prompt))):
        return None
    first, last = candidates[0], candidates[-1]
    others = [candidate for candidate in candidates if candidate.value != first.value]
    praised = [candidate for candidate in candidates if _PRAISED.match(text, candidate.end)]
    walks_through = any(_opens_line(text, c.start) and text[c.end :][:1] in ".):" for c in others)
    if not others or (marked and first.start == _opening(text)):
        chosen = first
    elif len({candidate.value for candidate in praised}) == 1:
        chosen = praised[0]
    elif _CONCLUDED.search(text, max(0, last.start - 30), last.start):
        chosen = last
    elif first.start == _opening(text) and _AS_A_LABEL.match(text, first.end) and not walks_through:
        chosen = first
    else:
        return None
    return chosen.value if len(reading.offered_with(text, candidates, chosen)) == 1 else None


class ChoiceChecker(AnswerChecker):
    name = "choice"

    def extract(self, text: str, prompt: str) -> str | None:
        text = reading.standing(without_latex_text(text))
        marks = reading.marks(text)
        if reading.hedges_between_marks(text, marks):
            return None
        for mark in reversed(marks):
            if _candidates(mark.text, prompt) or _by_text(mark.text, prompt):
                return _settle(mark.text, prompt, marked=True)
        return _settle(text, prompt, marked=False)

    def reference(self, answer: str, prompt: str) -> str:
        lettered = re.fullmatch(r"\(?([A-Za-z])(?:[.):](?:\s.*)?)?", answer, re.DOTALL)
        letter = lettered[1].upper() if lettered else _by_text(answer, prompt)
        if letter is None or (options(prompt) and letter not in options(prompt)):
            raise ValueError("it is not the letter or the text of an option in the prompt")
        return letter

    def mentions(self, text: str, task: Task) -> list[str]:
        if letters := _candidates(text, task.prompt):
            return [candidate.value for candidate in letters]
        plain = normalise(text)
        named = {plain.find(t): letter for letter, t in options(task.prompt).items() if t in plain}
        return [named[place] for place in sorted(named)]
