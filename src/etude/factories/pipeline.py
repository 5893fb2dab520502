"""The one loop of every factory: candidates are verified in order, until enough are kept."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, takewhile, zip_longest
from typing import Any, TypeVar

from etude.core.errors import EtudeError, RequestFailed, TooLong
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Finish, Request, Sampler, Sampling, derive_seed
from etude.core.thinking import without_thinking
from etude.core.waiting import each
from etude.store.journal import Journal

T = TypeVar("T")
Row = dict[str, Any]
FAILED, FAILURES_IN_A_ROW = "request failed", 16


class Rejected(Exception):
    """`details` go into the list of rejected candidates."""

    def __init__(self, reason: str, **details: Any) -> None:
        self.reason, self.details = reason, details


@dataclass(frozen=True)
class TaskCandidate:
    """`name` is its key in the journal. `verify` gives a task's row, or raises `Rejected`."""

    name: str
    verify: Callable[[], Awaitable[Row]]


@dataclass
class Verification:
    kept: list[Row] = field(default_factory=list)
    rejected: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class ModelClient:
    """A model, for a factory's own questions."""

    sampler: Sampler
    name: str
    max_tokens: int
    seed: int = 0

    async def __call__(self, *turns: str | Message, temperature: float = 0, draw: int = 0) -> str:
        """Plain texts alternate between user and assistant. A reply that was cut off is empty."""
        roles = cycle(("user", "assistant"))
        messages = tuple(Message.of(next(roles), t) if isinstance(t, str) else t for t in turns)
        seed = derive_seed(self.seed, messages[-1].text, draw)
        request = Request(messages, Sampling(self.max_tokens, 0, temperature), seed)
        (made,) = await self.sampler.sample(request)
        return without_thinking(made.text).strip() if made.finish is Finish.STOP else ""


def interleave(groups: Iterable[Iterable[T]]) -> list[T]:
    """The first of each, then the second of each: any first n are spread over the groups."""
    return [item for item in chain(*zip_longest(*groups)) if item is not None]


async def verify_candidates(
    candidates: Iterable[TaskCandidate],
    *,
    limit: int | None,
    concurrency: int,
    journal: Journal,
    progress: Progress,
    identity: Callable[[Row], object],
) -> Verification:
    """The output does not depend on which candidate ends first, nor on any kill on the way.
    Of rows with one `identity`, the first is kept."""
    ended: dict[int, Row] = {}
    output, seen, failures = Verification(), set[object](), 0
    total = limit or (len(candidates) if isinstance(candidates, Sequence) else None)
    progress.begin("Verifying", total)

    def wants_more(*_: object) -> bool:
        return limit is None or len(output.kept) < limit

    async def outcome_of(candidate: TaskCandidate) -> Row:
        nonlocal failures
        if (outcome := journal.get(candidate.name)) is not None:
            return dict(outcome)
        try:
            outcome = {"row": await candidate.verify()}
        except Rejected as rejected:
            outcome = {"reason": rejected.reason, **rejected.details}
        except TooLong:
            outcome = {"reason": "too long"}
        except RequestFailed as error:  # Not stored, so it is tried again on resuming.
            if (failures := failures + 1) >= FAILURES_IN_A_ROW:
                raise EtudeError(f"{failures} requests in a row failed: {error}") from None
            return {"reason": FAILED, "error": str(error)}
        failures = 0
        journal.put(candidate.name, outcome)
        return dict(outcome)

    async def work(item: tuple[int, TaskCandidate]) -> None:
        index, candidate = item
        ended[index] = {"candidate": candidate.name} | await outcome_of(candidate)
        # Outcomes are taken in the candidates' order, however they end.
        while wants_more() and (
            outcome := ended.pop(len(output.kept) + len(output.rejected), None)
        ):
            if (row := outcome.pop("row", None)) and identity(row) not in seen:
                seen.add(identity(row))
                output.kept.append(row)
            else:
                output.rejected.append({"reason": "duplicate"} | outcome)
            if not limit or "reason" not in outcome:
                progress.advance()

    if limit:  # Work on many more than are wanted would be paid for and thrown away.
        concurrency = min(concurrency, 4 * limit)
    await each(takewhile(wants_more, enumerate(candidates)), work, concurrency)
    return output
