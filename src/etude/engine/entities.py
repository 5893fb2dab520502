"""People's names in a text, as a token classifier finds them."""

from typing import Any

from transformers import pipeline

from etude.core.errors import InputError
from etude.core.extras import quietly
from etude.core.text import cut, describe

PIECE, LEAST_SCORE = 1200, 0.5


class NameFinder:
    def __init__(self, model: str) -> None:
        try:
            with quietly():
                options: dict[str, Any] = {"aggregation_strategy": "first", "stride": 64}
                self._find: Any = pipeline("token-classification", model, device="cpu", **options)
        except Exception as error:
            raise InputError(f"Cannot load the name finder {model}. {describe(error)}") from None

    def __call__(self, text: str) -> list[tuple[int, int]]:
        spans, start = [], 0
        for piece in cut(text, PIECE):
            start = text.index(piece, start)
            spans += [
                (start + found["start"], start + found["end"])
                for found in self._find(piece)
                if found["entity_group"] in ("PER", "PERSON") and found["score"] >= LEAST_SCORE
            ]
        return spans
