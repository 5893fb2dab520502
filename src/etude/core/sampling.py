"""The seam between whatever asks for text and whatever generates it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from etude.core.messages import Message, Text, ToolCall, ToolSpec


@dataclass(frozen=True, slots=True)
class Sampling:
    """How to draw a reply. A temperature of 0 is greedy."""

    max_tokens: int
    min_tokens: int = 0
    temperature: float = 1.0


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    sampling: Sampling
    seed: int = 0
    n: int = 1
    prefill: tuple[int, ...] = ()
    """Ids that every reply begins with. Only a local model takes them."""
    tools: tuple[ToolSpec, ...] = ()


class Finish(StrEnum):
    STOP = "stop"
    LENGTH = "length"


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, counted as an endpoint bills them."""

    prompt: int = 0
    completion: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.prompt + other.prompt, self.completion + other.completion)

    @property
    def total(self) -> int:
        return self.prompt + self.completion


@dataclass(frozen=True, slots=True)
class Completion:
    """One sampled reply.

    `ids` includes the end token and `text` does not. `logprobs` describes the distribution that
    each id was drawn from. `version` counts the updates that the weights had had. An endpoint
    gives none of those. `text` is what stands beside any `calls`.
    """

    text: str
    finish: Finish
    prompt_ids: tuple[int, ...] = ()
    ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    version: int = 0
    usage: Usage = Usage()
    calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> Message:
        return Message("assistant", (Text(self.text),), self.calls, ids=self.ids)

    @property
    def sequence(self) -> "TokenSequence":
        return TokenSequence.of_reply(self.prompt_ids, self.ids)


class Sampler(Protocol):
    async def sample(self, request: Request) -> list[Completion]:
        """`request.n` completions. Calls that are in flight together are batched."""


@dataclass(frozen=True, slots=True)
class TokenSequence:
    """Token ids, and the indices of those whose log-probability is wanted (never index 0)."""

    ids: tuple[int, ...]
    targets: Sequence[int]

    @classmethod
    def of_reply(cls, prompt_ids: Sequence[int], reply_ids: Sequence[int]) -> "TokenSequence":
        ids = (*prompt_ids, *reply_ids)
        return cls(ids, range(len(prompt_ids), len(ids)))


def joined(sequences: Iterable[TokenSequence]) -> list[TokenSequence]:
    """Turns that extend one another, as one sequence. What lies between them has no target. A turn
    whose history was rewritten or compacted begins a new one."""
    whole: list[TokenSequence] = []
    for turn in sequences:
        size = len(whole[-1].ids) if whole else 0
        if size and size <= turn.targets[0] and turn.ids[:size] == whole[-1].ids:
            whole[-1] = TokenSequence(turn.ids, (*whole[-1].targets, *turn.targets))
        else:
            whole.append(turn)
    return whole


def derive_seed(*parts: int | str) -> int:
    """An independent 63-bit seed for each tuple, so that no random state has to be saved."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1
