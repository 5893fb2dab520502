"""Strings that are copied from the prompt: which fields hold them, and the terminal for them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from etude.checkers.scripts import UNSPACED
from etude.constraints.json_types import Path, dumps
from etude.core.messages import Message

Unit = Literal["words", "characters"]
UNITS: tuple[Unit, ...] = ("words", "characters")

MAX_SOURCE = 20_000
"""Characters. A longer prompt leaves its strings free, since its grammar is slow to compile."""
LEAST_VALUES = 20
MAX_EXCEPTIONS = 200
MAX_NOVEL, MAX_NOVEL_AMONG_SPANS = 0.01, 0.05
"""The share of a field's values that may be neither a span nor seen twice, which estimates how
many new answers it would forbid; and that share in a file whose other fields are spans too."""

_LETTER = rf"[^\W\d_{UNSPACED}]"
_WORDS = re.compile(rf"{_LETTER}+|\d+|.", re.DOTALL)
_INSIDE_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}|(?<=\d)\d")
_BLANKS = "".join(map(chr, range(0x21)))
_NOT_BLANK = r'(?:[^\x00-\x20\\]|\\["\\])'
_TRIMMED = rf"/{_NOT_BLANK}(?:(?:[^\\]|\\[^u]|\\u....)*{_NOT_BLANK})?/"
"""Text in JSON's escapes that is not empty, and has no blank at either end."""


@dataclass(frozen=True)
class SpanField:
    """`exceptions` are allowed too: what the answers had there that was not in their prompts."""

    path: Path
    unit: Unit
    exceptions: tuple[str, ...] = ()


def source_of(messages: Sequence[Message]) -> str:
    """What an answer may copy from: the conversation without its instructions."""
    texts = (m.in_words() for m in messages if m.role not in ("system", "developer"))
    return "\n".join(texts).strip(_BLANKS).encode(errors="replace").decode()


def is_span(value: str, source: str, unit: Unit) -> bool:
    if not value or value != value.strip(_BLANKS):
        return False
    start = source.find(value)
    while unit == "words" and start >= 0:
        if not any(_INSIDE_WORD.match(source, edge) for edge in (start, start + len(value))):
            break
        start = source.find(value, start + 1)
    return start >= 0


def terminal(source: str, unit: Unit) -> str | None:
    """For the spans of `source` as JSON strings. None if strings are to be free."""
    if not source or len(source) > MAX_SOURCE:
        return None
    chunks = _WORDS.findall(source) if unit == "words" else source
    escaped = {chunk: dumps(chunk)[1:-1] for chunk in set(chunks)}
    substrings = dumps({"substring_chunks": [escaped[chunk] for chunk in chunks]})
    return rf'"\"" (%regex {substrings} & {_TRIMMED}) "\""'


def runs_of_words(source: str) -> str | None:
    """A terminal for the runs of its words, as plain text. None if those are to be free."""
    if not source or len(source) > MAX_SOURCE:
        return None
    chunks = _WORDS.findall(source.encode(errors="replace").decode())
    return f"%regex {dumps({'substring_chunks': chunks})}"


def learn_spans(found: Iterable[tuple[Path, str, str]]) -> tuple[SpanField, ...]:
    """From each string of the answers, with its path and its source."""
    totals: Counter[Path] = Counter()
    missed: dict[Unit, dict[Path, Counter[str]]] = {unit: defaultdict(Counter) for unit in UNITS}
    for path, value, source in found:
        totals[path] += 1
        for unit in UNITS:
            if is_span(value, source, unit):
                break
            missed[unit][path][value] += 1

    fields: dict[Path, SpanField] = {}
    for unit in UNITS:
        everywhere = Counter(
            {(path, text): n for path, own in missed[unit].items() for text, n in own.items()}
        )
        # A field that is seen a few times is judged by the company that it keeps.
        is_usual = totals.total() >= LEAST_VALUES and _are_rare(
            everywhere.values(), totals.total(), MAX_NOVEL
        )
        for path, total in totals.items():
            exceptions = missed[unit][path]
            if path in fields or len(exceptions) > MAX_EXCEPTIONS:
                continue
            most_novel = MAX_NOVEL_AMONG_SPANS if is_usual else MAX_NOVEL
            is_attested = is_usual or total >= LEAST_VALUES
            if is_attested and _are_rare(exceptions.values(), total, most_novel):
                fields[path] = SpanField(path, unit, tuple(sorted(exceptions)))
    return tuple(fields[path] for path in sorted(fields))


def _are_rare(uses: Iterable[int], total: int, most_novel: float) -> bool:
    """Whether exceptions with these counts leave most values to be spans, and few to be new."""
    counts = list(uses)
    return sum(counts) < total / 2 and counts.count(1) <= most_novel * total
