"""The `json` checker: parsed values, with types. A wrong reply earns credit by field."""

import json
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NoReturn

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.json_fields import CREDIT, Counts, Fields, fields_of, total
from etude.checkers.languages import OPTION, OR
from etude.checkers.reading import Candidate
from etude.core import calls
from etude.core.attempt import Outcome, Part, Verdict
from etude.core.task import Problem, Task

MAX_VALUES = 64
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[\]{}]')
_OPENER = re.compile(r"[\[{]")
_COMMAND = re.compile(r"\\[a-z]+\Z")
_CONSTANTS = re.compile(r".\s{0,40}[\]}tfn]")
_FENCE = re.compile(r"```(\w*)")
_INCIDENTAL = re.compile(r"\[\d*\]|\{\}")
"""A citation, or brackets that prose mentions."""
_LOOKS_LIKE_JSON = re.compile(r"""[\[{]\s*+(?:["'\[{\d-]|\w++\s*+:|\Z)(?![^\[\]{}"]{0,30}\))""")
_ANOTHER = re.compile(rf"[\s.*]*+(?:(?:{OR}|{OPTION} \w\b)[^\n.]{{0,60}}[\s*]*+)?", re.IGNORECASE)
"""What lies between two values that are offered side by side."""


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _number(text: str) -> int | float:
    value = Decimal(text)
    return int(value) if value.adjusted() < 100 and value == int(value) else float(value)


def canonical(text: str) -> str:
    """One spelling for each value: sorted keys, and 2 for 2.0. Raises `ValueError`."""
    try:
        value = json.loads(
            text, parse_float=_number, parse_constant=_refuse, object_pairs_hook=calls.unique_keys
        )
        spelled = json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)
        return spelled.encode().decode()  # Half a surrogate pair is no text.
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("it is nested too deeply, or holds too large a number") from error


def _opens_value(text: str, start: int) -> bool:
    """The brace of a LaTeX command does not, unless it doubles as an object's own."""
    if _COMMAND.search(text, max(0, start - 10), start) and text[start] == "{":
        return text.startswith('{"', start)
    return bool(_LOOKS_LIKE_JSON.match(text, start) or _CONSTANTS.match(text, start))


def _candidates(text: str) -> list[Candidate]:
    """The outermost bracketed spans. One that is broken JSON has an empty value, and hides the
    values inside it."""
    found = []
    end = 0
    while opener := _OPENER.search(text, end):
        start, depth = opener.start(), 0
        if not _opens_value(text, start):
            end = opener.end()
            continue
        end = len(text)
        for token in _TOKEN.finditer(text, start):
            if token[0] in "[{":
                depth += 1
            elif token[0] in "]}":
                depth -= 1
            if depth == 0:
                end = token.end()
                break
        try:
            found.append(Candidate(canonical(text[start:end]), start, end))
        except ValueError:
            if _LOOKS_LIKE_JSON.match(text, start):
                found.append(Candidate("", start, end))
    return found


def _blank(text: str, spans: Iterable[tuple[int, int]], filler: str) -> str:
    """Overwrites spans that are in order, and keeps every position."""
    parts, end = [], 0
    for start, stop in spans:
        parts += [text[end:start], filler * (stop - start)]
        end = stop
    return "".join(parts) + text[end:]


def _scalar(text: str) -> str | None:
    try:
        return canonical(text.strip("`\n ").removesuffix("."))
    except ValueError:
        return None


def _has_rival(prose: str, values: list[Candidate], chosen: Candidate) -> bool:
    """Whether a different value is offered beside the chosen one, with nothing to prefer either."""
    if len(reading.offered_with(prose, values, chosen)) > 1:
        return True
    rivals = [
        value for value in values if not _INCIDENTAL.fullmatch(value.value) or value is chosen
    ]
    return any(
        chosen in (first, second)
        and first.value != second.value
        and _ANOTHER.fullmatch(prose, first.end, second.start)
        for first, second in pairwise(rivals)
    )


def _canonical_calls(made: Sequence[calls.Call]) -> str:
    """The same for any order. With no call it is an empty array."""
    spelled = sorted(canonical(json.dumps(call)) for call in made)
    return spelled[0] if len(spelled) == 1 else f"[{', '.join(spelled)}]"


def _references(task: Task) -> list[str]:
    if calls.is_call_task(task):
        return [_canonical_calls(calls.calls_of(answer)) for answer in task.answers]
    return list(map(canonical, task.answers))


def nearest_reference(task: Task, given: Fields) -> Fields:
    """The fields of the accepted answer that is most like these. Raises `ValueError` if there is
    none in JSON."""
    as_calls = calls.is_call_task(task)
    accepted = [fields_of(json.loads(each), as_calls=as_calls) for each in _references(task)]
    return max(accepted, key=lambda wanted: total(wanted, given).f1)


def _unanswered(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.NO_ANSWER, reason=reason)


