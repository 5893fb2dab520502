"""Small helpers for text."""

import ast
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from etude.core.credentials import without_known_keys

_BREAKS = ("\n\n", "\n", ". ", " ")


def excerpt(text: str, width: int = 60) -> str:
    """A user's or a model's text, quoted and cut short, with control characters escaped."""
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def printable(text: str) -> str:
    """Escapes control characters, so that a file or a reply cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def byte_size(n: int) -> str:
    unit, size = ("GB", 1e9) if n >= 1e9 else ("MB", 1e6) if n >= 1e6 else ("kB", 1e3)
    return f"{n / size:,.1f} {unit}"


def describe(error: BaseException) -> str:
    """An exception's type and message, on one line."""
    message = textwrap.shorten(without_known_keys(str(error))[:2000], 300, placeholder=" …")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def spelled_list(value: Any) -> Any:
    """The list that a cell spells, in JSON or as pandas writes one; or else the cell."""
    if isinstance(value, str) and value.lstrip()[:1] == "[":
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError):
                return parse(value.strip())
    return value


def shortened(text: str, most: int) -> str:
    """Without its middle, if it has more than `most` characters."""
    if len(text) <= most:
        return text
    gap = f"\n[… {len(text) - most:,} characters left out …]\n"
    return text[: most // 2] + gap + text[-most // 2 :]


def cut(text: str, most: int, breaks: Sequence[str] = _BREAKS) -> Iterator[str]:
    """After the last of the first kind of break that lies late enough within the limit."""
    start = 0
    while start < len(text):
        end = start + most
        if end < len(text):
            places = ((text.rfind(mark, start + most // 2, end), mark) for mark in breaks)
            end = next((place + len(mark) for place, mark in places if place >= 0), end)
        if passage := text[start:end].strip("\n").rstrip():
            yield passage
        start = end


def clock(seconds: float) -> str:
    """As minutes and seconds."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


def duration(seconds: float) -> str:
    """Roughly, in the largest unit that fits."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
