"""Finds known names in a text, by their spelling."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

LONGEST_NAME, SEARCHED_WORDS = 24, 2000
"""In words: of a name that can be found in a text, and of the end of that text."""
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.replace("’", "'")))


def _folded(words: Iterable[str]) -> str:
    return " ".join(words).casefold()


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self.all = list(dict.fromkeys(names))
        self._spelled: dict[str, list[str]] = defaultdict(list)
        for name in self.all:
            self._spelled[_folded(_words(name))].append(name)
        longest = max((key.count(" ") + 1 for key in self._spelled), default=0)
        self._longest = min(longest, LONGEST_NAME)

    def spelled(self, mention: str) -> str | None:
        """The name that it is, in the same letter case if there is one."""
        return self._by_spelling(_words(mention))

    def occurring(self, text: str) -> list[str]:
        """Every name in a text, also one within another."""
        return list(dict.fromkeys(name for _, _, name, _ in self._spans(text)))

    def mentions(self, text: str, counts: Callable[[str], bool] = bool) -> list[str]:
        """The names in a text that count, longest first, but for those within another. One in
        another letter case hides none, and as a single word counts only if there is no other."""
        found = [span for span in self._spans(text) if counts(span[2])]
        sure: list[str] = []
        unsure: list[str] = []
        hiding: list[tuple[int, int, bool]] = []
        for start, end, name, is_exact in sorted(found, key=lambda span: span[0] - span[1]):
            around = [exact for first, last, exact in hiding if first <= start and end <= last]
            if not any(around) and (is_exact or not around):
                hiding.append((start, end, is_exact))
                (sure if is_exact or end - start > 1 else unsure).append(name)
        return sorted(dict.fromkeys(sure or unsure), key=len, reverse=True)

    def _spans(self, text: str) -> Iterator[tuple[int, int, str, bool]]:
        """The first word and the end of each name, the name, and whether its case is the same."""
        words = _words(text)[-SEARCHED_WORDS:]
        for start in range(len(words)):
            for end in range(start + 1, min(len(words), start + self._longest) + 1):
                if name := self._by_spelling(words[start:end]):
                    yield start, end, name, _words(name) == words[start:end]

    def _by_spelling(self, words: tuple[str, ...]) -> str | None:
        names = self._spelled.get(_folded(words), [])
        return next((name for name in names if _words(name) == words), next(iter(names), None))
