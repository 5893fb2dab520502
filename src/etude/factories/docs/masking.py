"""Gives each piece of personal data one placeholder throughout. The map is never written down."""

from collections import Counter
from collections.abc import Iterable

import regex

PLACEHOLDER = regex.compile(r"\b(?:PERSON|EMAIL|PHONE|CARD|IBAN|PRIVATE)_\d+\b")
_PATTERNS = regex.compile(
    r"""(?x)
      (?P<EMAIL>(?<![\w.+%'-])[\w.+%'-]{1,64}(?:@|\ ?[\[(]at[\])]\ ?)[\w-]{1,63}
        (?:(?:\.|\ ?[\[(]dot[\])]\ ?)[\w-]{1,63})+)
    | (?P<IBAN>\b[A-Z]{2}\d\d(?:\ ?[A-Z\d]{4}){2,7}(?:\ ?[A-Z\d]{1,3})?\b)
    | (?P<CARD>(?<![\d.])\d{4}(?:[ -]?\d){11,15}(?!\d))
    | (?P<PHONE>(?<![\w$€£]|\d[.,])[+(]{0,2}\d(?:[ \u00a0./()\-–]{0,3}\d){6,14}(?!\d))
    """
)
_NO_PHONE = regex.compile(
    r"""(?x) \(? (?: (?:1\d|20)\d\d (?:[ /()–-]+ (?:1\d|20)\d\d)+
    | (?:1\d|20)\d\d[./-][01]?\d[./-][0-3]?\d (?:\ \d\d)? | [0-3]?\d[./-][0-3]?\d[./-](?:1\d|20)\d\d
    | \d+\.\d+ )"""
)
"""Years, dates and decimal fractions."""
_PARTICLES = {"The", "Van", "Von", "Der", "Del", "Mrs", "Sir", "And"}


def _key(text: str) -> str:
    return " ".join(regex.findall(r"\w+", text.replace("_", " ").casefold()))


class Mask:
    """A name that was found once is masked everywhere, and so is each word of it by itself."""

    def __init__(self, names: Iterable[str], listed: Iterable[str] = ()) -> None:
        self.counts: Counter[str] = Counter()
        self._marks: dict[str, str] = {}
        self._kinds: dict[str, tuple[str, str]] = {}
        found = sorted({_key(name) for name in names}, key=lambda name: (-name.count(" "), name))
        for name in found:
            for part in (name, *name.split(), *regex.findall(r"\b\w \w+", name)):  # As O'Hara.
                if len(part) > 2 and part.capitalize() not in _PARTICLES:
                    self._kinds.setdefault(part, ("PERSON", self._kinds.get(name, ("", name))[1]))
        self._kinds |= {key: ("PRIVATE", key) for term in listed if (key := _key(term))}
        self._longest = max((key.count(" ") + 1 for key in self._kinds), default=0)

    def _mark(self, kind: str, value: str) -> str:
        if value not in self._marks:
            self.counts[kind] += 1
            self._marks[value] = f"[{kind}_{self.counts[kind]}]"
        return self._marks[value]

    def _by_pattern(self, match: "regex.Match[str]") -> str:
        if match.lastgroup == "PHONE" and _NO_PHONE.fullmatch(match[0]):
            return str(match[0])
        return self._mark(str(match.lastgroup), regex.sub(r"\W", "", match[0].casefold()))

    def __call__(self, text: str, *, any_case: bool = False) -> str:
        """A single word of a name counts only with a capital, since Mark and mark differ."""
        text, parts, end = _PATTERNS.sub(self._by_pattern, text), [], 0
        words = list(regex.finditer(rf"{PLACEHOLDER.pattern}|[\p{{L}}\p{{M}}\p{{N}}]+", text))
        for place, word in enumerate(words):
            for size in range(self._longest if word.start() >= end else 0, 0, -1):
                run = words[place : place + size]
                kind, whose = self._kinds.get(" ".join(w[0].casefold() for w in run), ("", ""))
                if kind == "PRIVATE" or (
                    kind and (len(run) > 1 or any_case or word[0][0].isupper())
                ):
                    parts += [text[end : word.start()], self._mark(kind, whose)]
                    end = run[-1].end()
                    break
        return "".join([*parts, text[end:]])
