"""A sentence-transformers model. Making one imports torch."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from etude.core.errors import InputError
from etude.core.extras import quietly
from etude.core.paths import cache_home
from etude.core.text import describe

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
Vectors = NDArray[np.float32]
"""One row of length 1 for each text."""


class Encoder:
    def __init__(self, name: str) -> None:
        from sentence_transformers import SentenceTransformer

        self._lock = threading.Lock()
        try:
            with quietly():
                self._model: Any = SentenceTransformer(name, device="cpu")
        except Exception as error:
            raise InputError(f"Cannot load the embedder {name}. {describe(error)}") from None

    def queries(self, texts: Sequence[str]) -> Vectors:
        return self._encode(self._model.encode_query, texts)

    def documents(self, texts: Sequence[str]) -> Vectors:
        """They are kept on disk, by the texts and by what the model makes of the first."""
        mark = self._encode(self._model.encode_document, texts[:1]).round(2) + 0.0
        digest = hashlib.blake2b(repr(list(texts)).encode() + mark.tobytes(), digest_size=16)
        path = cache_home() / "vectors-1" / f"{digest.hexdigest()}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path), np.float32)
        vectors = self._encode(self._model.encode_document, texts)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, vectors)
        return vectors

    def _encode(self, encode: Any, texts: Sequence[str]) -> Vectors:
        with self._lock:  # Its tokenizer may not be used by two threads.
            vectors = encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)


def nearest(scores: NDArray[Any], most: int) -> list[int]:
    """The places of the highest scores, best first. Of equal ones, the earliest."""
    places = np.arange(len(scores))
    if most < len(scores):
        places = places[scores >= np.partition(scores, -most)[-most]]
    return [int(place) for place in places[np.argsort(-scores[places], kind="stable")][:most]]
