"""A linear-chain CRF that marks the spans of a text which are the values of fields."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import pycrfsuite

from etude.rivals.spans import Span, Tokens

MAX_TOKENS, MAX_WORK = 100_000, 500_000_000
"""A pass over the texts costs their tokens times the square of the number of tags."""
OUTSIDE = "O"
_PARAMETERS = {"c1": 0.05, "c2": 0.02, "max_iterations": 40, "feature.possible_transitions": True}
_WINDOW = 2


class Tagger:
    """Fields go by number. A text's context is what else is known of it, such as its intent.

    Attributes:
        fitted_on: How many of the examples were within the limits.
    """

    def __init__(self, examples: Iterable[tuple[Tokens, str, Mapping[Span, int]]]) -> None:
        """An example is a text, its context, and the field of each of its spans."""
        trainer = pycrfsuite.Trainer("lbfgs", _PARAMETERS, verbose=False)
        seen, size, self.fitted_on = {OUTSIDE}, 0, 0
        for tokens, context, spans in examples:
            tags = [OUTSIDE] * len(tokens.words)
            for (first, end), field in spans.items():
                tags[first:end] = [f"B{field}", *[f"I{field}"] * (end - first - 1)]
            if tags:
                trainer.append(_features(tokens, context), tags)
            self.fitted_on += 1
            seen.update(tags)
            size += len(tags)
            if size >= min(MAX_TOKENS, MAX_WORK / len(seen) ** 2):
                break
        self._tagger = pycrfsuite.Tagger()
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model"))
            trainer.train(path)
            self._tagger.open(path)  # It reads the whole file.

    def __call__(self, tokens: Tokens, context: str) -> dict[int, dict[Span, float]]:
        """For each field, its spans in order, with the chance of their least sure tag."""
        tags = self._tagger.tag(_features(tokens, context)) if tokens.words else []
        found: dict[int, dict[Span, float]] = defaultdict(dict)
        first = 0
        for end, tag in enumerate(tags, 1):
            if tags[end : end + 1] == [f"I{tag[1:]}"]:
                continue
            if tag != OUTSIDE:
                chances = (self._tagger.marginal(tags[at], at) for at in range(first, end))
                found[int(tag[1:])][first, end] = min(chances)
            first = end
        return found


def _shape(word: str) -> str:
    """`Xx` for `Leeds`, and `d` for `2024`."""
    kinds = (
        "X" if c.isupper() else "d" if c.isdigit() else "x" if c.isalpha() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def _features(tokens: Tokens, context: str) -> list[list[str]]:
    start, end = ["<s>"] * _WINDOW, ["</s>"] * _WINDOW
    words = [*start, *tokens.folded, *end]
    shapes = [*start, *map(_shape, tokens.words), *end]
    features = []
    for at in range(_WINDOW, len(words) - _WINDOW):
        before, word, after = words[at - 1 : at + 2]
        shape = shapes[at]
        features.append(
            [
                "bias",
                *(f"word{by}={words[at + by]}" for by in range(-_WINDOW, _WINDOW + 1)),
                *(f"shape{by}={shapes[at + by]}" for by in (-1, 0, 1)),
                *(f"prefix{size}={word[:size]}" for size in (3, 4)),
                *(f"suffix{size}={word[-size:]}" for size in (2, 3)),
                f"shape,length={shape} {min(len(word), 5)}",
                f"before,word={before} {word}",
                f"word,after={word} {after}",
                f"before,shape={before} {shape}",
                f"shape,after={shape} {after}",
                f"context={context}",
                f"context,shape={context} {shape}",
                f"context,before={context} {before}",
            ]
        )
    return features
