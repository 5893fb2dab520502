"""The checkers `entities` and `hits`, for answers that are sets of names. Both pay the F1."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import normalise
from etude.checkers.label_set import BULLET, NO_LABELS, listed_answer, unbracketed
from etude.checkers.languages import AND
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

NO_EVIDENCE = "No evidence."
_ANSWER_LINE = re.compile(r"(?m)^Answer: (.+)\Z")
_SURE_SEPARATOR = re.compile(r"[;|\n；、]")
_OTHER_SEPARATOR = re.compile(
    rf"(?:,(?!\d{{3}}\b)|，)\s*(?:(?:{AND}) )?| (?:{AND}) ", re.IGNORECASE
)


def _items(text: str) -> list[str]:
    """A name may hold a comma or an "and", so those part nothing yet."""
    items = [normalise(BULLET.sub("", part)) for part in _SURE_SEPARATOR.split(unbracketed(text))]
    return [] if items == [NO_LABELS] else list(filter(None, items))


def _names(items: list[str], others: Collection[str]) -> list[str]:
    """Only a lone item can be a list by commas. Any name of the other side stays whole in it."""
    if len(items) != 1 or items[0] in others:
        return list(dict.fromkeys(items))
    compounds = sorted(filter(_OTHER_SEPARATOR.search, others), key=len, reverse=True)
    whole = "|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in compounds) or "(?!)"
    names: list[str] = []
    for place, part in enumerate(re.split(f"({whole})", items[0])):
        names += [part] if place % 2 else map(normalise, _OTHER_SEPARATOR.split(part))
    return list(dict.fromkeys(filter(None, names)))


def may_be_among(answers: Sequence[str]) -> Callable[[str], bool]:
    """A quick test that every name of a task's answers passes, and few others."""
    text = "\n".join(item for each in answers for item in _items(each))
    return cache(lambda name: normalise(name) in text)


def is_whole_set(names: Collection[str], answers: Sequence[str]) -> bool:
    """Whether these are the names of a task's answers, and no more."""
    if len(names) > sum(map(len, answers)):
        return False
    given = [normalise(name) for name in names]
    return set(given) == set(_names([item for each in answers for item in _items(each)], given))


class EntitiesChecker(AnswerChecker):
    """A reply is right if it names the whole set, and no more."""

    name = "entities"

    def extract(self, text: str, prompt: str) -> str | None:
        given = self._given(text)
        return None if given is None else "; ".join(sorted(set(given))) or NO_LABELS

    def reference(self, answer: str, prompt: str) -> str:
        return "; ".join(sorted(set(_items(answer)))) or NO_LABELS

    def is_right(self, given: list[str], wanted: list[str]) -> bool:
        return set(given) == set(wanted)

    def _given(self, text: str) -> list[str] | None:
        if text.strip() == NO_EVIDENCE:
            return []
        # The facts that are cited above a marked answer may hold anything.
        marked = _ANSWER_LINE.search(text) if text.startswith("Path: ") else None
        answer = marked[1] if marked else listed_answer(text)
        return None if answer is None else _items(answer)

    async def check_text(self, text: str, task: Task) -> Verdict:
        if (items := self._given(text)) is None:
            return reading.UNSETTLED
        references = [item for answer in task.answers for item in _items(answer)]
        given, wanted = _names(items, references), _names(references, items)
        shared, extracted = len(set(given) & set(wanted)), "; ".join(given) or NO_LABELS
        score = 2 * shared / (len(given) + len(wanted)) if given or wanted else 1.0
        if self.is_right(given, wanted):
            return Verdict(score, Outcome.RIGHT, extracted)
        reason = f"it has {shared:,} of the {len(wanted):,} names, among its {len(given):,}"
        return Verdict(score, Outcome.WRONG if given else Outcome.NO_ANSWER, extracted, reason)


class HitsChecker(EntitiesChecker):
    """Hits@1: a reply is right if the first name that it gives is in the set."""

    name = "hits"

    def is_right(self, given: list[str], wanted: list[str]) -> bool:
        return given[0] in wanted if given else not wanted
