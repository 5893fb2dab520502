"""Finds the rows that were cut from one conversation, by the turns that they share."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from etude.tasks.graph import Link, links_by

MOST_BRANCHES = 8
"""Turns that go on in more ways are worked examples or a greeting, and no conversation."""
LEAST_EXCHANGE = 24
"""Characters. Two conversations share a shorter exchange, such as "yes" and "ok", by chance."""

Exchange = tuple[str, str]
"""A user's turn and the reply to it. The last reply of a row is its answer."""


@dataclass(slots=True)
class _Turn:
    """A node in the tree of all rows' openings, which end in a user's turn."""

    rows: int = 0
    following: dict[Exchange, "_Turn"] = field(default_factory=dict)
    """By the reply to this turn, and the user's next."""


def conversation_links(chats: Sequence[Sequence[Exchange]]) -> list[Link]:
    """Between rows that begin alike, and between windows that overlap in one exchange."""
    if all(len(chat) < 2 for chat in chats):
        return []
    root = _Turn()
    for chat in chats:
        for turn in _path(root, chat):
            turn.rows += 1

    keyed: list[tuple[int, Hashable]] = []
    own_parts = []
    for place, chat in enumerate(chats):
        path = list(_path(root, chat))
        shared = [depth for depth, turn in enumerate(path, 1) if _is_shared(turn, len(chats))]
        start = max(shared, default=0)
        keyed += [(place, id(turn)) for turn in path[start : start + 1]]
        own_parts.append(chat[start:])
    return links_by(keyed) + _overlapping(own_parts)


def _path(root: _Turn, chat: Sequence[Exchange]) -> Iterator[_Turn]:
    turn, last_reply = root, ""
    for asked, reply in chat:
        if (last_reply, asked) not in turn.following:
            turn.following[last_reply, asked] = _Turn()
        turn, last_reply = turn.following[last_reply, asked], reply
        yield turn


def _is_shared(turn: _Turn, rows: int) -> bool:
    """Whether unrelated rows begin with it. In a small file, it then leads most of them."""
    ways = len(turn.following)
    return ways > MOST_BRANCHES or (ways > 1 and turn.rows > rows / 2)


def _overlapping(chats: Sequence[Sequence[Exchange]]) -> list[Link]:
    """An exchange belongs to one conversation if it always has the same neighbours."""
    before: dict[Exchange, set[str]] = defaultdict(set)
    after: dict[Exchange, set[str]] = defaultdict(set)
    for chat in chats:
        for earlier, later in pairwise(chat):
            after[earlier].add(later[0])
            before[later].add(earlier[0])

    def is_one_of_a_kind(exchange: Exchange) -> bool:
        neighbours = max(len(before.get(exchange, ())), len(after.get(exchange, ())))
        return neighbours == 1 and len("".join(exchange)) >= LEAST_EXCHANGE

    return links_by(
        (place, exchange)
        for place, chat in enumerate(chats)
        for exchange in filter(is_one_of_a_kind, chat)
    )
