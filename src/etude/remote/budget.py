"""Estimates what requests will cost, and stops them at a cap."""

import asyncio
import math
from collections.abc import Sequence

from etude.core.errors import CapReached, RequestTimedOut
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Request, Sampler

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 8
TEMPLATE_TOKENS = 64
TOKENS_PER_IMAGE = 1600


def estimate_text(text: str) -> int:
    """A rule of thumb for English prose. An endpoint's tokenizer is not known."""
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def estimate_prompt(messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> int:
    texts = [*(m.in_words() for m in messages), *(str(tool.as_dict()) for tool in tools)]
    of_images = TOKENS_PER_IMAGE * sum(len(message.images) for message in messages)
    return of_images + sum(estimate_text(text) + TOKENS_PER_MESSAGE for text in texts)


class CappedSampler:
    """Sends a request only if the most that it could cost still fits under the cap."""

    def __init__(self, sampler: Sampler, cap: int, spent: int) -> None:
        self._sampler, self._cap = sampler, cap
        self._spent, self._reserved = spent, 0
        self._settled = asyncio.Event()

    async def sample(self, request: Request) -> list[Completion]:
        prompt = (
            BYTES_PER_TOKEN * estimate_prompt(request.messages, request.tools) + TEMPLATE_TOKENS
        )
        prompt += sum(len(message.echo) for message in request.messages)
        most = request.n * (prompt + request.sampling.max_tokens)  # A token holds a byte or more.
        while self._spent + self._reserved + most > self._cap:
            if not self._reserved:
                raise CapReached(
                    f"Stopped at the token cap: {self._spent:,} of {self._cap:,} are used, and the "
                    f"next request could take {most:,}."
                )
            self._settled.clear()
            await self._settled.wait()
        self._reserved += most
        try:
            completions = await self._sampler.sample(request)
            self._spent += sum(completion.usage.total for completion in completions)
            return completions
        except RequestTimedOut:
            self._spent += most
            raise
        finally:
            self._reserved -= most
            self._settled.set()
