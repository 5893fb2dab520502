"""What the decoder and the learner need of a model. The fast and the plain path both offer it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.engine.experts import chunk_experts
from etude.engine.heap import Heap
from etude.engine.linear import DecodingProducts
from etude.engine.plan import Plan
from etude.engine.tree import Ids


class Rows(Protocol):
    """The sequences that are being decoded together. Logits are `[rows, vocabulary]`."""

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        """Adds rows that will sample at most `lengths` tokens, and returns their logits.

        What is cached of prompts and of earlier replies may take `room` tokens.
        """

    def advance(self, tokens: list[int]) -> Tensor:
        """Appends a token to each row, and returns the logits."""

    def keep(self, rows: list[int]) -> None:
        """Row `rows[i]` becomes row `i`, and the others leave. A row moves only to a free place."""

    def clear(self) -> None:
        """Drops every row and all that is cached."""


class Network(torch.nn.Module, ABC):
    """The root module of every pass over a transformers model."""

    rows: Rows
    shares_prefixes: bool

    def __init__(self, model: Any, plan: Plan) -> None:
        super().__init__()
        self.model, self.plan = model, plan
        self.products = DecodingProducts(model, plan.packed)
        self.heap = Heap(plan)
        chunk_experts(model, plan.batch_tokens)

    @abstractmethod
    def forward(self, sequences: Sequence[TokenSequence], temperature: float) -> Tensor:
        """The float32 log-probability of every target, sequence after sequence."""

    @abstractmethod
    def micro_batches(self, sequences: Sequence[TokenSequence]) -> list[list[int]]:
        """The indices of `sequences`, cut into passes that fit the plan."""

    def forget(self) -> None:
        """Frees all that sampling has derived from the weights. No row may be running."""
        self.rows.clear()
        self.products.clear()
        self.heap.trim()
