"""The prefix cache: a radix tree over the keys and values of what the model has prefilled."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import ClassVar

import torch
from torch import Tensor

from etude.engine.forward.tree import Ids, shared_length
from etude.engine.vision.tokens import without_holding


@dataclass(frozen=True, eq=False)
class KVSegment:
    """The cached keys and values of consecutive tokens, one record a token."""

    start: int
    """The position of the first."""
    ids: Ids
    records: Tensor
    spread: ClassVar[int] = 1
    """As the CPU's attention kernel knows it."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> float:
        """Its memory, in exact tokens."""
        return len(self)

    def part(self, first: int, stop: int) -> "KVSegment":
        """In the same memory."""
        ids, records = self.ids[first:stop], self.records[first:stop]
        return replace(self, start=self.start + first, ids=ids, records=records)

    def alone(self) -> "KVSegment":
        """Without the rest of what it is a part of, where that is worth a copy."""
        return replace(self, records=self.records.clone())


Keeping = Callable[[KVSegment], list[KVSegment]]
"""From exact keys and values to what the cache keeps of them."""


@dataclass(eq=False)
class _Node:
    segment: KVSegment
    parent: "_Node | None"
    children: dict[int, "_Node"] = field(default_factory=dict)
    used: int = 0

    @property
    def ids(self) -> Ids:
        return self.segment.ids


class PrefixCache:
    """Finds the longest cached prefix of a prompt, and evicts the least recently used."""

    def __init__(self) -> None:
        self._roots: dict[int, _Node] = {}
        self._clock = 0
        self.keeping: Keeping | None = None
        self.size: float = 0
        """In exact tokens."""

    def find(self, ids: Ids) -> list[KVSegment]:
        """The longest cached prefix of `ids`. The last segment ends where that prefix does."""
        return [node.segment for node in self._walk(ids)]

    def add(self, ids: Ids, records_from: Callable[[int], Tensor]) -> None:
        """Caches `ids`. `records_from(i)` gives a tensor of its own for `ids[i:]`."""
        path = self._walk(ids)
        known = sum(len(node.ids) for node in path)
        if known < len(ids):
            parent = path[-1] if path else None
            segment = KVSegment(known, without_holding(ids[known:]), records_from(known))
            node = _Node(segment, parent, used=self._clock)
            self._siblings(node)[node.ids[0]] = node
            self.size += segment.size
            if self.keeping is not None:
                self._compact(ids, [*path, node], self.keeping)

    def _compact(self, ids: Ids, path: list[_Node], keeping: Keeping) -> None:
        """All the exact segments at the end of `path` together, since each may be too short."""
        segments = (node.segment for node in reversed(path))
        tail = list(takewhile(lambda each: type(each) is KVSegment, segments))[::-1]
        start, records = tail[0].start, torch.cat([each.records for each in tail])
        parts = keeping(KVSegment(start, without_holding(ids[start:]), records))
        if all(type(part) is KVSegment for part in parts):
            return
        for part in parts:
            for node in self._walk(ids[: part.start + len(part)]):
                if (first := node.segment.start - part.start) >= 0:
                    own = part.part(first, first + len(node.ids)).alone()
                    self.size += own.size - node.segment.size
                    node.segment = own

    def shrink(self, size: float, needed: Iterable[Ids]) -> None:
        """Drops what was used longest ago, but no prefix of `needed`, until `size` is kept."""
        if self.size <= size:
            return
        kept = {node for ids in needed for node in self._walk(ids)}
        leaves = [node for node in self._nodes() if not node.children and node not in kept]
        heap = [(node.used, order, node) for order, node in enumerate(leaves)]
        heapq.heapify(heap)
        while heap and self.size > size:
            _, order, node = heapq.heappop(heap)
            self._drop(node)
            if (parent := node.parent) and not parent.children and parent not in kept:
                heapq.heappush(heap, (parent.used, order, parent))

    def clear(self) -> None:
        for node in self._nodes():
            node.parent = None  # Without cycles, the memory is freed at once.
        self._roots, self.size = {}, 0

    def _walk(self, ids: Ids) -> list[_Node]:
        self._clock += 1
        path: list[_Node] = []
        at, choices = 0, self._roots
        while at < len(ids) and (node := choices.get(ids[at])):
            ahead = ids[at : at + len(node.ids)]
            if ahead != node.ids:
                node = self._split(node, shared_length(node.ids, ahead))
            node.used = self._clock
            path.append(node)
            at, choices = at + len(node.ids), node.children
        return path

    def _split(self, node: _Node, at: int) -> _Node:
        """Puts the first `at` tokens into a new parent. Both halves stay in the same memory."""
        segment, ids = node.segment, node.ids
        head = _Node(segment.part(0, at), node.parent, {ids[at]: node})
        self._siblings(head)[ids[0]] = head
        node.segment, node.parent = segment.part(at, len(ids)), head
        return head

    def _drop(self, node: _Node) -> None:
        del self._siblings(node)[node.ids[0]]
        self.size -= node.segment.size
        # What was split from it moves out, or the memory would not be freed.
        memory, above = node.segment.records.untyped_storage().data_ptr(), node.parent
        while above and above.segment.records.untyped_storage().data_ptr() == memory:
            above.segment = above.segment.alone()
            above = above.parent

    def _siblings(self, node: _Node) -> dict[int, _Node]:
        return self._roots if node.parent is None else node.parent.children

    def _nodes(self) -> Iterator[_Node]:
        stack = list(self._roots.values())
        while stack:
            node = stack.pop()
            stack += node.children.values()
            yield node
