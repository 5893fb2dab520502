"""The `set` checker: several labels, which are right only all together, in any order."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import final_answer, normalise
from etude.checkers.languages import AND
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

NO_LABELS = "none"
MAX_PARTS = 8
"""The most parts into which the commas and the "and"s of one label may split it."""
_SEPARATOR = re.compile(rf"([,;|\n、，；]|(?<= )(?:{AND}|&)(?= ))", re.IGNORECASE)
BULLET = re.compile(r"^\s*+(?:[-*•]|\d++[.)]) ")
_MORE_ITEMS = re.compile(r"(?:\n[ \t]*+(?:[-*•]|\d++[.)]) [^\n]*+)++")


def joined(labels: Sequence[str]) -> str:
    """One text for several labels, which `members` reads back."""
    separator = "; " if any("," in label for label in labels) else ", "
    return separator.join(labels) or NO_LABELS


def members(answer: str) -> list[str]:
    """The labels of a reference, as it spells them."""
    if answer.casefold() == NO_LABELS:
        return []
    labels = unbracketed(answer).split(";" if ";" in answer else ",")
    return [label.strip() for label in labels if label.strip()]


def unbracketed(text: str) -> str:
    return text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text


def listed_answer(text: str) -> str | None:
    """The final answer, which may be a list with an item to a line."""
    if marks := reading.marks(text):
        last = marks[-1]
        if not last.denied and _MORE_ITEMS.fullmatch(text, last.end):
            return last.text + text[last.end :]
    return final_answer(text)


def _read(text: str, known: Collection[str]) -> str:
    """The labels in one form. A `known` label may hold a comma or an "and"."""
    # Parts and separators alternate.
    pieces = _SEPARATOR.split(unbracketed(text.strip().removesuffix(".")))

    @cache  # A reply that loops holds the same few texts thousands of times.
    def normalised(part: str) -> str:
        return normalise(BULLET.sub("", part))

    def label(start: int, end: int) -> str:
        return normalised("".join(pieces[start:end]))

    found, start = set(), 0
    while start < len(pieces):
        ends = range(min(len(pieces), start + 2 * MAX_PARTS - 1), start + 1, -2)
        end = next((end for end in ends if known and label(start, end) in known), start + 1)
        found.add(label(start, end))
        start = end + 1
    return joined(sorted(found - {""}))


class SetChecker(AnswerChecker):
    name = "set"

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self._compounds = _compounds(labels)

    def extract(self, text: str, prompt: str) -> str | None:
        answer = listed_answer(text)
        return None if answer is None else _read(answer, self._compounds)

    def reference(self, answer: str, prompt: str) -> str:
        return _read(answer, self._compounds | _compounds(members(answer)))

    async def check_text(self, text: str, task: Task) -> Verdict:
        """The task's own labels are known too, whether or not the run lists any."""
        if (answer := listed_answer(text)) is None:
            return reading.UNSETTLED
        known = self._compounds.union(*(_compounds(members(each)) for each in task.answers))
        extracted = _read(answer, known)
        if any(extracted == _read(each, known) for each in task.answers):
            return Verdict(1.0, Outcome.RIGHT, extracted)
        return Verdict(0.0, Outcome.WRONG, extracted, "it is not the whole set, and no more")


def _compounds(labels: Iterable[str]) -> set[str]:
    """The labels that hold a separator."""
    return {normalise(label) for label in labels if _SEPARATOR.search(label)}
