"""The running batch of the fast path, which rows join and leave, over a prefix cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import Piece, PrefixCache
from etude.engine.forward.attention import Variant
from etude.engine.forward.layouts import TreeLayout
from etude.engine.forward.tree import Ids, PrefixTree, split_by_budget

if TYPE_CHECKING:
    from etude.engine.forward.tree_runner import TreeRunner

READING_BUDGETS = 2
"""A pass that keeps no activations can take more tokens than one that does."""


class Batch(Protocol):
    """Holds what the rows have sampled, and runs a decoding pass. It depends on the device."""

    def join(self, prompts: Sequence[list[Piece]], lengths: Sequence[int]) -> None:
        """Gets every row's prompt, the new rows' last, and how much each new row may sample."""

    def sampled(self, row: int) -> Tensor:
        """The records of the tokens that `advance` gave this row."""

    def keep(self, rows: list[int]) -> None: ...

    def advance(self, tokens: list[int]) -> Tensor: ...

    def clear(self) -> None: ...


@dataclass
class _Row:
    prompt: Ids
    sampled: list[int]


class TreeRows:
    def __init__(self, runner: "TreeRunner", batch: Batch) -> None:
        self._runner, self._batch = runner, batch
        self._rows: list[_Row] = []
        self.cache = PrefixCache()
        self._room = 0

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        everyone = [row.prompt for row in self._rows] + list(prompts)
        self._room = room
        distinct = list(dict.fromkeys(prompts))
        self.cache.shrink(room - sum(map(self._unread, distinct)), set(everyone))
        logits = self._read(distinct)
        pieces = {prompt: self.cache.find(prompt) for prompt in dict.fromkeys(everyone)}
        self._batch.join([pieces[prompt] for prompt in everyone], lengths)
        self._rows += [_Row(prompt, []) for prompt in prompts]
        return torch.stack([logits[prompt] for prompt in prompts])

    def advance(self, tokens: list[int]) -> Tensor:
        for row, token in zip(self._rows, tokens, strict=True):
            row.sampled.append(token)
        return self._batch.advance(tokens)

    def keep(self, rows: list[int]) -> None:
        # The next turn of a conversation starts with its reply, so that is cached if it fits.
        leaving = {i: self._rows[i] for i in sorted(set(range(len(self._rows))).difference(rows))}
        replies = sum(len(row.sampled) for row in leaving.values())
        self.cache.shrink(self._room - replies, {row.prompt for row in self._rows})
        for index, row in leaving.items():
            if self.cache.size + len(row.sampled) <= self._room:
                self.cache.add((*row.prompt, *row.sampled), partial(self._sampled_from, index))
        self._rows = [self._rows[row] for row in rows]
        if rows:
            self._batch.keep(rows)
        else:
            self._batch.clear()

    def clear(self) -> None:
        self._rows = []
        self._batch.clear()
        self.cache.clear()

    def _sampled_from(self, row: int, start: int) -> Tensor:
        return self._batch.sampled(row)[start - len(self._rows[row].prompt) :].clone()

    def _unread(self, prompt: Ids) -> int:
        return len(prompt) - sum(map(len, self.cache.find(prompt)))

    def _read(self, prompts: list[Ids]) -> dict[Ids, Tensor]:
        """Puts the prompts into the cache, in passes of bounded size. Returns their logits."""
        budget = READING_BUDGETS * self._runner.plan.batch_tokens
        for prompt in prompts:
            while (unread := self._unread(prompt)) > budget:
                self._read_together([prompt[: len(prompt) - unread + budget]])
        # What is cached already costs nothing, but tells apart what only looks alike after it.
        known = [len(prompt) - max(1, self._unread(prompt)) for prompt in prompts]
        rests = [(hash(p[:at]), *p[at:]) for p, at in zip(prompts, known, strict=True)]
        logits: dict[Ids, Tensor] = {}
        for cut in split_by_budget(rests, budget):
            some = [prompts[index] for index in cut]
            logits |= zip(some, self._read_together(some), strict=True)
        return logits

    def _read_together(self, prompts: list[Ids]) -> Tensor:
        tree, runner = PrefixTree.of(prompts), self._runner
        places: dict[int, int] = {}
        pieces: dict[Piece, None] = {}
        for prompt in prompts:  # Looking one up may split a piece of another.
            self.cache.find(prompt)
        for prompt, path in zip(prompts, tree.paths, strict=True):
            for piece in self.cache.find(prompt):
                if piece not in pieces:
                    pieces[piece] = None
                    nodes = path[piece.start : piece.start + len(piece)]
                    places |= {node: place for place, node in enumerate(nodes, len(places))}
        # A prompt's last token is computed in any case, for its logits.
        lasts = [path[-1] for path in tree.paths]
        queries = sorted({*lasts, *(n for n in range(len(tree.tokens)) if n not in places)})
        fresh = {node: index for index, node in enumerate(queries)}
        cached = len(places)
        places |= {node: cached + index for node, index in fresh.items()}

        order = [places[node] for node in range(len(tree.tokens))]
        layout = TreeLayout(tree, runner.model.device, queries, order)
        reading = _Reading(runner.records, list(pieces), len(queries), layout)
        logits = runner.logits(
            runner.tensor([tree.tokens[node] for node in queries]),
            runner.tensor([tree.positions[node] for node in queries]),
            reading,
            runner.tensor([fresh[node] for node in lasts]),
        )

        def records_from(path: list[int], start: int) -> Tensor:
            return reading.fresh.index_select(0, runner.tensor([fresh[n] for n in path[start:]]))

        for prompt, path in zip(prompts, tree.paths, strict=True):
            self.cache.add(prompt, partial(records_from, path))
        return logits


class _Reading:
    """A layout that puts cached keys before the new ones, and keeps the new ones."""

    def __init__(
        self, records: KVLayout, cached: list[Piece], tokens: int, layout: TreeLayout
    ) -> None:
        self._records, self._layout = records, layout
        self.fresh = records.empty(tokens)
        self._sources = [*(piece.records for piece in cached), self.fresh]
        self._layer = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor, variant: Variant) -> Tensor:
        parts = [self._records.layer(source, self._layer) for source in self._sources]
        self._layer += 1
        parts[-1][0].copy_(key)
        parts[-1][1].copy_(value)
        keys, values = map(torch.cat, zip(*parts, strict=True))
        return self._layout.attend(query, keys, values, variant)
