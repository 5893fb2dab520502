"""The running batch of the fast path, which rows join and leave, over a prefix cache."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from etude.engine.cache.prefix_cache import KVSegment, PrefixCache
from etude.engine.forward.tree import Ids, PrefixTree, split_by_budget
from etude.engine.vision.tokens import seen_ahead

if TYPE_CHECKING:
    from etude.engine.forward.tree_runner import TreeRunner

PREFILL_BUDGETS = 2
"""A prefill keeps no activations, so it takes this many times a learning pass's tokens."""


class DecodeBackend(Protocol):
    """Holds the keys and values of what the rows have sampled, and runs a decoding pass. It is
    `PagedBackend` with Triton, `KernelBackend` with the CPU's kernels, and else `CascadeBackend`.
    """

    max_run: int

    def join(self, prompts: Sequence[list[KVSegment]], lengths: Sequence[int]) -> None:
        """Gets every row's prompt, the new rows' last, and how much each new row may sample."""

    def sampled(self, row: int, start: int) -> Tensor:
        """A copy of the records of the tokens that `advance` gave this row, from `start` on."""

    def keep(self, rows: list[int]) -> None: ...

    def order(self) -> Sequence[int]:
        """Of the rows in the next pass."""

    def advance(self, runs: Sequence[Ids]) -> Tensor: ...

    def clear(self) -> None: ...


@dataclass
class _Row:
    prompt: Ids
    sampled: list[int]


class TreeRunningBatch:
    """Prefills what the prefix cache lacks of new prompts, and has its backend decode."""

    idle = 0

    def __init__(self, runner: "TreeRunner", backend: DecodeBackend) -> None:
        self._runner, self._backend = runner, backend
        self.max_run = backend.max_run
        self._rows: list[_Row] = []
        self.cache = PrefixCache()
        self._room = 0

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        everyone = [row.prompt for row in self._rows] + list(prompts)
        # On the disk, only what the latest prompts need is kept.
        self._room = room = 0 if self._runner.plan.kv_disk else room
        distinct = list(dict.fromkeys(prompts))
        self.cache.shrink(room - sum(map(self._uncached, distinct)), set(everyone))
        logits = self._prefill(distinct)
        segments = {prompt: self.cache.find(prompt) for prompt in dict.fromkeys(everyone)}
        self._backend.join([segments[prompt] for prompt in everyone], lengths)
        self._rows += [_Row(prompt, []) for prompt in prompts]
        return torch.stack([logits[prompt] for prompt in prompts])

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        self._append(runs)
        return self._backend.advance(runs)

    def _append(self, runs: Sequence[Ids]) -> None:
        for row, run in zip(self._rows, runs, strict=True):
            row.sampled += run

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
            self._backend.keep(rows)
        else:
            self._backend.clear()

    def clear(self) -> None:
        self._rows = []
        self._backend.clear()
        self.cache.clear()

    def _sampled_from(self, row: int, start: int) -> Tensor:
        return self._backend.sampled(row, start - len(self._rows[row].prompt))

    def _uncached(self, prompt: Ids) -> int:
        return len(prompt) - sum(map(len, self.cache.find(prompt)))

    def _reusable(self, prompt: Ids) -> int:
        """How many of its tokens a prefill skips. The last is always computed, for its logits."""
        return len(prompt) - max(1, self._uncached(prompt))

    def _prefilling(
        self, prompts: list[Ids], tree: PrefixTree, fresh: dict[int, int]
    ) -> AbstractContextManager[None]:
        """A prefill's pass is made within this. `fresh` has the place in it of each query."""
        return nullcontext()

    def _prefill(self, prompts: list[Ids]) -> dict[Ids, Tensor]:
        """Chunked prefill: puts the prompts into the cache, in passes of bounded size. Returns
        their logits."""
        budget = PREFILL_BUDGETS * self._runner.plan.batch_tokens
        for prompt in prompts:
            while (cut := self._reusable(prompt) + budget) < len(prompt):
                self._prefill_pass([prompt[: cut + seen_ahead(prompt[cut - 1])]])
        # What is cached already costs nothing, but tells apart what only looks alike after it.
        known = list(map(self._reusable, prompts))
        rests = [(hash(p[:at]), *p[at:]) for p, at in zip(prompts, known, strict=True)]
        logits: dict[Ids, Tensor] = {}
        for members in split_by_budget(rests, budget):
            some = [prompts[index] for index in members]
            logits |= zip(some, self._prefill_pass(some), strict=True)
        return logits

    def _prefill_pass(self, prompts: list[Ids]) -> Tensor:
        """One pass over the prompts' prefix tree. Only the uncached nodes are queries, and their
        keys follow the cached ones."""
        tree, runner = PrefixTree.of(prompts), self._runner
        places: dict[int, int] = {}  # Of each node's key, among the cached and the new ones.
        segments: dict[KVSegment, None] = {}
        for prompt in prompts:  # Looking one up may split a segment of another.
            self.cache.find(prompt)
        for prompt, path in zip(prompts, tree.paths, strict=True):
            for segment in self.cache.find(prompt):
                if segment not in segments:
                    segments[segment] = None
                    nodes = path[segment.start : segment.start + len(segment)]
                    places |= {node: place for place, node in enumerate(nodes, len(places))}
        lasts = [path[-1] for path in tree.paths]
        rests = (path[self._reusable(p) :] for p, path in zip(prompts, tree.paths, strict=True))
        queries = sorted(set(chain.from_iterable(rests)))
        fresh = {node: index for index, node in enumerate(queries)}
        cached = len(places)
        places |= {node: cached + index for node, index in fresh.items()}

        order = [places[node] for node in range(len(tree.tokens))]
        records = runner.kv_layout.empty(len(queries))
        sources = [*segments, KVSegment(0, tuple(tree.tokens[node] for node in queries), records)]
        with self._prefilling(prompts, tree, fresh):
            logits = runner.logits(
                runner.tensor([tree.tokens[node] for node in queries]),
                runner.tensor([tree.positions[node] for node in queries]),
                runner.prefill_layout(tree, queries, order, sources),
                runner.tensor([fresh[node] for node in lasts]),
            )

        def records_from(path: list[int], start: int) -> Tensor:
            return records.index_select(0, runner.tensor([fresh[n] for n in path[start:]]))

        for prompt, path in zip(prompts, tree.paths, strict=True):
            self.cache.add(prompt, partial(records_from, path))
        return logits
