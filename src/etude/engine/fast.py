"""The fast path: sampling and learning on a prefix tree."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from etude.core.sampling import TokenSequence
from etude.engine.attention import Layout, TreeLayout
from etude.engine.cache import TreeCache
from etude.engine.network import Network, pick_logprobs
from etude.engine.tree import Ids, PrefixTree, split_by_budget

HEAD_CHUNK_LOGITS = 2**24
MIN_HEAD_CHUNK_ROWS = 256


class TreeNetwork(Network):
    """Needs the model's attention implementation to be `TREE_ATTENTION`."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        config = model.config.get_text_config()
        self._softcap: float | None = getattr(config, "final_logit_softcapping", None)
        self._scale: float = (getattr(config, "logit_scale", None) or 1) / (
            getattr(config, "logits_scaling", None) or 1
        )
        self.head_chunk = max(MIN_HEAD_CHUNK_ROWS, HEAD_CHUNK_LOGITS // config.vocab_size)

    def forward(self, sequences: Sequence[TokenSequence], temperature: float) -> Tensor:
        tree = PrefixTree.of(_inputs(sequences))
        layout = TreeLayout(tree, self.model.device)
        hidden = self.hidden(self.tensor(tree.tokens), self.tensor(tree.positions), layout)
        pairs = zip(sequences, tree.paths, strict=True)
        nodes = self.tensor([path[i - 1] for sequence, path in pairs for i in sequence.targets])
        tokens = self.tensor([s.ids[i] for s in sequences for i in s.targets])

        # One node may predict several tokens, and goes through the head once for all of them.
        # Each chunk's logits are dropped at once and made again in the backward pass.
        predicting, rows = nodes.unique(return_inverse=True)
        logprobs = hidden.new_zeros(len(tokens), dtype=torch.float32)
        for index, states in enumerate(hidden.index_select(0, predicting).split(self.head_chunk)):
            here = (rows // self.head_chunk == index).nonzero().flatten()
            arguments = (states, rows[here] % self.head_chunk, tokens[here], temperature)
            picked = checkpoint(self._head_logprobs, *arguments, use_reentrant=False)
            logprobs = logprobs.index_copy(0, here, picked)
        return logprobs

    def micro_batches(self, sequences: Sequence[TokenSequence], budget: int) -> list[list[int]]:
        return split_by_budget(_inputs(sequences), budget)

    def prefill(self, prompts: Sequence[Ids]) -> "TreeRows":
        return TreeRows(self, prompts)

    def hidden(self, tokens: Tensor, positions: Tensor, layout: Layout) -> Tensor:
        output = self.model.base_model(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            etude_layout=layout,
        )
        states: Tensor = output.last_hidden_state[0]
        return states

    def logits(self, hidden: Tensor) -> Tensor:
        """The head, and what Granite, Cohere and Gemma do to its output."""
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        if self._scale != 1:
            logits = logits * self._scale
        if self._softcap is not None:
            logits = torch.tanh(logits / self._softcap) * self._softcap
        return logits

    def tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.model.device)

    def _head_logprobs(
        self, hidden: Tensor, rows: Tensor, tokens: Tensor, temperature: float
    ) -> Tensor:
        return pick_logprobs(self.logits(hidden), rows, tokens, temperature)


def _inputs(sequences: Sequence[TokenSequence]) -> list[Ids]:
    """A sequence's last target predicts nothing, so the network need not see it."""
    return [sequence.ids[: sequence.targets[-1]] for sequence in sequences]


class TreeRows:
    def __init__(self, network: TreeNetwork, prompts: Sequence[Ids]) -> None:
        tree = PrefixTree.of(prompts)
        self._network = network
        self._cache = TreeCache(tree, network.model.device)
        tokens, positions = network.tensor(tree.tokens), network.tensor(tree.positions)
        hidden = network.hidden(tokens, positions, self._cache)
        leaves, rows = network.tensor([path[-1] for path in tree.paths]).unique(return_inverse=True)
        self.logits = network.logits(hidden[leaves])[rows]

    def advance(self, rows: list[int], tokens: list[int]) -> None:
        if rows != list(range(len(self.logits))):
            self._cache.keep(rows)
        self._cache.extend()
        network = self._network
        hidden = network.hidden(network.tensor(tokens), self._cache.positions, self._cache)
        self.logits = network.logits(hidden)
