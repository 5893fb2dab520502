"""A text's tokens, and where a value lies among them."""

from collections.abc import Collection, Iterator
from typing import Any

import regex

Span = tuple[int, int]
"""The first token, and the one after the last."""
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+|\d+|\S")


class Tokens:
    """Words, numbers and signs. Where a script does not part its words, characters."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.places: list[Span] = [match.span() for match in _TOKEN.finditer(text)]
        self.words = [text[start:end] for start, end in self.places]
        self.folded = [word.casefold() for word in self.words]

    def __getitem__(self, span: Span) -> str:
        first, end = span
        return self.text[self.places[first][0] : self.places[end - 1][1]]

    def find(self, value: Any, taken: Collection[int] = ()) -> Span | None:
        """Where a text or a number stands, clear of the tokens in `taken`. It is the first such
        place that has it in the same case, or else the first in any case."""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return None
        wanted = str(value)
        free = [
            span for span in self._matches(wanted) if not any(at in taken for at in range(*span))
        ]
        return min(free, key=lambda span: self[span] != wanted, default=None)

    def _matches(self, text: str) -> Iterator[Span]:
        wanted = [word.casefold() for word in _TOKEN.findall(text)]
        for first, word in enumerate(self.folded if wanted else ()):
            if word == wanted[0] and self.folded[first : first + len(wanted)] == wanted:
                yield first, first + len(wanted)
