"""Learning and decoding with thoughts, on torch's operations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from etude.core.errors import InputError
from etude.core.sampling import TokenSequence
from etude.engine.cache.keeping import prompt_share
from etude.engine.forward.attention import AttentionLayout, AttentionVariant
from etude.engine.forward.cascade import CascadeBackend
from etude.engine.forward.layouts import TreeLayout
from etude.engine.forward.tree import Ids, PrefixTree, split_by_budget
from etude.engine.forward.tree_runner import TORCH_PATHS, TreeRunner, inputs_of
from etude.engine.model import LocalModel
from etude.engine.recurrent.mixers import mixers_of

THOUGHT = 2**30
"""Stands where a thought's id would. Equal prompts have equal thoughts, so a tree shares them."""
MARKERS = "<>"
NORM_SAMPLE = 4096


class Thoughts(torch.nn.Module):
    """How many a model takes before it answers, and the ids of the markers around them."""

    count: Tensor
    markers: Tensor

    def __init__(self, model: LocalModel, count: int = 0) -> None:
        super().__init__()
        markers = [model.chat.tokenizer.encode(m, add_special_tokens=False)[-1] for m in MARKERS]
        self.register_buffer("count", torch.tensor(count))
        self.register_buffer("markers", torch.tensor(markers))

    def ids(self, count: int | None = None) -> Ids:
        opening, closing = self.markers.tolist()
        return (opening, *[THOUGHT] * (int(self.count) if count is None else count), closing)


class _GrowingLayout:
    """A pass over some nodes of a tree, which also attend to those of the passes before it."""

    def __init__(self, layout: TreeLayout, earlier: Sequence[tuple[Tensor, Tensor]]) -> None:
        self._layout, self._earlier = layout, earlier
        self.states: list[tuple[Tensor, Tensor]] = []

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, variant: AttentionVariant
    ) -> Tensor:
        if self._earlier:
            keys, values = self._earlier[len(self.states)]
            key, value = torch.cat([keys, key]), torch.cat([values, value])
        self.states.append((key, value))
        return self._layout.attend(query, key, value, variant)


class LatentRunner(TreeRunner):
    """On the weights of `model`. n thoughts take n + 1 passes, and the gradient flows through all.

    Attributes:
        latest: The last hidden states of the latest pass. In decoding, a thought is made of its
            row's.
    """

    latest: Tensor
    _swaps = False

    def __init__(self, model: LocalModel) -> None:
        why = "it has recurrent layers" if mixers_of(model.runner.model) else model.plain_reason
        if why:
            raise InputError(f"This model cannot take latent steps, because {why}.")
        if model.plan.int8 or prompt_share(model.plan) < 1:
            raise InputError("Latent steps take no --quantization, --kv-bits or --kv-disk.")
        plan = replace(model.plan, packed=False)
        super().__init__(model.runner.model, plan, model.runner.paths & TORCH_PATHS)
        self.grammars = model.grammars
        self._decode_with(CascadeBackend(self.kv_layout, self.logits))

    def rewire(self) -> None:
        """Its rows may be its sampler's, and hold nothing of the weights."""

    def micro_batches(
        self, sequences: Sequence[TokenSequence], together: int = 1
    ) -> list[list[int]]:
        """Every activation is kept, since a later pass reads an earlier one's keys."""
        return split_by_budget(inputs_of(sequences), self.plan.batch_tokens, together)

    def _on_tree(
        self, sequences: Sequence[TokenSequence], layers: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        assert not layers
        tree = PrefixTree.of(inputs_of(sequences))
        parents, passes = tree.parents, {-1: 0}
        for node, token in enumerate(tree.tokens):
            passes[node] = passes[parents[node]] + (token == THOUGHT)
        places = [0] * len(tree.tokens)  # Among the states so far.
        hidden = self.model.get_input_embeddings().weight.new_empty(0)
        states: Sequence[tuple[Tensor, Tensor]] = []
        for number in range(max(passes.values()) + 1):
            queries = [node for node in range(len(places)) if passes[node] == number]
            for place, node in enumerate(queries, len(hidden)):
                places[node] = place
            thinking = [places[parents[n]] for n in queries if tree.tokens[n] == THOUGHT]
            self.latest = hidden[thinking]
            layout = _GrowingLayout(TreeLayout(tree, self.model.device, queries, places), states)
            tokens = self.tensor([tree.tokens[node] for node in queries])
            positions = self.tensor([tree.positions[node] for node in queries])
            hidden = torch.cat([hidden, self._hidden(tokens, positions, layout)])
            states = layout.states
        self.latest = self.latest.detach()
        pairs = zip(sequences, tree.paths, strict=True)
        return hidden, self.tensor([places[path[i - 1]] for s, path in pairs for i in s.targets])

    def _hidden(
        self, tokens: Tensor, positions: Tensor, layout: AttentionLayout, layers: Sequence[int] = ()
    ) -> Tensor:
        is_thought = tokens == THOUGHT
        embedded = self.model.get_input_embeddings()(tokens.masked_fill(is_thought, 0))
        if is_thought.any():
            embedded = embedded.index_put((is_thought,), self.as_input(self.latest))
        output = self.model.base_model(
            inputs_embeds=embedded[None],
            position_ids=positions[None],
            etude_layout=layout,
            use_cache=False,
        )
        hidden: Tensor = output.last_hidden_state[0]
        self.latest = hidden
        return hidden

    @contextmanager
    def swapping_thoughts(self) -> Iterator[None]:
        """Within this, each question of a pass gets the thoughts of another."""
        self._swaps = True
        try:
            yield
        finally:
            self._swaps = False

    def as_input(self, hidden: Tensor) -> Tensor:
        """At the mean length of the embeddings."""
        if self._swaps:
            hidden = hidden.roll(len(hidden) // 2, 0)
        embedding = self.model.get_input_embeddings()
        words = len(embedding.weight)
        with torch.no_grad():
            sample = torch.arange(0, words, max(1, words // NORM_SAMPLE), device=hidden.device)
            length: Tensor = embedding(sample).float().norm(dim=1).mean()
        return (length * torch.nn.functional.normalize(hidden.float(), dim=1)).to(hidden.dtype)
