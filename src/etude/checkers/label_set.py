"""The `set` checker: several labels, which are right only all together, in any order."""

from collections.abc import Iterable, Sequence

from etude.checkers.base import AnswerChecker
from etude.checkers.exact import final_answer, normalise

NO_LABELS = "none"


def joined(labels: Sequence[str]) -> str:
    """One text for several labels, which `members` reads back."""
    separator = "; " if any("," in label for label in labels) else ", "
    return separator.join(labels) or NO_LABELS


def members(answer: str) -> list[str]:
    """The labels of a reference, as it spells them."""
    if answer.casefold() == NO_LABELS:
        return []
    labels = answer.split(";" if ";" in answer else ",")
    return [label.strip() for label in labels if label.strip()]


class SetChecker(AnswerChecker):
    name = "set"

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self._labels = {normalise(label) for label in labels}

    def extract(self, text: str, prompt: str) -> str | None:
        answer = final_answer(text)
        return None if answer is None else self.reference(answer, prompt)

    def reference(self, answer: str, prompt: str) -> str:
        return joined(sorted(set(map(normalise, members(answer)))))
