"""How a chat request is put to the model: its prompt, its tools, and what its reply is held to."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace

from etude.constraints.base import AnswerFormat
from etude.constraints.calls import CallFormat, for_tools, tools_of
from etude.constraints.json_format import JsonFormat, for_response_format
from etude.constraints.text_formats import Pattern
from etude.core import calls
from etude.core.constraint import Constraint
from etude.core.errors import InputError
from etude.core.messages import ToolSpec
from etude.core.sampling import Completion, Finish
from etude.core.task import Task
from etude.core.thinking import thoughts
from etude.server.wire import ApiError, ChatRequest
from etude.tasks.shared_prompt import SharedPrompt

PROSE = r"[^\s{\[](?s:.*)"
"""A reply that does not begin as a call does."""


@dataclass(frozen=True)
class Asked:
    """
    Attributes:
        task: With all that the run puts before a chat.
        tools: Those that the model is offered in its own format.
        plain_tools: Those that are listed in the prompt instead, and called in plain JSON.
        has_own_form: Whether the client wants another form of reply than the run would give.
        hides_thinking: Whether the reply is to be JSON alone, from a local model that thinks.
    """

    task: Task
    constraint: Constraint | None
    tools: tuple[ToolSpec, ...]
    plain_tools: tuple[ToolSpec, ...]
    has_own_form: bool
    hides_thinking: bool

    def as_sent(self, made: Completion) -> Completion:
        if self.plain_tools and made.finish is Finish.STOP:
            found = calls.tool_calls_in(made.text)
            if found and {call.name for call in found} <= {t.name for t in self.plain_tools}:
                named = (replace(call, id=f"call_{uuid.uuid4().hex[:24]}") for call in found)
                return replace(made, text="", calls=tuple(named))
        return _without_thinking(made) if self.hides_thinking else made


@dataclass(frozen=True)
class Asker:
    """
    Attributes:
        answer_format: What replies are held to, unless a request asks for something else.
        answers_with_calls: Whether the run's tasks had calls for their answers.
    """

    prompt: SharedPrompt
    answer_format: AnswerFormat | None = None
    answers_with_calls: bool = False
    is_endpoint: bool = False
    thinks: bool = False

    def ask(self, request: ChatRequest, completion_id: str) -> Asked:
        """It may take a while to compile a schema."""
        are_plain = self.answers_with_calls or request.forces_call
        tools, plain_tools = ((), request.tool_specs) if are_plain else (request.tool_specs, ())
        task = self._task(request, completion_id, plain_tools)
        usual = self._constraint(self.answer_format, task)
        if request.forces_call:
            constraint = self._constraint(self._forced_call(request, task), task)
        elif request.wants_json:
            if plain_tools or (tools and not self.is_endpoint):
                raise ApiError(
                    400,
                    "A reply that is held to response_format cannot call a tool. Leave one of "
                    "them out, or set tool_choice to none or required.",
                    "response_format",
                )
            if self.is_endpoint:
                constraint = Constraint("", response_format=json.dumps(request.response_format))
            else:
                constraint = self._constraint(self._json(request), task)
        elif isinstance(self.answer_format, CallFormat) and self.answers_with_calls:
            constraint = self._constraint(_free_choice(request, self.answer_format), task)
        else:
            constraint = None if request.tool_specs else usual
        return Asked(
            task=task,
            constraint=constraint,
            tools=tools,
            plain_tools=plain_tools,
            has_own_form=bool(tools) or constraint != usual,
            hides_thinking=self.thinks and (request.wants_json or request.forces_call),
        )

    def _task(self, request: ChatRequest, completion_id: str, tools: tuple[ToolSpec, ...]) -> Task:
        """One without the field gets the run's tools, if all its rows had the same."""
        fields = {}
        try:
            if tools or (self.answers_with_calls and request.tool_choice == "none"):
                fields[calls.FIELD] = [calls.as_tool(tool.as_dict()) for tool in tools]
            return self.prompt.apply(Task(completion_id, request.chat, fields=fields))
        except ValueError as error:
            raise ApiError(400, f"The model cannot be shown this chat: {error}.") from None

    def _constraint(self, answer_format: AnswerFormat | None, task: Task) -> Constraint | None:
        if answer_format is None:
            return None
        constraint = answer_format.constraint_for(task.messages, tools_of(task))
        is_unsendable = self.is_endpoint and constraint and constraint.json_schema is None
        return None if is_unsendable else constraint

    def _forced_call(self, request: ChatRequest, task: Task) -> JsonFormat:
        """Only a model that has learned to make several calls at once may."""
        learned, name = self.answer_format, request.forced_name
        has_learned = isinstance(learned, CallFormat) and learned.parallel
        parallel = has_learned and request.parallel_tool_calls and name is None
        try:
            return for_tools(tools_of(task), name, parallel=parallel, learned=learned)
        except InputError as error:
            raise ApiError(400, str(error), "tool_choice") from None

    def _json(self, request: ChatRequest) -> JsonFormat | None:
        """The run's own format, where that meets the request too."""
        try:
            wanted = for_response_format(request.response_format)
        except InputError as error:
            raise ApiError(400, str(error), "response_format") from None
        own = self.answer_format
        if wanted is None or not isinstance(own, JsonFormat):
            return wanted
        takes_any_object = request.response_format["type"] == "json_object"
        is_met = own.is_object if takes_any_object else own.schema == wanted.schema
        return own if is_met else wanted


def _free_choice(request: ChatRequest, learned: CallFormat) -> AnswerFormat:
    """Words may follow a tool's result, or the client's loop could never end."""
    if request.tool_choice == "none":
        return Pattern(PROSE)
    return replace(
        learned,
        parallel=learned.parallel and request.parallel_tool_calls,
        or_prose=learned.or_prose or request.messages[-1].role == "tool",
    )


def _without_thinking(made: Completion) -> Completion:
    """The JSON is left as it is, since its strings may hold the marks of thinking too."""
    with suppress(ValueError, RecursionError):
        json.loads(made.text)
        return made
    if (thought := next(thoughts(made.text), None)) is None:
        return made
    text = made.text[thought.end :].lstrip()
    hidden, tokens = len(made.text) - len(text), list(made.tokens)
    while tokens and hidden > 0:
        hidden -= len(tokens.pop(0).text)
    return replace(made, text=text, tokens=tuple(tokens))
