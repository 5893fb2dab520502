"""The `json` checker: parsed values, with types."""

import json
import re
from decimal import Decimal
from typing import Any, NoReturn

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.reading import Candidate
from etude.core.task import Task

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[\[\]{}]')
_OPENER = re.compile(r"[\[{]")
_FENCE = re.compile(r"```\w*")
_LOOKS_LIKE_JSON = re.compile(r"""[\[{]\s*(?:["'\[{\d-]|\w+\s*:)""")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _number(text: str) -> int | float:
    value = Decimal(text)
    return int(value) if value.adjusted() < 100 and value == int(value) else float(value)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice")
    return value


def canonical(text: str) -> str:
    """One spelling for each value: sorted keys, and 2 for 2.0. Raises `ValueError`."""
    try:
        value = json.loads(
            text, parse_float=_number, parse_constant=_refuse, object_pairs_hook=_unique
        )
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("it is nested too deeply, or holds too large a number") from error


def _candidates(text: str) -> list[Candidate]:
    """The outermost bracketed spans. One that is broken JSON has an empty value, and hides the
    values inside it."""
    found = []
    end = 0
    while opener := _OPENER.search(text, end):
        start, depth = opener.start(), 0
        if not _LOOKS_LIKE_JSON.match(text, start) and not re.match(
            r".\s*[\]}tfn]", text[start : start + 40]
        ):
            end = opener.end()
            continue
        end = len(text)
        for token in _TOKEN.finditer(text, start):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                end = token.end()
                break
        try:
            found.append(Candidate(canonical(text[start:end]), start, end))
        except ValueError:
            if _LOOKS_LIKE_JSON.match(text, start):
                found.append(Candidate("", start, end))
    return found


def _settle(text: str, *, marked: bool) -> str | None:
    try:
        return canonical(text.strip().removesuffix("."))
    except ValueError:
        candidates = reading.affirmed(text, _candidates(text))
    if not candidates:
        return None
    chosen = candidates[0 if marked else -1]
    return None if reading.is_hedged(text, candidates, chosen) else chosen.value or None


class JsonChecker(AnswerChecker):
    name = "json"

    def extract(self, text: str, prompt: str) -> str | None:
        # Marks and fences count only outside the values, whose strings may hold anything.
        prose, end = "", 0
        for value in _candidates(text):
            prose += text[end : value.start] + "?" * (value.end - value.start)
            end = value.end
        prose += text[end:]
        for mark in reversed(reading.marks(prose)):
            rest = text[prose.find(mark.text, mark.start) :]
            if answer := _settle(rest.partition("</answer>")[0].strip("`\n "), marked=True):
                return answer
        fences = list(_FENCE.finditer(prose))
        if len(fences) > 1:
            last = len(fences) // 2 * 2 - 1
            if answer := _settle(text[fences[last - 1].end() : fences[last].start()], marked=False):
                return answer
        return _settle(text, marked=False)

    def reference(self, answer: str, prompt: str) -> str:
        return canonical(answer)

    def mentions(self, text: str, task: Task) -> list[str]:
        return [candidate.value for candidate in _candidates(text) if candidate.value]
