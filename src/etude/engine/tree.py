"""Token sequences merged into a prefix tree, so that what they share is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

Ids = tuple[int, ...]


def shared_length(a: Ids, b: Ids) -> int:
    """The length of the longest common prefix."""
    if a is b:
        return len(a)
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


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


def split_by_budget(sequences: Sequence[Ids], budget: int) -> list[list[int]]:
    """The indices of `sequences`, cut into trees of about `budget` nodes at most.

    Sequences that share most stay together. A sequence is never cut, and a long one may bring
    up to a budget of neighbours along, or a long prompt would be computed anew for every sample.
    """
    batches: list[list[int]] = []
    room = 0
    previous: Ids = ()
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        ids = sequences[index]
        room -= len(ids) - shared_length(previous, ids)
        if room < 0 or not batches:
            batches.append([])
            room = max(budget - len(ids), min(2 * len(ids), budget))
        batches[-1].append(index)
        previous = ids
    return batches
