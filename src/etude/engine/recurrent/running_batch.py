"""The running batch of a model with recurrent layers, whose rows and prefixes have states."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from etude.engine.cache.running_batch import DecodeBackend, TreeRunningBatch
from etude.engine.forward.tree import Ids, PrefixTree
from etude.engine.recurrent.layouts import State, StepStates, TreeStates
from etude.engine.vision.tokens import without_holding

if TYPE_CHECKING:
    from etude.engine.forward.tree_runner import TreeRunner

STATES_PER_ROW = 4
"""At most: its own, a cached one, and those of its prompt's end and of where that branches."""


class StateCache:
    """The states after some prefixes. Unlike keys, a state cannot be cut back to a shorter one."""

    def __init__(self) -> None:
        self._states: dict[Ids, State] = {}
        """The least recently used first."""

    def __len__(self) -> int:
        return len(self._states)

    def longest(self, ids: Ids) -> int:
        """The length of the longest prefix of `ids` that has a state, which counts as used."""
        lengths = sorted({len(each) for each in self._states if len(each) <= len(ids)})
        for length in reversed(lengths):
            if (state := self._states.get(ids[:length])) is not None:
                self.add(ids[:length], state)
                return length
        return 0

    def after(self, ids: Ids) -> State:
        return self._states[ids] if ids else {}

    def add(self, ids: Ids, state: State) -> None:
        self._states.pop(ids, None)
        self._states[without_holding(ids)] = state

    def shrink(self, size: int) -> None:
        while len(self._states) > size:
            del self._states[next(iter(self._states))]


class HybridRunningBatch(TreeRunningBatch):
    """A prompt is computed from the nearest cached state above it. States are kept where a prompt
    or a reply ends, and where prompts part. A state cannot take a draft back."""

    def __init__(self, runner: "TreeRunner", backend: DecodeBackend) -> None:
        super().__init__(runner, backend)
        self.states = StateCache()
        self._of_rows: State = {}

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        for prompt in dict.fromkeys(prompts):
            self._reusable(prompt)  # What these need is then the last to go.
        self.states.shrink(self._runner.plan.decode_rows)
        running = len(self._rows)
        logits = super().join(prompts, lengths, room)
        new = [self.states.after(prompt) for prompt in prompts]
        for module in new[0]:
            old = self._of_rows[module].unbind() if running else ()
            self._of_rows[module] = torch.stack([*old, *(state[module] for state in new)])
        return logits

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        runner, order = self._runner, self._backend.order()
        if all(len(run) == 1 for run in runs):
            with runner.carrying(StepStates(self._of_rows, runner.tensor(order))):
                return super().advance(runs)
        stops = list(accumulate(len(runs[row]) for row in order))
        parents = list(range(-1, stops[-1] - 1))
        for row, first in zip(order, [0, *stops], strict=False):
            parents[first] = ~row
        starts = [self._state_of(row) for row in range(len(runs))]
        states = TreeStates(parents, starts, [stop - 1 for stop in stops], runner.model.device)
        states.in_reply[:] = True
        with runner.carrying(states):
            logits = super().advance(runs)
        for row, end in zip(order, states.ends, strict=True):
            for module, state in end.items():
                self._of_rows[module][row] = state
        return logits

    def keep(self, rows: list[int]) -> None:
        for index in sorted(set(range(len(self._rows))).difference(rows)):
            if (row := self._rows[index]).sampled:
                copy = {module: each.clone() for module, each in self._state_of(index).items()}
                self.states.add((*row.prompt, *row.sampled), copy)
        super().keep(rows)
        for module, states in self._of_rows.items():
            for new, old in enumerate(rows):
                if new != old:
                    states[new] = states[old]
            self._of_rows[module] = states[: len(rows)]
        if not rows:
            self._of_rows = {}

    def clear(self) -> None:
        super().clear()
        self.states.shrink(0)
        self._of_rows = {}

    def _state_of(self, row: int) -> State:
        return {module: states[row] for module, states in self._of_rows.items()}

    def _reusable(self, prompt: Ids) -> int:
        return self.states.longest(prompt[: super()._reusable(prompt)])

    @contextmanager
    def _prefilling(
        self, prompts: list[Ids], tree: PrefixTree, fresh: dict[int, int]
    ) -> Iterator[None]:
        above, starts = tree.parents, list[State]()
        parents = [fresh.get(above[node], -1) for node in fresh]
        children = Counter(above)
        prefixes: dict[int, Ids] = {}  # Whose states are kept, by their last tokens.
        for prompt, path in zip(prompts, tree.paths, strict=True):
            start = self._reusable(prompt)
            if above[path[start]] not in fresh:
                parents[fresh[path[start]]] = ~len(starts)
                starts.append(self.states.after(prompt[:start]))
            partings = [at + 1 for at in range(start, len(path)) if children[path[at]] > 1]
            for length in (super()._reusable(prompt), *partings, len(prompt)):
                if length > start:
                    prefixes[fresh[path[length - 1]]] = prompt[:length]
        states = TreeStates(parents, starts, list(prefixes), self._runner.model.device)
        with self._runner.carrying(states):
            yield
        for prefix, state in zip(prefixes.values(), states.ends, strict=True):
            self.states.add(prefix, state)
