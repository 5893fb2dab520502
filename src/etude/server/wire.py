"""OpenAI's chat API, read into etude's types and written back. A field is honoured or refused."""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from etude.core.echo import echo_of, with_echo
from etude.core.images import Image
from etude.core.messages import Message, Text, ToolCall, ToolSpec
from etude.core.sampling import Completion, Finish, Token, Usage

MAX_CHOICES, MAX_MESSAGES, MAX_TOOLS, MAX_STOPS = 128, 10_000, 512, 16
MAX_IMAGES, MAX_PIXELS = 16, 26_000_000
"""In a request. Its images have equal shares of the pixels."""
Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @property
    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error"}
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = kinds.get(self.status, usual)
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {name: each for name, each in value.items() if each is not None}


class _Loose(_Body):
    """Clients send back what they were sent, with whatever their library has added."""

    model_config = ConfigDict(extra="ignore")


class _Url(_Loose):
    url: str


class _Part(_Loose):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: _Url | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type not in self.model_fields_set:
            raise ValueError(f"a part of the type {self.type} needs the field {self.type}")
        return self

    def part(self, most_pixels: int) -> Text | Image:
        """The server fetches no address and reads no path for a client."""
        if self.type == "text" or self.image_url is None:
            return Text(self.text)
        try:
            return Image.from_url(self.image_url.url, most_pixels)
        except ValueError as error:
            raise ApiError(400, f"image_url: {error}.", "messages") from None


class _Function(_Loose):
    name: str
    arguments: str = ""
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class _Echoed(_Loose):
    """What an endpoint behind this server may have written into a turn, and wants back."""

    extra_content: Any = None
    provider_specific_fields: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    thinking_blocks: Any = None

    @property
    def echoed(self) -> dict[str, Any]:
        given = self.model_fields_set
        return {name: getattr(self, name) for name in _Echoed.model_fields if name in given}


class _Tool(_Echoed):
    type: Literal["function"] = "function"
    function: _Function
    id: str = ""


