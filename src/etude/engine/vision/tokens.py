"""Ids for the tokens of images.

A model gives all images the same placeholder id, so the prefix tree and the caches would merge two
of them. Here each token of each image has a negative id of its own.

After an image, Qwen-VL's positions lag behind a token's depth. Rotary attention sees only
differences of positions, so the tokens before it are shifted forward instead. They get negative
ids too, and decoding needs to know nothing of images.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from torch import Tensor

from etude.core.sampling import derive_seed
from etude.engine.forward.tree import Ids

_SHIFTED, _TWO_WAY = 1 << 62, 1 << 16
_KEY_AT, _KEY_BITS, _SHIFT_AT = 17, 45, 24
MOST_TOKENS = _TWO_WAY
"""Of one image."""


@dataclass(frozen=True, eq=False)
class Span:
    """An image as one model reads it.

    Attributes:
        name: Tells apart whatever has other features.
        features: Gives `[tokens, 1 + layers, width]`: the embeddings, and what is added to the
            outputs of the first layers.
        is_two_way: Whether its tokens see its later ones too.
        columns: Of its grid of tokens, if positions have three axes.
        axes: Then, for each frequency of the rotation: 0 for time, 1 for the row, 2 for the column.
        shift: What is added to its positions.
    """

    name: str
    tokens: int
    features: Callable[[], Tensor]
    is_two_way: bool = False
    columns: int = 0
    axes: Sequence[int] = ()
    shift: int = 0

    @property
    def lag(self) -> int:
        """How many positions fewer it takes than tokens."""
        return self.columns and self.tokens - max(self.columns, self.tokens // self.columns)


class _HoldingId(int):
    """An image's first id. Its span can be looked up for as long as a sequence has this."""

    span: Span


_spans: WeakValueDictionary[int, Span] = WeakValueDictionary()


def ids_of(span: Span) -> Ids:
    key = derive_seed(span.name, span.shift) % (1 << _KEY_BITS)
    start = key << _KEY_AT | (_TWO_WAY if span.is_two_way else 0)
    ids = [~(start | later) for later in reversed(range(span.tokens))]
    first = _HoldingId(ids[0])
    first.span = _spans.setdefault(key, span)
    return (first, *ids[1:])


def without_holding(ids: Iterable[int]) -> Ids:
    """For a cache, which needs no image again."""
    return tuple(map(int, ids))


def are_in_use() -> bool:
    return bool(_spans)


def shifted(token: int, shift: int) -> int:
    return ~(_SHIFTED | shift << _SHIFT_AT | token) if shift else token


def as_shifted(token: int) -> tuple[int, int] | None:
    """For a negative id: the text token and its shift, unless it is an image's."""
    return divmod(~token ^ _SHIFTED, 1 << _SHIFT_AT)[::-1] if ~token & _SHIFTED else None


def place_of(token: int) -> tuple[Span, int]:
    """For an image's id: its span, and its index there."""
    span = _spans[~token >> _KEY_AT]
    return span, span.tokens - 1 - ~token % MOST_TOKENS


def seen_ahead(token: int) -> int:
    """How many of the tokens after it are visible to this one. They must be in its pass."""
    if token < 0 and ~token & (_SHIFTED | _TWO_WAY) == _TWO_WAY:
        return ~token % MOST_TOKENS
    return 0


def has_two_way(tokens: Sequence[int]) -> bool:
    return are_in_use() and any(map(seen_ahead, tokens))
