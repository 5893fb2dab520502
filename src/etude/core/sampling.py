"""The seam between whatever asks for text and whatever generates it."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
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
    thinking_budget: int = 0
    """Thinking that takes so many tokens is closed for a local model. 0 sets no limit."""


@dataclass(frozen=True, slots=True)
class Token:
    """With the likeliest ones in its place. Log-probabilities are from before the temperature, and
    after any constraint's mask. A token that was forced has 0, and no `top`."""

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
    does that, and not under a constraint."""
    constraint: Constraint | None = None
    """It holds for `prefill` too."""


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
    gives none of those. `text` is what stands beside any `calls`. `constraint` and `min_tokens`
    made the masks that a constrained reply was drawn under, and `forced` has the indices of the ids
    that closed its thinking at the budget. The store keeps none of those three. `echo` is what an
    endpoint wants back with this turn.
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
    constraint: Constraint | None = field(default=None, compare=False, repr=False)
    min_tokens: int = field(default=0, compare=False, repr=False)
    echo: str = field(default="", compare=False, repr=False)
    forced: tuple[int, ...] = field(default=(), compare=False, repr=False)

    def without_tokens(self) -> "Completion":
        return replace(self, tokens=())

    @property
    def message(self) -> Message:
        return Message("assistant", (Text(self.text),), self.calls, ids=self.ids, echo=self.echo)

    @property
    def sequence(self) -> "TokenSequence":
        whole = TokenSequence.of_reply(self.prompt_ids, self.ids, self.constraint, self.min_tokens)
        return replace(whole, forced=tuple(len(self.prompt_ids) + i for i in self.forced))


class Sampler(Protocol):
    """Gives `n` completions of a request, from a local model or an endpoint."""

    async def sample(self, request: Request) -> list[Completion]:
        """`request.n` completions. Calls that are in flight together are batched."""


@dataclass(frozen=True, slots=True)
class TokenSequence:
    """Token ids, and the indices of those whose log-probability is wanted (never index 0).

    Attributes:
        ids: The prompt's and the reply's.
        targets: In rising order.
        constraint: What the reply was held to. Its log-probabilities are then among the allowed
            tokens, as they were in sampling, and that of a forced token is 0.
        reply_start: The index from which the constraint holds.
        min_tokens: Before so many, the constrained reply could end only if it had to.
        forced: The targets that closed its thinking at the budget. Their log-probability is 0 too.
    """

    ids: tuple[int, ...]
    targets: Sequence[int]
    constraint: Constraint | None = None
    reply_start: int = 0
    min_tokens: int = 0
    forced: tuple[int, ...] = ()

    @property
    def positions(self) -> int:
        """How much of the context it takes."""
        return len(self.ids)

    @classmethod
    def of_reply(
        cls,
        prompt_ids: Sequence[int],
        reply_ids: Sequence[int],
        constraint: Constraint | None = None,
        min_tokens: int = 0,
    ) -> "TokenSequence":
        ids = (*prompt_ids, *reply_ids)
        targets = range(len(prompt_ids), len(ids))
        if constraint is None:
            return cls(ids, targets)
        return cls(ids, targets, constraint, reply_start=len(prompt_ids), min_tokens=min_tokens)


def joined(sequences: Iterable[TokenSequence]) -> list[TokenSequence]:
    """Turns that extend one another, as one sequence. What lies between them has no target. A turn
    whose history was rewritten or compacted begins a new one, and a constrained one stays alone."""
    whole: list[TokenSequence] = []
    for turn in sequences:
        may_join = whole and whole[-1].constraint is None and turn.constraint is None
        size = len(whole[-1].ids) if may_join else 0
        if size and size <= turn.targets[0] and turn.ids[:size] == whole[-1].ids:
            targets, forced = (*whole[-1].targets, *turn.targets), whole[-1].forced + turn.forced
            whole[-1] = TokenSequence(turn.ids, targets, forced=forced)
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


@dataclass(frozen=True)
class Constrained:
    """A sampler that holds each request to `constraint`, unless it has its own."""

    sampler: Sampler
    constraint: Constraint | None

    async def sample(self, request: Request) -> list[Completion]:
        constraint = request.constraint or self.constraint
        return await self.sampler.sample(replace(request, constraint=constraint))


def unconstrained(sampler: Sampler) -> Sampler:
    """For the requests of a strategy whose replies are not answers."""
    return sampler.sampler if isinstance(sampler, Constrained) else sampler


def until_run_on(sampler: Sampler, messages: tuple[Message, ...]) -> Sampler:
    """Stops run-ons in the replies to `messages`. Other requests may ask for anything."""
    return Amended(
        sampler, lambda request: replace(request, until_run_on=request.messages == messages)
    )


def with_logprobs(sampler: Sampler) -> Sampler:
    return Amended(sampler, lambda request: replace(request, logprobs=request.logprobs or 0))
