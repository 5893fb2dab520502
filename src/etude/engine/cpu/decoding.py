"""Decoding with the attention kernel. Prompts stay in the prefix cache, and nothing is padded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cpu.attention import CachedLayout, Integers
from etude.engine.forward.cascade import Forward
from etude.engine.forward.tree import Ids, PrefixTree


@dataclass
class _Row:
    segments: list[KVSegment]
    own: Tensor
    """Records for all that it may sample. They take memory only as they are written."""
    length: int = 0


@dataclass(frozen=True)
class _Arrangement:
    """The rows in depth-first order of their prompts, so that those that share one are neighbours.

    Attributes:
        shared: A run for each segment, whose last two numbers are places in `order`.
        addresses, starts: For each place, its row's own records, and the position of the first.
    """

    order: list[int]
    shared: Integers
    addresses: Integers
    starts: Integers

    @classmethod
    def of(cls, rows: Sequence[_Row]) -> "_Arrangement":
        numbers: dict[KVSegment, int] = {}
        paths = [tuple(numbers.setdefault(s, len(numbers)) for s in row.segments) for row in rows]
        order, tree = sorted(range(len(rows)), key=paths.__getitem__), PrefixTree.of(paths)
        runs: dict[int, list[int]] = {}
        for place, index in enumerate(order):
            for node, segment in zip(tree.paths[index], rows[index].segments, strict=True):
                run = [segment.records.data_ptr(), len(segment), segment.start, place, 0]
                runs.setdefault(node, run)[-1] = place + 1
        return cls(
            order=order,
            shared=np.array(list(runs.values())),
            addresses=np.array([rows[index].own.data_ptr() for index in order]),
            starts=np.array([sum(map(len, rows[index].segments)) for index in order]),
        )


class KernelBackend:
    max_run = 32

    def __init__(self, kv_layout: KVLayout, forward: Forward) -> None:
        self._kv_layout, self._forward = kv_layout, forward
        self.clear()

    def clear(self) -> None:
        self._rows: list[_Row] = []
        self._arrangement: _Arrangement | None = None

    def join(self, prompts: Sequence[list[KVSegment]], lengths: Sequence[int]) -> None:
        self._rows += [_Row([], self._kv_layout.empty(length)) for length in lengths]
        for row, segments in zip(self._rows, prompts, strict=True):
            row.segments = segments
        self._arrangement = None

    def sampled(self, row: int) -> Tensor:
        return self._rows[row].own[: self._rows[row].length]

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        self._arrangement = None

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        self._arrangement = self._arrangement or _Arrangement.of(self._rows)
        arranged, order = self._arrangement, self._arrangement.order
        for row, run in zip(self._rows, runs, strict=True):
            assert row.length + len(run) <= row.own.shape[0]
            row.length += len(run)
        sizes = np.array([len(runs[index]) for index in order])
        lengths = np.array([self._rows[index].length for index in order])
        firsts = np.concatenate([[0], sizes.cumsum()])  # Of each place, its first token.
        slots = np.arange(firsts[-1]) + np.repeat(lengths - firsts[1:], sizes)

        shared = np.column_stack([arranged.shared[:, :3], firsts[arranged.shared[:, 3:]]])
        own = [arranged.addresses, lengths, arranged.starts, firsts[:-1], firsts[1:]]
        positions = torch.from_numpy(np.repeat(arranged.starts, sizes) + slots)
        layout = CachedLayout(
            self._kv_layout,
            runs=np.concatenate([shared, np.column_stack(own)]),
            positions=positions,
            addresses=np.repeat(arranged.addresses, sizes) + 4 * self._kv_layout.width * slots,
        )
        tokens = torch.tensor(list(chain.from_iterable(runs[index] for index in order)))
        lasts = torch.from_numpy(firsts[1:][np.argsort(order)] - 1)
        return self._forward(tokens, positions, layout, lasts)
