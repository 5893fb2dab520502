"""What the decoder and the learner need of a model. The fast and the plain path both offer it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.engine.tree import Ids


class Rows(Protocol):
    """Sequences that are being decoded together."""

    logits: Tensor
    """`[rows, vocabulary]`, for each row's next token."""

    def advance(self, rows: list[int], tokens: list[int]) -> None:
        """Keeps only `rows`, in that order, and appends one token to each."""


class Network(torch.nn.Module, ABC):
    """The root module of every pass over a transformers model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @abstractmethod
    def forward(self, sequences: Sequence[TokenSequence], temperature: float) -> Tensor:
        """The float32 log-probability of every target, sequence after sequence."""

    @abstractmethod
    def micro_batches(self, sequences: Sequence[TokenSequence], budget: int) -> list[list[int]]:
        """The indices of `sequences`, cut into passes of about `budget` tokens at most."""

    @abstractmethod
    def prefill(self, prompts: Sequence[Ids]) -> Rows:
        """Starts decoding, with one row for each prompt."""


def pick_logprobs(logits: Tensor, rows: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    """`log_softmax(logits / temperature)[rows, tokens]`, in float32. A row may occur many times."""
    logits = logits.float()
    if temperature != 1:
        logits = logits / temperature
    return logits.log_softmax(-1).flatten().gather(0, rows * logits.shape[1] + tokens)
