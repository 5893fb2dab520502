"""The built-in `search` and `read` tools, over the user's documents."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from etude.core.errors import InputError
from etude.core.text import cut
from etude.embed.encoder import Encoder, nearest

PASSAGE, PASSAGES_A_PART = 600, 3
"""In characters. A passage fits a small embedder's input."""
CANDIDATES, FUSION_OFFSET = 50, 60
SEARCH = "search"
"""Any tool of this name is taken for a search by its `query`, whoever made it."""


@dataclass(frozen=True)
class Passage:
    document: str
    part: int
    text: str


def passages_in(result: str) -> list[str]:
    """Of a search. Where they have no titles in brackets, all its text is one."""
    return re.split(r"\n\n(?=\[[^\n]+\]\n)", result)


def fused(rankings: Iterable[Sequence[int]]) -> list[int]:
    """Reciprocal rank fusion, which needs no common scale of scores."""
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, place in enumerate(ranking, 1):
            scores[place] += 1 / (FUSION_OFFSET + rank)
    return sorted(scores, key=lambda place: -scores[place])


class Library:
    """Ranks passages by BM25 and, with an encoder, by meaning too."""

    def __init__(self, documents: Mapping[str, str], encoder: Encoder | None, results: int) -> None:
        import bm25s

        self.passages = [
            Passage(name, place // PASSAGES_A_PART + 1, text)
            for name, whole in documents.items()
            for place, text in enumerate(cut(whole, PASSAGE))
        ]
        self._parts: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for passage in self.passages:
            self._parts[passage.document][passage.part].append(passage.text)
        texts = [f"{p.document.replace('_', ' ')}: {p.text}" for p in self.passages]
        self._words = lambda texts: bm25s.tokenize(
            texts, token_pattern=r"\w+", return_ids=False, show_progress=False
        )
        if not any(words := self._words(texts)):
            raise InputError("The documents hold no word to search for.")
        self._index = bm25s.BM25()
        self._index.index(words, show_progress=False)
        self._encoder, self._results = encoder, results
        self.vectors = encoder.documents(texts) if encoder else None
        self.find = lru_cache(4096)(self._find)

    def _find(self, query: str) -> list[Passage]:
        rankings = []
        if words := self._words([query])[0]:
            scores = self._index.get_scores(words)
            rankings.append([place for place in nearest(scores, CANDIDATES) if scores[place] > 0])
        if self._encoder is not None and self.vectors is not None:
            rankings.append(nearest(self.vectors @ self._encoder.queries([query])[0], CANDIDATES))
        return [self.passages[place] for place in fused(rankings)[: self._results]]

    def search(self, query: str) -> str:
        """Finds passages in the documents."""
        if not query.strip():
            raise ValueError("the query is empty")
        shown = (f"[{self._title(p.document, p.part)}]\n{p.text}" for p in self.find(query))
        return "\n\n".join(shown) or "Nothing was found."

    def read(self, document: str, part: int = 1) -> str:
        """Shows more of a document that search has named."""
        if document not in self._parts:
            close = difflib.get_close_matches(document[:200], self._parts, n=3)
            raise LookupError(
                "no such document." + (f" Similar: {'; '.join(close)}" if close else "")
            )
        if part not in (parts := self._parts[document]):
            raise LookupError(f"its parts run from 1 to {len(parts)}")
        return "\n".join([f"[{self._title(document, part)}]", *parts[part]])

    def _title(self, document: str, part: int) -> str:
        parts = len(self._parts[document])
        return f"{document}, part {part} of {parts}" if parts > 1 else document
