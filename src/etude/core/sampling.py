"""The seam between whatever asks for text and whatever generates it."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Protocol

from etude.core.constraint import Constraint
from etude.core.messages import Message, Text, ToolCall, ToolSpec


@dataclass(frozen=True, slots=True)
class Sampling:
    """How to draw a reply. A temperature of 0 is greedy."""

    max_tokens: int
    min_tokens: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    """Only for serving: training cannot correct for the tokens that it removes."""


@dataclass(frozen=True, slots=True)
class Token:
    """With the likeliest ones in its place. Log-probabilities are from before the temperature."""

    text: str
    logprob: float = 0.0
    top: tuple[tuple[str, float], ...] = ()
    top_ids: tuple[int, ...] = ()
    """Of `top`, from a local model."""


@dataclass(frozen=True, slots=True)
class Request:
    """A conversation to complete, and how to sample the replies."""

    messages: tuple[Message, ...]
    sampling: Sampling
    seed: int = 0
    n: int = 1
    prefill: tuple[int, ...] = ()
    """Ids that every reply begins with. Only a local model takes them."""
    tools: tuple[ToolSpec, ...] = ()
    stop: tuple[str, ...] = ()
    logprobs: int | None = None
    """Asks for the completions' `tokens`, each with so many of the likeliest."""
    watch: Callable[[int, Token], bool] | None = None
    """Sees each token with its reply's index, on any thread. True halts that reply."""
    until_run_on: bool = False
    """Ends a reply, as finished, where it runs on into a question of its own. Only a local model
    does that."""
    constraint: Constraint | None = None


class Finish(StrEnum):
    STOP = "stop"
    LENGTH = "length"
    HALTED = "halted"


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
    tokens: tuple[Token, ...] = ()

    def without_tokens(self) -> "Completion":
        return replace(self, tokens=())

    @property
    def message(self) -> Message:
        return Message("assistant", (Text(self.text),), self.calls, ids=self.ids)

    @property
    def sequence(self) -> "TokenSequence":
        return TokenSequence.of_reply(self.prompt_ids, self.ids)


class Sampler(Protocol):
    """Gives `n` completions of a request, from a local model or an endpoint."""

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


def until_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=len(text))]


def derive_seed(*parts: int | str) -> int:
    """An independent 63-bit seed for each tuple, so that no random state has to be saved."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


@dataclass(frozen=True)
class Amended:
    """A sampler that changes each request."""

    sampler: Sampler
    change: Callable[[Request], Request]

    async def sample(self, request: Request) -> list[Completion]:
        return await self.sampler.sample(self.change(request))


def until_run_on(sampler: Sampler, messages: tuple[Message, ...]) -> Sampler:
    """Stops run-ons in the replies to `messages`. Other requests may ask for anything."""
    return Amended(
        sampler, lambda request: replace(request, until_run_on=request.messages == messages)
    )


def with_logprobs(sampler: Sampler) -> Sampler:
    return Amended(sampler, lambda request: replace(request, logprobs=request.logprobs or 0))
