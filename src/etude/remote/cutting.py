"""Finds out whether an endpoint has cut a prompt without saying so, as Ollama does.

Its tokenizer is not known, and some endpoints bill a constant, or leave out what they had cached.
So a low count is only a suspicion. The proof is that a longer prompt is billed the same.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace

from etude.core.errors import RequestRefused, RequestTooLong
from etude.core.messages import Message, Text
from etude.core.sampling import Request, Sampling, Usage
from etude.remote.budget import estimate_prompt

LOW_SHARE = 0.6
"""Of the estimate. Prose is billed about 0.8 of it, or more."""
SMALLEST_CONTEXT, USUAL_MULTIPLES, SLACK = 256, (512, 1000), 4
"""In tokens. A context is mostly a round number, and a cut prompt lands within a few of it."""
LEAST_TRUE_COUNT = 32
"""A lower count that never varies is a placeholder."""
FILLER_WORDS, PROBE_TOKENS = 48, 16

Bill = Callable[[Request], Awaitable[tuple[int | None, Usage]]]
"""Sends a request. Gives the prompt tokens that the endpoint says it read, and the usage."""


class CutDetector:
    def __init__(self, bill: Bill) -> None:
        self._bill = bill
        self._probing = asyncio.Lock()
        self._estimates: dict[int, int] = {}
        """For each count that was billed, the estimate of the first such prompt."""
        self._whole_estimate = self._whole_count = 0
        """The most that the endpoint was shown to read whole."""
        self._is_blind = False

    async def check(self, request: Request, billed: int | None) -> Usage:
        """Raises `RequestTooLong` if the prompt was cut. Gives what finding out has used."""
        if not billed:
            return Usage()
        estimate = estimate_prompt(request.messages, request.tools)
        self._estimates.setdefault(billed, estimate)
        if not self._is_suspect(estimate, billed):
            return Usage()
        async with self._probing:
            if not self._is_suspect(estimate, billed):  # Another's probe has cleared it.
                return Usage()
            try:
                is_cut, used = await self._probe(request, estimate, billed)
            except (RequestTooLong, RequestRefused):  # It says so when it cannot take a prompt.
                self._is_blind = True
                return Usage()
        if is_cut:
            raise RequestTooLong(
                f"the endpoint read only {billed:,} tokens of a prompt of about {estimate:,}, and "
                "dropped the rest. Raise its context length, which for Ollama is "
                "OLLAMA_CONTEXT_LENGTH"
            )
        return used

    @property
    def _counts_vary(self) -> bool:
        return len(self._estimates) > 1

    def _is_suspect(self, estimate: int, billed: int) -> bool:
        if self._is_blind or estimate < SMALLEST_CONTEXT:
            return False
        if billed < LEAST_TRUE_COUNT and not self._counts_vary:
            return False
        if billed < LOW_SHARE * estimate and estimate > self._whole_estimate:
            return True
        if billed < SMALLEST_CONTEXT or billed <= self._whole_count:
            return False
        is_round = any((billed + SLACK) % size <= 2 * SLACK for size in USUAL_MULTIPLES)
        is_ceiling = billed == max(self._estimates) and estimate != self._estimates[billed]
        return is_round or is_ceiling

    async def _probe(self, request: Request, estimate: int, billed: int) -> tuple[bool, Usage]:
        """The filler is new each time, so no cache has it, or what follows it."""
        filler = " ".join(str(100 + secrets.randbelow(900)) for _ in range(FILLER_WORDS))
        sampling = Sampling(PROBE_TOKENS, 0, request.sampling.temperature)
        used = Usage()
        if not self._counts_vary:
            short = Request((Message.of("user", filler),), sampling, request.seed)
            count, used = await self._bill(short)
            if count is None or count == billed:
                self._is_blind = True
                return False, used
            self._estimates[count] = estimate_prompt(short.messages)
        longer = _with_filler(request.messages, filler)
        count, more = await self._bill(Request(longer, sampling, request.seed, tools=request.tools))
        is_cut = count is not None and abs(count - billed) <= SLACK
        if not is_cut:
            self._whole_estimate = max(self._whole_estimate, estimate)
            self._whole_count = max(self._whole_count, billed)
        return is_cut, used + more


def _with_filler(messages: tuple[Message, ...], filler: str) -> tuple[Message, ...]:
    """Before the first turn, which is what an endpoint drops first."""
    first = next((i for i, message in enumerate(messages) if message.role != "system"), 0)
    longer = replace(messages[first], content=(Text(f"{filler}\n"), *messages[first].content))
    return (*messages[:first], longer, *messages[first + 1 :])
