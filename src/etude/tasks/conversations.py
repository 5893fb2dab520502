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
Neighbours = dict[Exchange, set[str]]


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
    paths, starts = _paths_and_starts(chats)
    before, _ = _neighbours([chat[start:] for chat, start in zip(chats, starts, strict=True)])
    openings: list[tuple[int, Hashable]] = []
    own_parts = []
    for place, (chat, path, start) in enumerate(zip(chats, paths, starts, strict=True)):
        while start < len(chat) - 1 and len(before.get(chat[start], ())) > 1:
            start += 1  # An example that is drawn from a pool comes after all kinds of others.
        openings += [(place, id(turn)) for turn in path[start : start + 1]]
        own_parts.append(chat[start:])
    return links_by(openings) + _overlapping(own_parts)


def shared_exchanges(chats: Sequence[Sequence[Exchange]]) -> list[int]:
    """For each chat, how many of its first exchanges are worked examples or a greeting."""
    return _paths_and_starts(chats)[1]


def _paths_and_starts(chats: Sequence[Sequence[Exchange]]) -> tuple[list[list[_Turn]], list[int]]:
    root = _Turn()
    paths = [list(_added(root, chat)) for chat in chats]
    starts = [
        max(
            (depth for depth, turn in enumerate(path, 1) if _is_shared(turn, len(chats))), default=0
        )
        for path in paths
    ]
    return paths, starts


def _added(root: _Turn, chat: Sequence[Exchange]) -> Iterator[_Turn]:
    """Adds the chat to the tree, and gives its path."""
    turn, last_reply = root, ""
    for asked, reply in chat:
        if (last_reply, asked) not in turn.following:
            turn.following[last_reply, asked] = _Turn()
        turn, last_reply = turn.following[last_reply, asked], reply
        turn.rows += 1
        yield turn


def _is_shared(turn: _Turn, rows: int) -> bool:
    """Whether unrelated rows begin with it. In a small file, it then leads most of them."""
    ways = len(turn.following)
    return ways > MOST_BRANCHES or (ways > 1 and turn.rows > rows / 2)


def _neighbours(chats: Sequence[Sequence[Exchange]]) -> tuple[Neighbours, Neighbours]:
    """The user's turns that come just before each exchange, and those just after it."""
    before: Neighbours = defaultdict(set)
    after: Neighbours = defaultdict(set)
    for chat in chats:
        for earlier, later in pairwise(chat):
            after[earlier].add(later[0])
            before[later].add(earlier[0])
    return before, after


def _overlapping(chats: Sequence[Sequence[Exchange]]) -> list[Link]:
    """An exchange belongs to one conversation if it always has the same neighbours."""
    before, after = _neighbours(chats)

    def is_one_of_a_kind(exchange: Exchange) -> bool:
        neighbours = max(len(before.get(exchange, ())), len(after.get(exchange, ())))
        return neighbours == 1 and len("".join(exchange)) >= LEAST_EXCHANGE

    return links_by(
        (place, exchange)
        for place, chat in enumerate(chats)
        for exchange in filter(is_one_of_a_kind, chat)
    )
