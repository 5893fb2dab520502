"""Copies the reply of the most similar training task."""

from collections.abc import Sequence

from etude.rivals.features import BATCH, Ngrams


class Nearest:
    name = "the nearest training example"

    def __init__(self, texts: Sequence[str], replies: Sequence[str]) -> None:
        self._ngrams, rows = Ngrams.fit(texts)
        self._columns, self._replies = rows.T.tocsr(), replies

    def predict(self, texts: Sequence[str]) -> list[str]:
        replies = []
        for start in range(0, len(texts), BATCH):
            cosines = (self._ngrams(texts[start : start + BATCH]) @ self._columns).toarray()
            replies += [self._replies[nearest] for nearest in cosines.argmax(1)]
        return replies
