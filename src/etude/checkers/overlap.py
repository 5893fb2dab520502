"""The `f1` checker: SQuAD's overlap of words between the answer and the best reference."""

import re
import string
import unicodedata
from collections import Counter

from etude.checkers import units
from etude.checkers.asking import Percent, wanted_by
from etude.checkers.base import AnswerChecker
from etude.checkers.exact import final_answer, normalise
from etude.checkers.languages import NOT_AFTER, NOT_BEFORE, OR
from etude.checkers.numerals import PERCENT
from etude.checkers.scripts import UNSPACED
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task

_VERDICTS = ("yes", "no")
_MEANINGFUL = re.compile(
    rf"(?<![^\s($€£=:{UNSPACED}])(?:[-–][$€£]?\.?|\.)(?=\d)"  # A sign, or the point of .5
    r"|(?<=\d)[.:/](?=\d)|(?<=\d)%|[<>](?= ?\d)"
    r"|(?<=\b[a-z])(?:\+\+?|#)(?!\w)"  # As in C++ or A+
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_DASH_IN_RANGE = re.compile(r"(?<=\d)[-–—](?=\d)")
_PERCENT = re.compile(rf"(?<=\d) ?(?:%|{PERCENT})")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b(?![+#])")
_NUMBER = re.compile(r"-?\.?\d++(?:[.:/]\d++)*+")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|[{UNSPACED}%<>]|[^\s{UNSPACED}]++")
_QUALIFIERS = (re.compile(OR), re.compile(f"{NOT_BEFORE}|{NOT_AFTER}"))


def _without_punctuation(text: str) -> str:
    return "".join(
        each
        for each in text
        if each not in string.punctuation and unicodedata.category(each)[0] != "P"
    )


def _words(text: str) -> str:
    """Without articles and punctuation, except what is part of a number or a name."""
    whole = normalise(text)
    text = _DECIMAL_COMMA.sub(".", _THOUSANDS.sub("", whole))
    text = _PERCENT.sub("%", _DASH_IN_RANGE.sub(" ", text.replace("⁄", "/")))
    parts, position = [], 0
    for kept in _MEANINGFUL.finditer(text):
        parts.append(_without_punctuation(text[position : kept.start()]))
        parts.append(re.sub("[$€£]", "", kept[0]).replace("–", "-"))
        position = kept.end()
    bare = "".join(parts) + _without_punctuation(text[position:])
    return " ".join(_ARTICLE.sub(" ", bare).split()) or whole


def _tokens(words: str) -> list[str]:
    """Where a script has no spaces, each character is one, as in MLQA."""
    return _TOKEN.findall(words)


def _quantities(words: str) -> dict[str, units.Units]:
    numbers = _NUMBER.finditer(words)
    return {number[0]: units.unit_of(words, *number.span())[0] for number in numbers}


def _misstates(answer: str, reference: str) -> bool:
    """Whether the answer has none of the reference's numbers, another in the place of one, or one
    in another unit; or hedges or denies where the reference does not."""
    if any(words.search(answer) and not words.search(reference) for words in _QUALIFIERS):
        return True
    given, wanted = _quantities(answer), _quantities(reference)
    shared = given.keys() & wanted.keys()
    if wanted and (not shared or (given.keys() - shared and wanted.keys() - shared)):
        return True
    if any(f"{n}%" in answer and "%" not in reference for n in shared):
        return True
    return any(given[n] and wanted[n] and not given[n] & wanted[n] for n in shared)


def f1(answer: str, reference: str) -> float:
    """As in HotpotQA, a yes or a no earns nothing in part. Nor does a misstatement."""
    if answer != reference and (answer in _VERDICTS or reference in _VERDICTS):
        return 0.0
    given, wanted = Counter(_tokens(answer)), Counter(_tokens(reference))
    if not given or _misstates(answer, reference):
        return 0.0
    return 2 * (given & wanted).total() / (given.total() + wanted.total())


def _without_implied_percent(answer: str, reference: str, prompt: str) -> tuple[str, str]:
    """25 may stand for 25%, but 25% for 25 only where a percentage is asked for."""
    if "%" in answer and wanted_by(prompt).percent is not Percent.ASKED:
        return answer, reference
    return answer.replace("%", ""), reference.replace("%", "")


class F1Checker(AnswerChecker):
    """The score is the F1. A reply is right when it is a reference word for word."""

    name = "f1"

    def extract(self, text: str, prompt: str) -> str | None:
        answer = final_answer(text)
        return None if answer is None else _words(answer)

    def reference(self, answer: str, prompt: str) -> str:
        return _words(answer)

    async def compare(self, extracted: str, task: Task) -> Verdict:
        references = [_words(answer) for answer in task.answers]
        pairs = [_without_implied_percent(extracted, each, task.prompt) for each in references]
        if any(_tokens(answer) == _tokens(reference) for answer, reference in pairs):
            return Verdict(1.0, Outcome.RIGHT, extracted)
        score = max(f1(answer, reference) for answer, reference in pairs)
        return Verdict(score, Outcome.WRONG, extracted, "it differs from the reference")