def _why_unread(text: str) -> Verdict:
    if not (values := _candidates(text)):
        return _unanswered("the reply holds no JSON")
    try:
        canonical(text[values[-1].start : values[-1].end])
    except ValueError as error:
        return _unanswered(f"the reply is not valid JSON: {error}")
    return reading.UNSETTLED


def _by_field(extracted: str, task: Task) -> Verdict:
    """For a reply that is not right. It earns its F1, which is always below 1."""
    given = fields_of(json.loads(extracted), as_calls=calls.is_call_task(task))
    counts = total(nearest_reference(task, given), given)
    reason = "it differs from the reference"
    if calls.wants_no_call(task):
        reason = "it makes a call, and no tool fits"
    elif calls.is_call_task(task) and not given:
        reason = "it makes no call"
    elif counts.errors:
        others = counts.given - counts.right
        reason = f"it has {counts.right} of {counts.wanted} fields, and {others} wrong or invented"
    else:  # Such as a null too many, which costs as much as an invented field.
        counts += Counts(given=1)
    parts = (Part(CREDIT, counts.f1, Outcome.WRONG),) if counts.right else ()
    return Verdict(counts.f1, Outcome.WRONG, extracted, reason, parts)


class JsonChecker(AnswerChecker):
    """For a task with tools, it reads the calls that a client would be sent."""

    name = "json"
    version = 2

    async def check_text(self, text: str, task: Task) -> Verdict:
        if not calls.is_call_task(task):
            extracted = self.extract(text, task.prompt)
            return _why_unread(text) if extracted is None else await self.compare(extracted, task)
        if not text.strip():
            return _unanswered("the reply is empty")
        try:
            extracted = _canonical_calls(calls.calls_in(text))
        except (ValueError, RecursionError) as error:
            return _unanswered(f"the reply's call is not valid JSON: {error}")
        return await self.compare(extracted, task)

    async def compare(self, extracted: str, task: Task) -> Verdict:
        if extracted in _references(task):
            return Verdict(1.0, Outcome.RIGHT, extracted)
        return _by_field(extracted, task)

    def read(self, text: str, problem: Problem) -> str | None:
        if not (problem.setting and calls.is_call_task(problem.setting)):
            return super().read(text, problem)
        try:
            return _canonical_calls(calls.calls_in(text)) if text.strip() else None
        except (ValueError, RecursionError):
            return None

    def validate(self, task: Task) -> None:
        if not calls.wants_no_call(task):
            super().validate(task)

    def extract(self, text: str, prompt: str) -> str | None:
        values = _candidates(text)
        # Words and fences count only outside the values, whose strings may hold anything.
        prose = _blank(text, ((value.start, value.end) for value in values), "0")
        fences = list(_FENCE.finditer(prose))
        blocks = [
            (a.end(), b.start(), a[1].lower())
            for a, b in zip(fences[::2], fences[1::2], strict=False)
        ]
        prose = _blank(prose, (fence.span() for fence in fences), " ")
        start = reading.standing_from(prose)
        is_fence_dangling = len(fences) % 2 and not text[fences[-1].end() :].strip()
        if (is_fence_dangling and blocks) or reading.broken_last_mark(prose[start:]):
            return None
        marks = [mark for mark in reading.marks(prose) if mark.start >= start]

        def language(value: Candidate) -> str | None:
            return next((name for a, b, name in blocks if a <= value.start < b), None)

        def in_mark(value: Candidate, mark: reading.Mark) -> bool:
            return mark.start <= value.start < mark.end

        values = [
            value
            for value in reading.affirmed(prose, values[-MAX_VALUES:])
            if value.start >= start
            and language(value) in (None, "", "json")
            and not any(mark.denied and in_mark(value, mark) for mark in marks)
        ]
        if not values:
            plain = [text[a:b] for a, b, _ in blocks if a >= start]
            plain += [mark.text for mark in reading.marks(text[start:]) if not mark.denied]
            return next(filter(None, map(_scalar, [text, *reversed(plain)])), None)
        marked = [[value for value in values if in_mark(value, mark)][:1] for mark in marks]
        fenced = [value for value in values if language(value) is not None]
        meant = [
            value
            for value in values
            if not _INCIDENTAL.fullmatch(value.value)
            and not prose[value.start - 1 : value.start].isalnum()
        ]
        chosen = (next(filter(None, reversed(marked)), None) or fenced or meant or values)[-1]
        hedged = reading.hedges_between_marks(prose, marks, lambda _: object())
        if hedged or _has_rival(prose, values, chosen):
            return None
        return chosen.value or None

    def reference(self, answer: str, prompt: str) -> str:
        return canonical(answer)

    def mentions(self, text: str, task: Task) -> list[str]:
        if calls.wants_no_call(task):
            return []
        return [candidate.value for candidate in _candidates(text) if candidate.value]
