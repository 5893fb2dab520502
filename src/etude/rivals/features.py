"""Texts as rows of length 1: embeddings, or the TF-IDF of words and of character n-grams."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.embed.encoder import Encoder, Vectors

MAX_TERMS = 25_000
"""Of words, and again of character n-grams."""
BATCH = 500
_WORD = re.compile(r"\w+|\S")


def _words(text: str) -> list[str]:
    """With their pairs. Even a blank text has one, so that there is always a vocabulary."""
    words = _WORD.findall(text.casefold()) or [""]
    return [*words, *map(" ".join, pairwise(words))]


def _characters(text: str) -> Iterator[str]:
    for word in text.casefold().split() or [""]:
        padded = f" {word} "
        for size in (2, 3, 4, 5):
            yield from (padded[at : at + size] for at in range(len(padded) - size + 1))
        # In scripts such as Chinese, one character is a word.
        yield from (character for character in word if character >= "\u2e80")


_ANALYZERS = (_words, _characters)


class Ngrams:
    """`terms` has a vocabulary for each analyzer, and `idf` a weight for each term of those."""

    def __init__(self, terms: Sequence[Sequence[str]], idf: Vectors) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        self.terms, self.idf = terms, idf
        self._counters = [
            CountVectorizer(analyzer=analyzer, vocabulary=own, dtype=np.float32)
            for analyzer, own in zip(_ANALYZERS, terms, strict=True)
        ]

    @classmethod
    def fit(cls, texts: Sequence[str]) -> tuple[Self, Any]:
        """With the rows of `texts`."""
        from sklearn.feature_extraction.text import CountVectorizer

        terms, counts = [], []
        for analyzer in _ANALYZERS:
            counter = CountVectorizer(analyzer=analyzer, max_features=MAX_TERMS, dtype=np.float32)
            counts.append(counter.fit_transform(texts))
            terms.append(counter.get_feature_names_out().tolist())
        uses = np.concatenate([np.bincount(part.indices) for part in counts])
        ngrams = cls(terms, (1 + np.log((1 + len(texts)) / (1 + uses))).astype(np.float32))
        return ngrams, ngrams._weighted(counts)

    def __call__(self, texts: Sequence[str]) -> Any:
        """A sparse matrix."""
        return self._weighted([counter.transform(texts) for counter in self._counters])

    def _weighted(self, counts: Sequence[Any]) -> Any:
        from scipy.sparse import hstack
        from sklearn.preprocessing import normalize

        for part, idf in zip(counts, np.split(self.idf, [len(self.terms[0])]), strict=True):
            part.data = (1 + np.log(part.data)) * idf[part.indices]
        return hstack([normalize(part) for part in counts], format="csr") * 0.5**0.5


def open_encoder(embedder: str, progress: Progress) -> Encoder | None:
    if embedder.lower() == "none":
        return None
    try:
        return Encoder(embedder)
    except InputError as error:
        progress.warn(f"{error} Words and character n-grams take its place.")
        return None


def embed(encoder: Encoder, texts: Sequence[str], progress: Progress) -> Vectors:
    starts = range(0, len(texts), BATCH)
    progress.begin(f"Embedding {len(texts):,} prompts", len(starts))
    parts = []
    for start in starts:
        parts.append(encoder.queries(texts[start : start + BATCH]))
        progress.advance()
    return np.concatenate(parts)
