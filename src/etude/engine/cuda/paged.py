"""The running batch on a GPU: a table of where the rows' records lie, and graphs that read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.engine.cache.kv_layout import ALIGNMENT, KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cuda import attention
from etude.engine.cuda.graphs import Graphs
from etude.engine.forward.attention import AttentionLayout, AttentionVariant
from etude.engine.forward.tree import Ids

MIN_TABLE = (64, 2048)
"""Rows and tokens. A table that grows needs new graphs, so it starts roomy."""
Decode = Callable[[Tensor, Tensor, AttentionLayout], Tensor]
"""The logits after one token a row, from the tokens and their positions."""


@dataclass
class _Row:
    segments: list[KVSegment]
    """The table holds only addresses, so these references are what keeps the memory."""
    own: Tensor
    prompt: int
    sampled: int = 0


class PagedBackend:
    """Paged attention with pages of one token, replayed as CUDA graphs. The table plays the part of
    a block table, so cached segments are read where they lie."""

    max_run = 1

    def __init__(self, kv_layout: KVLayout, forward: Decode, *, graphs: bool) -> None:
        self._kv_layout, self._forward, self._has_graphs = kv_layout, forward, graphs
        self._anchor = kv_layout.empty(1)
        """Places are counted from here. It is also where the rows that pad a pass write."""
        self._rows: list[_Row] = []
        self._table = self._zeros(0, 0)
        self._layer = 0
        self._grow(*MIN_TABLE)

    def clear(self) -> None:
        self._rows = []
        self._table[:, 0] = 0

    def join(self, prompts: Sequence[list[KVSegment]], lengths: Sequence[int]) -> None:
        for segments, length in zip(prompts[len(self._rows) :], lengths, strict=True):
            self._rows.append(
                _Row(segments, self._kv_layout.empty(length), sum(map(len, segments)))
            )
        longest = max(row.prompt + len(row.own) for row in self._rows)
        self._grow(len(self._rows), longest)
        places = {segment: self._places(segment.records) for segment in set().union(*prompts)}
        table = torch.zeros(len(self._rows), longest, dtype=torch.long, device="cpu")
        for row, segments, line in zip(self._rows, prompts, table, strict=True):
            row.segments = segments  # The cache may have moved them.
            parts = [*(places[segment] for segment in segments), self._places(row.own)]
            torch.cat(parts, out=line[: row.prompt + len(row.own)])
        self._table[: len(table), :longest] = table

    def sampled(self, row: int, start: int) -> Tensor:
        return self._rows[row].own[start : self._rows[row].sampled].clone()

    def order(self) -> Sequence[int]:
        return range(len(self._rows))

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        if moves := [(new, old) for new, old in enumerate(rows) if new != old]:
            new, old = torch.tensor(moves, device=self._table.device).T
            self._table[new] = self._table[old]
        self._table[len(rows) :, 0] = 0

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        tokens = [token for (token,) in runs]
        size = _rounded(len(tokens))
        padding = [0] * (size - len(tokens))
        positions = [row.prompt + row.sampled for row in self._rows]
        self._inputs[:, :size] = torch.tensor([tokens + padding, positions + padding])
        for row in self._rows:
            row.sampled += 1
        return self._decode(size)[: len(tokens)]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        starts, self._layer = self._kv_layout.starts[self._layer], self._layer + 1
        positions = self._inputs[1]
        return attention.attend(
            query, key, value, variant, self._anchor, self._table, positions, starts
        )

    def _run(self, size: int) -> Tensor:
        self._layer = 0
        return self._forward(self._inputs[0, :size], self._inputs[1, :size], self)

    def _grow(self, rows: int, length: int) -> None:
        """The graphs hold the table's address, so a new table needs new graphs."""
        has_rows, has_length = self._table.shape
        if rows > has_rows or length > has_length:
            self._table = self._zeros(
                max(has_rows, _rounded(rows)), max(has_length, _rounded(length))
            )
            self._inputs = self._zeros(2, len(self._table))
            self._decode = Graphs(self._run) if self._has_graphs else self._run

    def _places(self, records: Tensor) -> Tensor:
        first = (records.data_ptr() - self._anchor.data_ptr()) // records.element_size()
        return (first + self._kv_layout.width * torch.arange(len(records))) // ALIGNMENT

    @torch.inference_mode(False)
    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.long, device=self._anchor.device)


def _rounded(count: int) -> int:
    """Up to a power of two, so that few sizes occur."""
    return 1 << (count - 1).bit_length()
