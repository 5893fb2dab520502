"""A cross-encoder, which reads a query and a text together. Making one imports torch."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from etude.core.errors import InputError
from etude.core.extras import quietly
from etude.core.text import describe
from etude.embed.encoder import nearest

DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class Reranker:
    def __init__(self, name: str) -> None:
        from sentence_transformers import CrossEncoder

        self._lock = threading.Lock()
        try:
            with quietly():
                self._model: Any = CrossEncoder(name, device="cpu")
        except Exception as error:
            raise InputError(f"Cannot load the reranker {name}. {describe(error)}") from None
        if self._model.num_labels != 1:
            raise InputError(f"{name} is no reranker: it gives several scores for a passage.")

    def ranked(self, query: str, texts: Sequence[str]) -> list[int]:
        """The places of all the texts, best first."""
        with self._lock:  # Its tokenizer may not be used by two threads.
            scores = self._model.predict([(query, text) for text in texts], show_progress_bar=False)
        return nearest(np.asarray(scores), len(texts))
