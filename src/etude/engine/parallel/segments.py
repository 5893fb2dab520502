"""Which tokens attend to which, and at what positions."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from etude.core.sampling import TokenSequence
from etude.engine.forward.tree import Ids
from etude.engine.templates.chat import Chat


@dataclass(frozen=True)
class Segment:
    """A run of tokens: a prompt, a path or a summary.

    Attributes:
        path: The number of its path embedding, from 1. A prompt and a summary have 0, and none.
        context: All the segments that it attends to, beside itself.
    """

    ids: Ids
    path: int = 0
    context: tuple["Segment", ...] = ()

    @cached_property
    def positions(self) -> range:
        """It begins after the longest of those that it attends to."""
        start = max((earlier.positions.stop for earlier in self.context), default=0)
        return range(start, start + len(self.ids))

    @property
    def visible(self) -> tuple["Segment", ...]:
        return (*self.context, self)

    @property
    def visible_ids(self) -> Ids:
        return tuple(chain.from_iterable(segment.ids for segment in self.visible))


@dataclass(frozen=True, slots=True)
class SegmentSequence(TokenSequence):
    """Its `ids` are those that are visible from the end of `last`."""

    last: Segment = field(kw_only=True)

    @property
    def positions(self) -> int:
        return self.last.positions.stop


def path_segment(chat: Chat, prompt: Segment, number: int, reply: Ids = ()) -> Segment:
    return Segment((*chat.tokenize(f"<think {number}>\n"), *reply), number, (prompt,))


def summary_segment(chat: Chat, paths: tuple[Segment, ...], reply: Ids = ()) -> Segment:
    return Segment((*chat.tokenize("<summary>\n"), *reply), 0, (*paths[0].context, *paths))


def to_learn(segment: Segment, reply: Ids) -> SegmentSequence:
    """The tag before the reply is forced, so it is no target."""
    ids = segment.visible_ids
    return SegmentSequence(ids, range(len(ids) - len(reply), len(ids)), last=segment)
