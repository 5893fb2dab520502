"""Ranks texts by BM25 and, with an encoder, by meaning too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from etude.core.errors import InputError
from etude.embed.encoder import Encoder, nearest

CANDIDATES, FUSION_OFFSET = 50, 60
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"
"""Chinese and Japanese have no spaces, so each of their characters is a word."""


def fused(rankings: Iterable[Sequence[int]]) -> list[int]:
    """Reciprocal rank fusion, which needs no common scale of scores."""
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, place in enumerate(ranking, 1):
            scores[place] += 1 / (FUSION_OFFSET + rank)
    return sorted(scores, key=lambda place: -scores[place])


def _words(texts: Sequence[str]) -> list[list[str]]:
    import bm25s

    words: list[list[str]] = bm25s.tokenize(
        list(texts), token_pattern=_WORD, return_ids=False, show_progress=False
    )
    return words


class Index:
    def __init__(self, texts: Sequence[str], encoder: Encoder | None) -> None:
        import bm25s

        if not any(words := _words(texts)):
            raise InputError("The documents hold no word to search for.")
        self._bm25, self._size, self._encoder = bm25s.BM25(), len(texts), encoder
        self._bm25.index(words, show_progress=False)
        self.vectors = encoder.documents(texts) if encoder else None

    def ranked(self, query: str, among: Sequence[int] | None = None) -> list[int]:
        """The places of the best texts, of all or `among` those at these places."""
        places = np.arange(self._size) if among is None else np.array(among, dtype=int)
        rankings = []
        if words := _words([query])[0]:
            scores = self._bm25.get_scores(words)[places]
            rankings.append([best for best in nearest(scores, CANDIDATES) if scores[best] > 0])
        if self._encoder is not None and self.vectors is not None:
            cosines = self.vectors @ self._encoder.queries([query])[0]
            rankings.append(nearest(cosines[places], CANDIDATES))
        return [int(places[best]) for best in fused(rankings)]
