"""Gives each piece of personal data one placeholder throughout. The map is never written down."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex

PLACEHOLDER = regex.compile(r"\b(?:PERSON|EMAIL|PHONE|CARD|IBAN|PRIVATE)_\d+\b")
WORD = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]+|\p{Lu}+(?![\p{Ll}\p{M}])|\p{N}+|\p{L}")
"""IdaQuist2 is three. In a script without case each letter is one, since it may lack spaces."""
_PATTERNS = regex.compile(
    r"""(?x)
      (?P<EMAIL>(?<![\w.+%'\\-])[\w.+%'\\-]{1,64}(?:@|\ ?[\[(]at[\])]\ ?)[\w-]{1,63}
        (?:(?:\.|\ ?[\[(]dot[\])]\ ?)[\w-]{1,63})+)
    | (?P<IBAN>\b[A-Z]{2}\d\d(?:\s?[A-Z\d]{4}){2,7}(?:\s?[A-Z\d]{1,3})?\b)
    | (?P<CARD>(?<![\d.])\d{4}(?:[\s\p{Pd}]?\d){11,15}(?!\d))
    | (?P<PHONE>(?<![\p{Lu}\p{Ll}\d$€£]|\d\.)[+(]{0,2}\d
        (?:(?:[\p{Zs}\p{Pd}./()]{0,3}|[\p{Zs}\p{Pd})]?\r?\n\ *(?!\d+[.)]\ \D))\d){6,})
    """
)
_NO_PHONE = regex.compile(
    r"""(?x) \(? (?: (?:1\d|20)\d\d (?:[ /()–-]+ (?:1\d|20)\d\d)+
    | (?:1\d|20)\d\d[./-][01]?\d[./-][0-3]?\d (?:\ \d\d)? | [0-3]?\d[./-][0-3]?\d[./-](?:1\d|20)\d\d
    | \d+\.\d+ )"""
)
"""Years, dates and decimal fractions."""
_NO_NAMES = regex.compile(
    r"the|van|von|de[rl]?|l[ae]|d[ioar]|a[lnt]|mrs?|ms|sir|st|jr|and|[io]n|of|he|it|to|no"
)


def _key(text: str) -> str:
    return " ".join(WORD.findall(unicodedata.normalize("NFC", text))).casefold()


class Mask:
    """A name that was found once is masked everywhere, and so is each word of it by itself."""

    def __init__(self, names: Iterable[str], listed: Iterable[str] = ()) -> None:
        self.counts: Counter[str] = Counter()
        self._marks: dict[str, str] = {}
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
        """One word of a name counts only with a capital or as a handle: Mark and mark differ."""
        text, parts, end = (
            _PATTERNS.sub(self._by_pattern, unicodedata.normalize("NFC", text)),
            [],
            0,
        )
        words = list(regex.finditer(f"{PLACEHOLDER.pattern}|{WORD.pattern}", text))
        for place, word in enumerate(words):
            is_name = (
                any_case
                or word[0][0].isupper()
                or text[word.start() - 1 : word.start()] in ("@", "/")
            )
            for size in range(self._longest if word.start() >= end else 0, 0, -1):
                run = words[place : place + size]
                kind, whose = self._kinds.get(
                    key := " ".join(w[0].casefold() for w in run), ("", "")
                )
                if kind == "PRIVATE" or (
                    kind and (is_name or len(run) > 1 or key in self._handles)
                ):
                    parts += [text[end : word.start()], self._mark(kind, whose)]
                    end = run[-1].end()
                    break
        return "".join([*parts, text[end:]])
