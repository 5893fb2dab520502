"""Token sequences merged into a prefix tree, so that what they share is computed once."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

Ids = tuple[int, ...]


def shared_length(a: Ids, b: Ids) -> int:
    """The length of the longest common prefix."""
    most = min(len(a), len(b))
    return bisect_left(range(most), True, key=lambda i: a[: i + 1] != b[: i + 1])


def count_nodes(sequences: Iterable[Ids]) -> int:
    """The size of their tree."""
    ordered = [(), *sorted(set(sequences))]
    return sum(len(b) - shared_length(a, b) for a, b in pairwise(ordered))


@dataclass(frozen=True)
class PrefixTree:
    """One node a token, in depth-first order.

    In that order a node's descendants follow it without a gap, so node `q` may attend to node `k`
    exactly when `k <= q < ends[k]`.
    """

    tokens: list[int]
    positions: list[int]
    ends: list[int]
    paths: list[list[int]]
    """For each sequence, in the order given, the node of each of its tokens."""

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> "PrefixTree":
        tokens: list[int] = []
        positions: list[int] = []
        ends: list[int] = []
        paths: list[list[int]] = [[] for _ in sequences]
        previous: Ids = ()
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            ids = sequences[index]
            shared = shared_length(previous, ids)
            for node in path[shared:]:
                ends[node] = len(tokens)
            path = [*path[:shared], *range(len(tokens), len(tokens) + len(ids) - shared)]
            tokens += ids[shared:]
            positions += range(shared, len(ids))
            ends += [0] * (len(ids) - shared)
            paths[index], previous = path, ids
        for node in path:
            ends[node] = len(tokens)
        return cls(tokens, positions, ends, paths)

    @property
    def parents(self) -> list[int]:
        """The node before each, or -1."""
        latest, parents = {-1: -1}, []
        for node, position in enumerate(self.positions):
            parents.append(latest[position - 1])
            latest[position] = node
        return parents


def split_by_budget(sequences: Sequence[Ids], budget: int, together: int = 1) -> list[list[int]]:
    """The indices of `sequences`, cut into trees of `budget` nodes at most.

    Sequences that share most stay together, and so does each run of `together` neighbours. One
    that is over the budget is a tree of its own.
    """
    batches: list[list[int]] = []
    room = 0
    previous: Ids = ()
    for start in sorted(range(0, len(sequences), together), key=sequences.__getitem__):
        size = count_nodes(sequences[start : start + together])
        room -= size - shared_length(previous, sequences[start])
        if room < 0 or not batches:
            batches.append([])
            room = budget - size
        batches[-1] += range(start, start + together)
        previous = sequences[start]
    return batches
