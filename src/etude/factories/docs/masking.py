"""Gives each piece of personal data one placeholder throughout. The map is never written down."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

import regex

from etude.factories.docs.private import (
    addresses,
    births,
    contacts,
    credentials,
    identifiers,
    tables,
)
from etude.factories.docs.private.spans import END, START, Found

PLACEHOLDER = regex.compile(
    r"\b(?:PERSON|EMAIL|PHONE|CARD|IBAN|ADDRESS|BIRTH_DATE|ID|SECRET|PRIVATE)_\d+\b"
)
WORD = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]+|\p{Lu}+(?![\p{Ll}\p{M}])|\p{N}+|\p{L}")
"""IdaQuist2 is three. In a script without case each letter is one, since it may lack spaces."""
_FINDERS = (credentials, births, identifiers, addresses, tables, contacts)
"""Of two that find the same span, the first names it."""
_RECURRING = regex.compile(r"(?=.*\d).{6,200}|(?=.*\w[^\w\s]|.*\p{Ll}\p{Lu})\S{6,200}")
"""A value that is unlikely to recur as anything else."""
SHORTEST = 6
_BEGINNING, _ENDING = regex.compile(rf"{START}\S"), regex.compile(END)
_NO_NAMES = regex.compile(
    r"the|van|von|de[rl]?|l[ae]|d[ioar]|a[lnt]|mrs?|ms|sir|st|jr|and|[io]n|of|he|it|to|no"
)


def _key(text: str) -> str:
    return " ".join(WORD.findall(unicodedata.normalize("NFC", text))).casefold()


def _merged(spans: Iterable[Found]) -> list[Found]:
    """Spans that overlap become one, so that no part of either is left."""
    merged: list[Found] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def _announced_values(texts: Iterable[str]) -> dict[str, str]:
    """With their kinds. They may also stand where nothing says what they are."""
    kinds = {}
    for text in (unicodedata.normalize("NFC", text) for text in texts):
        for finder in (credentials, births, identifiers, tables):
            for start, end, kind in finder.find(text):
                if _RECURRING.fullmatch(text[start:end]):
                    kinds[text[start:end]] = kind
    return kinds


class Mask:
    """A name that was found once is masked everywhere, and so is each word of it by itself. So is
    a password, an identifying number or a birth date that any of `documents` announces."""

    def __init__(
        self, names: Iterable[str], listed: Iterable[str] = (), documents: Iterable[str] = ()
    ) -> None:
        self._announced = _announced_values(documents)
        self._lengths: dict[str, set[int]] = {}
        for value in self._announced:
            self._lengths.setdefault(value[:SHORTEST], set()).add(len(value))
        self.counts: Counter[str] = Counter()
        self._placeholders: dict[str, str] = {}
        self._kinds: dict[str, tuple[str, str]] = {}
        found = sorted({_key(name) for name in names}, key=lambda name: (-name.count(" "), name))
        for name in found:
            whole = self._kinds.get(name, ("", name))[1]
            for part in (
                name,
                name.replace(" ", ""),
                *name.split(),
                *regex.findall(r"\b\w \w+", name),
            ):
                if len(part) > 1 and not _NO_NAMES.fullmatch(part):
                    self._kinds.setdefault(part, ("PERSON", whole))
        self._handles = {name.replace(" ", "") for name in found if " " in name}
        for key in filter(None, map(_key, listed)):
            self._kinds |= dict.fromkeys((key, key.replace(" ", "")), ("PRIVATE", key))
        self._longest = max((key.count(" ") + 1 for key in self._kinds), default=0)

    def _placeholder(self, kind: str, value: str) -> str:
        if value not in self._placeholders:
            self.counts[kind] += 1
            self._placeholders[value] = f"[{kind}_{self.counts[kind]}]"
        return self._placeholders[value]

    def _recurrences(self, text: str) -> Iterator[Found]:
        for match in _BEGINNING.finditer(text) if self._announced else ():
            start = match.start()
            for length in self._lengths.get(text[start : start + SHORTEST], ()):
                kind = self._announced.get(text[start : start + length])
                if kind and _ENDING.match(text, start + length):
                    yield Found(start, start + length, kind)

    def _without_values(self, text: str) -> str:
        spans = [span for finder in _FINDERS for span in finder.find(text)]
        parts, position = [], 0
        for start, end, kind in _merged([*spans, *self._recurrences(text)]):
            value = regex.sub(r"\W", "", text[start:end].casefold())
            parts += [text[position:start], self._placeholder(kind, value)]
            position = end
        return "".join([*parts, text[position:]])

    def __call__(self, text: str, *, any_case: bool = False) -> str:
        """One word of a name counts only with a capital or as a handle: Mark and mark differ."""
        text = self._without_values(unicodedata.normalize("NFC", text))
        parts: list[str] = []
        end = 0
        words = list(regex.finditer(f"{PLACEHOLDER.pattern}|{WORD.pattern}", text))
        for place, word in enumerate(words):
            if word.start() < end:  # It is part of the name that was just masked.
                continue
            is_handle = text[word.start() - 1 : word.start()] in ("@", "/")
            is_name = any_case or is_handle or word[0][0].isupper()
            for size in range(self._longest, 0, -1):
                run = words[place : place + size]
                key = " ".join(w[0].casefold() for w in run)
                if key not in self._kinds:
                    continue
                kind, whose = self._kinds[key]
                if kind == "PRIVATE" or is_name or len(run) > 1 or key in self._handles:
                    parts += [text[end : word.start()], self._placeholder(kind, whose)]
                    end = run[-1].end()
                    break
        return "".join([*parts, text[end:]])
