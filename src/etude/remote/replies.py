"""From what an endpoint sends, whole or in chunks, to completions."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from etude.core.errors import RequestFailed, RequestRefused
from etude.core.messages import ToolCall
from etude.core.sampling import Completion, Finish, Request, Token, Usage, derive_seed
from etude.remote.budget import estimate_prompt, estimate_text

LEAST_LOGPROB = -9999.0
"""OpenAI's stand-in for minus infinity."""


@dataclass
class _Draft:
    texts: list[str] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    calls: dict[int, list[str]] = field(default_factory=lambda: defaultdict(lambda: ["", "", ""]))
    finish: str | None = None

    def add(self, choice: Any, message: Any) -> list[Token]:
        """Returns what is new, for a watcher."""
        content = message.content or ""
        text = "".join(p.get("text", "") for p in content) if isinstance(content, list) else content
        self.texts.append("" + text)
        self.finish = choice.finish_reason or self.finish
        for place, call in enumerate(message.tool_calls or ()):
            index = getattr(call, "index", None)
            parts, values = self.calls[place if index is None else index], call.function.arguments
            parts[0] += call.function.name or ""
            parts[1] += values if isinstance(values, str) else json.dumps(values) if values else ""
            parts[2] = call.id or parts[2]
        scored = [
            Token(
                t.token,
                _finite(t.logprob),
                tuple((o.token, _finite(o.logprob)) for o in t.top_logprobs or ()),
            )
            for t in getattr(choice.logprobs, "content", None) or ()
        ]
        self.tokens += scored
        if not scored:
            return [Token(text)] if text else []
        return [replace(token, text="" if i else text) for i, token in enumerate(scored)]

    def completion(self, seed: int) -> Completion:
        if self.finish in ("error", "content_filter"):
            kind = RequestFailed if self.finish == "error" else RequestRefused
            raise kind(f"it ended the reply with {self.finish}")
        calls = tuple(
            ToolCall(name, values, identity or f"call_{derive_seed(seed, place):x}")
            for place, (name, values, identity) in self.calls.items()
        )
        finish = {"length": Finish.LENGTH, "halted": Finish.HALTED}.get(self.finish or "")
        return Completion(
            "".join(self.texts),
            finish or Finish.STOP,
            logprobs=tuple(token.logprob for token in self.tokens),
            calls=calls,
            tokens=tuple(self.tokens),
        )


def _finite(logprob: float | None) -> float:
    return LEAST_LOGPROB if logprob is None else max(LEAST_LOGPROB, logprob)


@dataclass(frozen=True)
class Reply:
    """`prompt_count` is the tokens that the endpoint says it read, if it says."""

    completions: list[Completion]
    prompt_count: int | None


def from_response(response: Any, request: Request) -> Reply:
    try:
        drafts = [_Draft() for _ in response.choices]
        for draft, choice in zip(drafts, response.choices, strict=True):
            draft.add(choice, choice.message)
    except (AttributeError, TypeError):
        drafts = []
    return _billed(drafts, getattr(response, "usage", None), request)


async def from_stream(stream: Any, request: Request, index: int) -> Reply:
    """Of one reply. Closing the stream is what stops the endpoint."""
    assert request.watch is not None
    draft, usage = _Draft(), None
    async with stream:
        async for chunk in stream:
            usage = chunk.usage or usage
            tokens = [t for choice in chunk.choices or () for t in draft.add(choice, choice.delta)]
            if any(request.watch(index, token) for token in tokens):
                draft.finish = "halted"
                break
    if draft.finish is None:
        raise RequestFailed("its stream broke off")
    return _billed([draft], usage, request)


def _billed(drafts: list[_Draft], reported: Any, request: Request) -> Reply:
    """The first one carries the whole request's usage, estimated if the endpoint gave none."""
    if not drafts:
        raise RequestFailed("its reply is not a chat completion")
    first, *rest = made = [draft.completion(request.seed) for draft in drafts]
    billed = [getattr(reported, f"{part}_tokens", None) for part in ("prompt", "completion")]
    written = sum(len(each.tokens) or estimate_text(each.message.in_words()) for each in made)
    guessed = [estimate_prompt(request.messages, request.tools), written]
    usage = Usage(*(b if isinstance(b, int) else g for b, g in zip(billed, guessed, strict=True)))
    if isinstance(total := getattr(reported, "total_tokens", None), int) and total > usage.total:
        usage = Usage(usage.prompt, total - usage.prompt)  # Some count thinking only there.
    prompt_count = billed[0] if isinstance(billed[0], int) else None
    return Reply([replace(first, usage=usage), *rest], prompt_count)
