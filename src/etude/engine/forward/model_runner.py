"""What the scheduler and the learner need of a model. The fast and the plain path offer it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.engine.constrained.matcher import Grammars, only_token
from etude.engine.constrained.vocabulary import Mask
from etude.engine.forward.determinism import deterministic_algorithms
from etude.engine.forward.experts import chunk_experts
from etude.engine.forward.fast_paths import FastPath, Paths
from etude.engine.forward.head import Head
from etude.engine.forward.linear import FEW_ROWS, DecodingProducts
from etude.engine.forward.tree import Ids
from etude.engine.memory.heap import Heap
from etude.engine.memory.plan import ComputePlan
from etude.engine.vision.passes import reading_images


class Scores(NamedTuple):
    """What the learner gets: in float32, for every target, sequence after sequence."""

    logprobs: Tensor
    entropy: Tensor | None = None


class RunningBatch(Protocol):
    """The sequences that are being decoded together. Logits are `[rows, vocabulary]`."""

    max_run: int
    """The most tokens that `advance` takes for one row."""

    @property
    def idle(self) -> int:
        """How many rows have left, and still take their memory."""

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        """Prefills new rows that will sample at most `lengths` tokens, and returns their logits.

        What is cached of prompts and of earlier replies may take `room` tokens.
        """

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        """One decoding pass: appends a token or more to each row, and returns the logits after
        the last."""

    def keep(self, rows: list[int]) -> None:
        """Row `rows[i]` becomes row `i`, and the others leave. A row moves only to a free place."""

    def clear(self) -> None:
        """Drops every row and all that is cached."""


@runtime_checkable
class TakesDrafts(Protocol):
    """A running batch that can try guessed tokens, and take back the wrong ones."""

    def verify(self, runs: Sequence[Ids], drafts: Sequence[Ids]) -> Sequence[Tensor]:
        """As `advance`, with a draft after each run. For each row, the logits after its run and
        after each drafted token."""

    def retract(self, counts: Sequence[int]) -> None:
        """Each row loses so many of its last tokens."""


class ModelRunner(torch.nn.Module, ABC):
    """Runs every forward pass of a transformers model: `rows` prefills and decodes for the
    scheduler, and `forward` gives the learner log-probabilities with gradients."""

    rows: RunningBatch
    shares_prefixes: bool
    grammars: Grammars
    """Set by whoever has the model's tokenizer. Only constraints need it."""

    def __init__(self, model: Any, plan: ComputePlan, paths: Paths) -> None:
        super().__init__()
        self.model, self.plan, self.paths = model, plan, paths
        self.lacks: dict[FastPath, str] = {}
        """The fast paths that failed their trial, each with the reason."""
        self.products = DecodingProducts(model, FastPath.PRODUCTS in paths, plan.packed)
        self.heap, self.head = Heap(plan), Head.of(model)
        chunk_experts(model, plan.batch_tokens)

    @property
    def has_kernels(self) -> bool:
        return FastPath.KERNELS in self.paths

    def forward(
        self, sequences: Sequence[TokenSequence], temperature: float, entropy: bool = False
    ) -> Scores:
        """Under the masks that constrained sequences were sampled with. A forced token gets 0
        without going through the head, and a forced ending is not computed at all."""
        is_masked = any(sequence.constraint is not None for sequence in sequences)
        if not (is_masked or any(sequence.forced for sequence in sequences)):
            return self._score(sequences, None, temperature, entropy)
        drawn_parts: list[TokenSequence] = []
        masks: list[Mask | None] = []
        is_scored: list[bool] = []
        for sequence in sequences:
            own = self.grammars.masks(sequence)
            is_drawn = [
                target not in sequence.forced and (mask is None or only_token(mask) is None)
                for target, mask in zip(sequence.targets, own, strict=True)
            ]
            if not any(is_drawn):  # A loss needs a graph, and each sharded process as many passes.
                is_drawn[0] = True
            drawn_parts.append(
                replace(sequence, targets=list(compress(sequence.targets, is_drawn)))
            )
            masks += compress(own, is_drawn)
            is_scored += is_drawn
        scores = self._score(drawn_parts, masks if is_masked else None, temperature, entropy)
        places = torch.tensor(is_scored).nonzero().flatten().to(scores.logprobs.device)

        def with_zeros(values: Tensor) -> Tensor:
            return values.new_zeros(len(is_scored)).index_copy(0, places, values)

        entropies = None if scores.entropy is None else with_zeros(scores.entropy)
        return Scores(with_zeros(scores.logprobs), entropies)

    def backward(self, loss: Tensor) -> None:
        """Adds the gradient of a loss that came from this runner's passes."""
        with self._determinism():
            loss.backward()

    def _determinism(self) -> AbstractContextManager[None]:
        is_on = FastPath.DETERMINISM in self.paths
        return deterministic_algorithms() if is_on else nullcontext()

    @abstractmethod
    def _score(
        self,
        sequences: Sequence[TokenSequence],
        masks: Sequence[Mask | None] | None,
        temperature: float,
        entropy: bool,
    ) -> Scores:
        """`masks` has one for each target, if any sequence is constrained."""

    @abstractmethod
    def states(self, sequences: Sequence[TokenSequence], layers: Sequence[int] = ()) -> Tensor:
        """The hidden state before every target: what the head gets, or the outputs of `layers`,
        counted from 1, side by side."""

    @abstractmethod
    def state_bytes(self) -> int:
        """What a decoding row holds however short it is: its recurrent and convolution states."""

    @abstractmethod
    def micro_batches(
        self, sequences: Sequence[TokenSequence], together: int = 1
    ) -> list[list[int]]:
        """The indices of `sequences`, cut into passes that fit the plan. Each run of `together`
        neighbours stays in one pass, and in its order."""

    def each(
        self, read: Callable[[list[TokenSequence]], Tensor], sequences: Sequence[TokenSequence]
    ) -> list[Tensor]:
        """For each of any number of sequences, its targets' part of what `read` gives."""
        found: dict[int, Tensor] = {}
        for cut in self.micro_batches(sequences):
            with torch.no_grad():
                values = read([sequences[index] for index in cut]).float().cpu()
            lengths = [len(sequences[index].targets) for index in cut]
            found |= zip(cut, values.split(lengths), strict=True)
        return [found[index] for index in range(len(sequences))]

    def _run_body(self, layers: Sequence[int], input_ids: Tensor, **more: Any) -> Tensor:
        with reading_images(self.model, input_ids, more.get("position_ids")) as inputs:
            output = self.model.base_model(
                use_cache=False, output_hidden_states=bool(layers), **inputs, **more
            )
        if layers:
            return torch.cat([output.hidden_states[layer][0] for layer in layers], -1)
        states: Tensor = output.last_hidden_state.squeeze(0)
        return states

    def pack(self) -> None:
        """Lays the weights out for sampling now, and not once that pays. `forget` undoes it."""
        self.products.pack(FEW_ROWS[-1] // 2)

    def rewire(self) -> None:
        """Call it after a weight or a module was replaced by another. No row may be running."""

    def begin_rollout(self, keeps_activations: bool) -> None:
        """What is sampled next is learned from, so it may be rounded as learning is, and its
        activations may be kept for the learner. Call `forget` first."""

    def end_rollout(self) -> None:
        """As `forget`, but for those activations."""
        self.forget()

    def release(self) -> None:
        """Frees the memory that passes keep for later ones, such as that of discarded gradients."""

    def forget(self) -> None:
        """Frees all that sampling has derived from the weights. No row may be running."""
        self.rows.clear()
        self.products.clear()
        self.heap.trim()