class _Turn(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[_Part] | str = ""
    tool_calls: list[_Tool] = []
    tool_call_id: str = ""

    @property
    def images(self) -> int:
        return 0 if isinstance(self.content, str) else sum(p.type != "text" for p in self.content)

    def message(self, most_pixels: int) -> Message:
        if self.images and isinstance(self.content, list):
            if self.role != "user":
                raise ApiError(400, "Only a user's message may have an image.", "messages")
            return Message("user", tuple(each.part(most_pixels) for each in self.content))
        if isinstance(self.content, str):
            text = self.content
        else:
            text = "\n".join(part.text for part in self.content)
        calls = tuple(
            ToolCall(call.function.name, call.function.arguments, call.id)
            for call in self.tool_calls
        )
        role = "system" if self.role == "developer" else self.role
        echo = echo_of(self.echoed, {call.id: call.echoed for call in self.tool_calls})
        if role != "assistant":  # Only a model's own turns have fields to send back.
            echo = ""
        return Message(role, (Text(text),), calls, self.tool_call_id, echo=echo)


class _Streaming(_Loose):
    include_usage: bool = False


class ChatRequest(_Body):
    """A request for a chat completion."""

    messages: list[_Turn] = Field(min_length=1, max_length=MAX_MESSAGES)
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    max_completion_tokens: int | None = Field(None, ge=1, le=1_000_000)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: Annotated[list[Stop], Field(max_length=MAX_STOPS)] | Stop = []
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    stream: bool = False
    stream_options: _Streaming = _Streaming()
    tools: list[_Tool] = Field([], max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    response_format: dict[str, Any] = {"type": "text"}
    # Taken only with the value that asks for nothing.
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)
    logit_bias: dict[str, float] = Field({}, max_length=0)
    modalities: list[Literal["text"]] = []
    # These have no bearing on a reply.
    prompt_cache_key: str = ""
    safety_identifier: str = ""
    service_tier: str = ""
    model: str = ""
    user: str = ""
    metadata: dict[str, Any] = {}
    store: bool | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if self.forces_call and not self.tools:
            raise ValueError("tool_choice asks for a call, and there are no tools")
        return self

    @cached_property
    def chat(self) -> tuple[Message, ...]:
        if (images := sum(turn.images for turn in self.messages)) > MAX_IMAGES:
            raise ApiError(400, f"A request may have {MAX_IMAGES} images at most.", "messages")
        return tuple(turn.message(MAX_PIXELS // max(1, images)) for turn in self.messages)

    @property
    def tool_specs(self) -> tuple[ToolSpec, ...]:
        functions = [tool.function for tool in self.tools if self.tool_choice != "none"]
        return tuple(ToolSpec(f.name, f.description, f.parameters) for f in functions)

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def forced_name(self) -> str | None:
        return self.tool_choice.function.name if isinstance(self.tool_choice, _Tool) else None

    @property
    def wants_json(self) -> bool:
        return bool(self.response_format.get("type", "text") != "text")

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    @property
    def token_limit(self) -> int | None:
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)

    @property
    def top(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def allowed(self, made: Completion) -> Completion:
        return made if self.parallel_tool_calls else replace(made, calls=made.calls[:1])


class AgentRequest(ChatRequest):
    """An agent is sampled as its run says, so what cannot be honoured is left aside."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ignored = {"frequency_penalty", "presence_penalty", "logit_bias", "response_format"}
        if value.get("tool_choice") != "none":
            ignored.add("tool_choice")
        return {name: each for name, each in value.items() if name not in ignored}


class Grade(_Body):
    """Feedback on a reply."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    index: int = Field(0, ge=0, lt=MAX_CHOICES)
    correct: StrictBool | None = None
    answer: str | None = Field(None, pattern=r"\S")
    kind: str = ""

    @field_validator("answer", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.correct is None and self.answer is None:
            raise ValueError("give correct, the right answer, or both")
        return self


B = TypeVar("B", bound=_Body)


def parse(kind: type[B], body: bytes) -> B:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
    place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))[:200]
    why = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        why = "This server does not support it"
    raise ApiError(400, f"{place}: {why}." if place else f"{why}.", place or None)


@dataclass(frozen=True)
class Choice:
    """`more` holds etude's own fields, such as `confidence`. A refusal is text where the client
    expects JSON, which its library must then not parse."""

    made: Completion
    more: Mapping[str, Any] = field(default_factory=dict)
    is_refusal: bool = False


@dataclass(frozen=True)
class Delta:
    """More of a choice's text, and the tokens that make it."""

    index: int
    text: str
    tokens: Sequence[Token] = ()


@dataclass(frozen=True)
class Outcome:
    choices: Sequence[Choice]
    usage: Usage


class ResponseWriter:
    """Writes the response to one request, whole or as the chunks of a stream."""

    def __init__(self, request: ChatRequest, model: str) -> None:
        self.id = f"chatcmpl-{uuid.uuid4().hex}"
        self._request = request
        self._head = {"id": self.id, "created": int(time.time()), "model": model}
        self._sent: dict[int, tuple[int, int]] = {}
        """The characters and the tokens of each choice."""

    def whole(self, outcome: Outcome) -> dict[str, Any]:
        choices = []
        for index, choice in enumerate(outcome.choices):
            message = _turn(choice.made)
            if choice.made.calls:
                message["content"] = message["content"].strip() or None
            if choice.is_refusal:
                message |= {"content": None, "refusal": choice.made.text}
            logprobs = self._logprobs(_visible(choice.made))
            choices.append({"index": index, "message": message, **logprobs, **_ending(choice)})
        return self._body(
            "chat.completion", choices, usage=_usage(outcome.usage), **outcome.choices[0].more
        )

    def chunk_of(self, delta: Delta) -> dict[str, Any]:
        fields = {"content": delta.text}
        if delta.index not in self._sent:
            fields["role"] = "assistant"
        characters, tokens = self._sent.get(delta.index, (0, 0))
        self._sent[delta.index] = characters + len(delta.text), tokens + len(delta.tokens)
        return self._chunk(delta.index, fields, finish_reason=None, **self._logprobs(delta.tokens))

    def rest(self, outcome: Outcome) -> list[dict[str, Any]]:
        """The chunks for all that `chunk_of` has not sent."""
        chunks = []
        for index, choice in enumerate(outcome.choices):
            characters, tokens = self._sent.get(index, (0, 0))
            left = Delta(index, choice.made.text[characters:], _visible(choice.made)[tokens:])
            if choice.is_refusal:
                refusal = {"role": "assistant", "refusal": left.text}
                chunks.append(self._chunk(index, refusal, finish_reason=None))
            elif left.text or index not in self._sent or (left.tokens and self._request.logprobs):
                chunks.append(self.chunk_of(left))
            more = {k: v for k, v in _turn(choice.made).items() if k not in ("role", "content")}
            for place, call in enumerate(more.get("tool_calls", ())):
                call["index"] = place
            if more:
                chunks.append(self._chunk(index, more, finish_reason=None))
            last = self._chunk(index, {}, **_ending(choice))
            if index == 0:  # As in a whole response, its own fields are also at the top.
                last.update(choice.more)
            chunks.append(last)
        if self._request.stream_options.include_usage:
            chunks.append(self._body("chat.completion.chunk", [], usage=_usage(outcome.usage)))
        return chunks

    def _chunk(self, index: int, delta: dict[str, Any], **more: Any) -> dict[str, Any]:
        return self._body("chat.completion.chunk", [{"index": index, "delta": delta, **more}])

    def _body(self, kind: str, choices: list[Any], **more: Any) -> dict[str, Any]:
        return {**self._head, "object": kind, "choices": choices, **more}

    def _logprobs(self, tokens: Sequence[Token]) -> dict[str, Any]:
        if not self._request.logprobs:
            return {"logprobs": None}
        return {"logprobs": {"content": [_logprob(token) for token in tokens]}}


def _turn(made: Completion) -> dict[str, Any]:
    return with_echo(made.message.as_dict(), made.echo)


def _ending(choice: Choice) -> dict[str, Any]:
    if choice.made.finish is Finish.LENGTH:
        reason = "length"
    elif choice.made.calls:
        reason = "tool_calls"
    else:
        reason = "stop"
    return {"finish_reason": reason, **choice.more}


def _visible(made: Completion) -> Sequence[Token]:
    """Without the end token, and those of a stop text."""
    if made.calls or made.finish is Finish.LENGTH:
        return made.tokens
    starts = accumulate((len(token.text) for token in made.tokens), initial=0)
    return [
        token for token, start in zip(made.tokens, starts, strict=False) if start < len(made.text)
    ]


def _logprob(token: Token) -> dict[str, Any]:
    def entry(text: str, logprob: float) -> dict[str, Any]:
        return {
            "token": text,
            "logprob": max(logprob, -9999.0),
            "bytes": list(text.encode(errors="replace")),
        }

    return entry(token.text, token.logprob) | {"top_logprobs": [entry(*each) for each in token.top]}


def _usage(usage: Usage) -> dict[str, int]:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.total,
    }
