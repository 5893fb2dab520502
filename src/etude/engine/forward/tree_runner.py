"""The fast path: sampling and learning on a prefix tree."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.engine.cache.keeping import keeping_for
from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cache.running_batch import DecodeBackend, TreeRunningBatch
from etude.engine.constrained.vocabulary import Mask
from etude.engine.fathom.decoding import FathomBackend
from etude.engine.forward.attention import AttentionLayout
from etude.engine.forward.cascade import CascadeBackend
from etude.engine.forward.fast_paths import FastPath, Paths
from etude.engine.forward.layouts import PrefillLayout, TreeLayout
from etude.engine.forward.masks import PackedMasks
from etude.engine.forward.model_runner import ModelRunner, Scores
from etude.engine.forward.recompute import within_budget
from etude.engine.forward.transfer import to_device
from etude.engine.forward.tree import Ids, PrefixTree, count_nodes, split_by_budget
from etude.engine.memory.plan import ComputePlan, Keep
from etude.engine.recurrent.layouts import StateLayout, TreeStates
from etude.engine.recurrent.mixers import mixers_of, take_states
from etude.engine.recurrent.running_batch import STATES_PER_ROW, HybridRunningBatch

NEIGHBOURS = 1.25
"""A sequence that is over every budget brings others along up to this many times its length, or
a long prompt would be computed anew for each of its samples."""
TORCH_PATHS = {FastPath.TREE, FastPath.NORMS, FastPath.PRODUCTS, FastPath.DETERMINISM}
"""Those that leave attention to any layout."""


class TreeRunner(ModelRunner):
    """Packs sequences into a prefix tree, without padding, so a shared prompt is computed once.

    It needs the model's attention implementation to be `TREE_ATTENTION`.
    """

    shares_prefixes = True

    def __init__(self, model: Any, plan: ComputePlan, paths: Paths) -> None:
        super().__init__(model, plan, paths)
        self.kv_layout = KVLayout()
        self.mixers = mixers_of(model)
        """Whatever carries a state from each token to the next."""
        for mixer in self.mixers:
            take_states(mixer)
        self.carried: StateLayout | None = None
        states = TreeStates([-1], [{}], [0], model.device)
        with torch.no_grad(), self.carrying(states):  # One token shows the layers' shapes.
            self._hidden(self.tensor([0]), self.tensor([0]), self.kv_layout)
        self._state_bytes = sum(each.nbytes for each in states.ends[0].values())
        self.rewire()

    def state_bytes(self) -> int:
        return STATES_PER_ROW * self._state_bytes

    @contextmanager
    def carrying(self, states: StateLayout | None) -> Iterator[None]:
        """Recurrent layers follow `states` in the pass that is made within this."""
        self.carried = states
        try:
            yield
        finally:
            self.carried = None

    def _score(
        self,
        sequences: Sequence[TokenSequence],
        masks: Sequence[Mask | None] | None,
        temperature: float,
        entropy: bool,
    ) -> Scores:
        hidden, nodes = self._on_tree(sequences)
        tokens = self.tensor([s.ids[i] for s in sequences for i in s.targets])
        # One node may predict several tokens, and goes through the head once for all of them.
        if masks is None:
            predicting, rows = nodes.unique(return_inverse=True)
            packed = None
        else:  # Once for each mask, since other sequences may pass it under other constraints.
            found: dict[tuple[int, Mask | None], int] = {}
            pairs = zip(nodes.tolist(), masks, strict=True)
            rows = self.tensor([found.setdefault(pair, len(found)) for pair in pairs])
            predicting = self.tensor([node for node, _ in found])
            packed = PackedMasks([mask for _, mask in found], self.grammars.width, hidden.device)
        hidden = hidden.index_select(0, predicting)
        return Scores(*self.head.logprobs(hidden, rows, tokens, packed, temperature, entropy))

    def states(self, sequences: Sequence[TokenSequence], layers: Sequence[int] = ()) -> Tensor:
        hidden, nodes = self._on_tree(sequences, layers)
        return hidden.index_select(0, nodes)

    def micro_batches(
        self, sequences: Sequence[TokenSequence], together: int = 1
    ) -> list[list[int]]:
        """Small passes compute a shared prefix again in each, and large ones must compute their
        activations again. This takes whichever costs less."""
        inputs, plan = inputs_of(sequences), self.plan
        if not inputs:
            return []
        roomy = int(NEIGHBOURS * max(map(len, inputs)))
        budgets = [*map(plan.capacity, Keep), min(roomy, plan.longest or roomy)]

        def cost(cuts: list[list[int]]) -> float:
            sizes = (count_nodes(inputs[index] for index in cut) for cut in cuts)
            return sum(size * plan.keep_for(size).value for size in sizes)

        return min((split_by_budget(inputs, budget, together) for budget in budgets), key=cost)

    def logits(
        self, tokens: Tensor, positions: Tensor, layout: AttentionLayout, at: Tensor | None = None
    ) -> Tensor:
        """For sampling: the logits after each token, or after those `at` these places."""
        with self.products.for_rows(len(tokens)):
            hidden = self._hidden(tokens, positions, layout)
            return self.head.logits(hidden if at is None else hidden[at])

    def prefill_layout(
        self,
        tree: PrefixTree,
        queries: Sequence[int],
        places: Sequence[int],
        sources: Sequence[KVSegment],
    ) -> AttentionLayout:
        """`places` says where each node's key lies among the records of `sources`. The last of
        those is to get the keys of `queries`."""
        layout = TreeLayout(
            tree, self.model.device, queries, places, flash=FastPath.FLASH in self.paths
        )
        return PrefillLayout(self.kv_layout, [each.records for each in sources], layout)

    def rewire(self) -> None:
        self._decode_with(CascadeBackend(self.kv_layout, self.logits))

    def _decode_with(
        self, backend: DecodeBackend, batch: type[TreeRunningBatch] = TreeRunningBatch
    ) -> None:
        """Unless the plan or the model needs another backend, or another kind of batch."""
        if self.plan.kv_disk:
            backend = FathomBackend(self.kv_layout, self.logits, self.plan.kv_keys)
            batch = TreeRunningBatch
        self.rows = rows = (HybridRunningBatch if self.mixers else batch)(self, backend)
        rows.cache.keeping = keeping_for(self.plan, self.kv_layout, self.model)

    def tensor(self, values: Sequence[int]) -> Tensor:
        return to_device(torch.tensor(values, dtype=torch.long), self.model.device)

    def _on_tree(
        self, sequences: Sequence[TokenSequence], layers: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        """Every node's state, and the node before each target."""
        tree = PrefixTree.of(inputs_of(sequences))
        tokens, positions = self.tensor(tree.tokens), self.tensor(tree.positions)
        pairs, states = list(zip(sequences, tree.paths, strict=True)), None
        if self.mixers:
            states = TreeStates(tree.parents, [{}], [], self.model.device)
            states.in_reply[[path[i] for each, path in pairs for i in each.targets[:-1]]] = True
        with self._scoring(tree) as layout, self.carrying(states):
            hidden = self._hidden(tokens, positions, layout, layers)
        return hidden, self.tensor([path[i - 1] for each, path in pairs for i in each.targets])

    @contextmanager
    def _scoring(self, tree: PrefixTree) -> Iterator[AttentionLayout]:
        """A pass over a whole tree is made within this."""
        with self._within_budget(tree):
            yield TreeLayout(tree, self.model.device, flash=FastPath.FLASH in self.paths)

    def _within_budget(self, tree: PrefixTree) -> AbstractContextManager[Any]:
        return within_budget(self.model, self.plan, self.heap, len(tree.tokens))

    def _hidden(
        self, tokens: Tensor, positions: Tensor, layout: AttentionLayout, layers: Sequence[int] = ()
    ) -> Tensor:
        return self._run_body(
            layers,
            input_ids=tokens[None],
            position_ids=positions[None],
            etude_layout=layout,
            **({"etude_states": self.carried} if self.mixers else {}),
        )


def inputs_of(sequences: Sequence[TokenSequence]) -> list[Ids]:
    """A sequence's last target predicts nothing, so the model need not see it."""
    return [sequence.ids[: sequence.targets[-1]] for sequence in sequences]
