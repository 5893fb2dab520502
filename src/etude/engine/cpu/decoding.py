"""Decoding with the attention kernel. Prompts stay in the prefix cache, and nothing is padded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cache.running_batch import TreeRunningBatch
from etude.engine.cpu.activation_cache import ROOT, ActivationCache, Integers
from etude.engine.cpu.attention import CachedLayout
from etude.engine.forward.cascade import Forward
from etude.engine.forward.tree import Ids, PrefixTree


@dataclass
class _Row:
    segments: list[KVSegment]
    own: Tensor
    """Room for all that it may sample, in strips. It takes memory only as it is written."""
    nodes: list[int] = field(default_factory=list)
    """In the activation cache: that of its prompt's last token, and those of its own tokens."""

    @property
    def length(self) -> int:
        return len(self.nodes) - 1


@dataclass(frozen=True)
class _Arrangement:
    """The rows in depth-first order of their prompts, so that those that share one are neighbours.

    Attributes:
        shared: A run for each segment, whose last two numbers are places in `order`.
        addresses, spreads, starts: For each place, its row's own memory, how many tokens that has
            room for, and the position of the first.
    """

    order: list[int]
    shared: Integers
    addresses: Integers
    spreads: Integers
    starts: Integers

    @classmethod
    def of(cls, rows: Sequence[_Row]) -> "_Arrangement":
        numbers: dict[KVSegment, int] = {}
        paths = [tuple(numbers.setdefault(s, len(numbers)) for s in row.segments) for row in rows]
        order, tree = sorted(range(len(rows)), key=paths.__getitem__), PrefixTree.of(paths)
        runs: dict[int, list[int]] = {}
        for place, index in enumerate(order):
            for node, segment in zip(tree.paths[index], rows[index].segments, strict=True):
                address = segment.records.data_ptr()
                run = [address, len(segment), segment.start, segment.spread, place, 0]
                runs.setdefault(node, run)[-1] = place + 1
        return cls(
            order=order,
            shared=np.array(list(runs.values())),
            addresses=np.array([rows[index].own.data_ptr() for index in order]),
            spreads=np.array([rows[index].own.shape[0] for index in order]),
            starts=np.array([sum(map(len, rows[index].segments)) for index in order]),
        )


class KernelBackend:
    max_run = 32

    def __init__(self, kv_layout: KVLayout, forward: Forward, activations: ActivationCache) -> None:
        self._kv_layout, self._forward, self._activations = kv_layout, forward, activations
        self.clear()

    def clear(self) -> None:
        self._rows: list[_Row] = []
        self._arrangement: _Arrangement | None = None

    def join(self, prompts: Sequence[list[KVSegment]], lengths: Sequence[int]) -> None:
        self._rows += [_Row([], self._kv_layout.empty(length)) for length in lengths]
        for row, segments in zip(self._rows, prompts, strict=True):
            row.segments = segments
            if not row.nodes:
                prompt = chain.from_iterable(segment.ids for segment in segments)
                row.nodes = self._activations.extend(ROOT, prompt)[-1:]
        self._arrangement = None

    def sampled(self, row: int, start: int) -> Tensor:
        own, length, layout = self._rows[row].own, self._rows[row].length - start, self._kv_layout
        (heads, size), field = layout.layers[0].key, layout.starts[0][1]
        shape, spread = (length, 2 * len(layout.layers), heads, size), len(own)
        records = layout.empty(length)
        strips = own.as_strided(shape, (size, field * spread, size * spread, 1), start * size)
        records.as_strided(shape, (layout.width, field, size, 1)).copy_(strips)
        return records

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        self._arrangement = None

    def retract(self, counts: Sequence[int]) -> None:
        for row, count in zip(self._rows, counts, strict=True):
            del row.nodes[len(row.nodes) - count :]

    @property
    def _arranged(self) -> _Arrangement:
        self._arrangement = self._arrangement or _Arrangement.of(self._rows)
        return self._arrangement

    def order(self) -> Sequence[int]:
        return self._arranged.order

    def advance(self, runs: Sequence[Ids], wanted: Sequence[int] | None = None) -> Tensor:
        """The logits after each row's `wanted` last tokens, or after its last."""
        arranged, order = self._arranged, self.order()
        for row, run in zip(self._rows, runs, strict=True):
            assert row.length + len(run) <= row.own.shape[0]
            row.nodes += self._activations.extend(row.nodes[-1], run)
        sizes = np.array([len(runs[index]) for index in order])
        lengths = np.array([self._rows[index].length for index in order])
        firsts = np.concatenate([[0], sizes.cumsum()])  # Of each place, its first token.
        slots = np.arange(firsts[-1]) + np.repeat(lengths - firsts[1:], sizes)

        shared = np.column_stack([arranged.shared[:, :4], firsts[arranged.shared[:, 4:]]])
        own = [
            arranged.addresses,
            lengths,
            arranged.starts,
            arranged.spreads,
            firsts[:-1],
            firsts[1:],
        ]
        positions = torch.from_numpy(np.repeat(arranged.starts, sizes) + slots)
        places = np.repeat(np.column_stack([arranged.addresses, arranged.spreads]), sizes, 0)
        places[:, 0] += 4 * self._kv_layout.layers[0].key[1] * slots
        layout = CachedLayout(
            self._kv_layout,
            runs=np.concatenate([shared, np.column_stack(own)]),
            positions=positions,
            places=places,
            nodes=np.array([node for i in order for node in self._rows[i].nodes[-len(runs[i]) :]]),
        )
        tokens = torch.tensor(list(chain.from_iterable(runs[index] for index in order)))
        ends = firsts[1:][np.argsort(order)]
        if wanted is None:
            at = ends - 1
        else:
            at = np.concatenate(list(map(np.arange, ends - wanted, ends)))
        return self._forward(tokens, positions, layout, torch.from_numpy(at))


class KernelBatch(TreeRunningBatch):
    """It `TakesDrafts`."""

    _backend: KernelBackend

    def verify(self, runs: Sequence[Ids], drafts: Sequence[Ids]) -> Sequence[Tensor]:
        runs = [run + draft for run, draft in zip(runs, drafts, strict=True)]
        self._append(runs)
        wanted = [1 + len(draft) for draft in drafts]
        return self._backend.advance(runs, wanted).split_with_sizes(wanted)

    def retract(self, counts: Sequence[int]) -> None:
        for row, count in zip(self._rows, counts, strict=True):
            del row.sampled[len(row.sampled) - count :]
        self._backend.retract(counts)
