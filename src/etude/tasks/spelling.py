"""Undoes typos by a file's own words, in any language, with the deletion index of SymSpell."""

from collections import Counter
from collections.abc import Sequence

LONGEST_WORD = 30


def respelled(texts: Sequence[str]) -> list[str]:
    """With each word that is about one letter off a much commoner one replaced by that one. Words
    are parted by spaces. This merges some real words too, so it serves only to propose copies."""
    uses = Counter(word for text in texts for word in text.split())
    commonest: dict[str, str] = {}
    spelling: dict[str, str] = {}
    for word in sorted(uses, key=lambda word: (-uses[word], word)):
        forms = _forms(word)
        near = [commonest[form] for form in forms if form in commonest]
        best = max(near, key=lambda other: (uses[other], other), default=word)
        spelling[word] = spelling[best] if uses[best] >= 2 * uses[word] else word
        for form in forms:
            commonest.setdefault(form, word)
    return [" ".join(map(spelling.__getitem__, text.split())) for text in texts]


def _forms(word: str) -> list[str]:
    """Two words that are one typo apart have one of these in common."""
    if not 3 <= len(word) <= LONGEST_WORD:
        return [word]
    return [word, *(word[:place] + word[place + 1 :] for place in range(len(word)))]
