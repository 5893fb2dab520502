"""A set of tools, as an environment for the tool loop."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from etude.core.credentials import without_known_keys
from etude.core.env import EnvFailed, StepResult
from etude.core.errors import InputError
from etude.core.messages import Message, Text, ToolCall, ToolSpec
from etude.core.task import Problem
from etude.core.text import shortened
from etude.core.times import now, time_of
from etude.tools.base import AS_OF, BadCall, Call, Session, Tool
from etude.tools.graph import Graph
from etude.tools.library import SEARCH, Library

CALLS_A_TURN = 8
ERROR = "Error: "


@dataclass(frozen=True)
class ToolSource:
    """What one value of `--tools` gives.

    Attributes:
        name: That value.
        library: With `graph`, what its tools read, for the strategies that read it themselves.
    """

    tools: Sequence[Tool]
    name: str = ""
    library: Library | None = None
    graph: Graph | None = None


class Toolbox:
    """The `EnvFactory` of a set of tools. Each attempt opens its own tools, on first use."""

    def __init__(
        self,
        sources: Sequence[ToolSource],
        longest_result: int,
        time_column: str | None = None,
        *,
        is_dealt_out: bool = False,
    ) -> None:
        """Where only its `parts` will be used, tools of different sources may share a name."""
        tools = [tool for source in sources for tool in source.tools]
        twice = [name for name, n in Counter(t.spec.name for t in tools).items() if n > 1]
        if twice and not is_dealt_out:
            raise InputError(f"Two tools are named {twice[0]}.")
        self.by_name, self.longest_result = {t.spec.name: t for t in tools}, longest_result
        self.sources, self._time_column = sources, time_column
        self.tools = tuple(tool.spec for tool in tools)
        self.irreversible = tuple(tool.spec.name for tool in tools if not tool.is_replayable)
        self.library = next((source.library for source in sources if source.library), None)
        self.graph = next((source.graph for source in sources if source.graph), None)

    def takes(self, call: ToolCall) -> bool:
        """Whether it has the arguments that its tool needs. Nothing is run."""
        try:
            tool, arguments = self.read(call)
            tool.check({name: value for name, value in arguments.items() if name != AS_OF})
        except BadCall:
            return False
        return arguments.keys() >= set(tool.spec.parameters.get("required", ()))

    def read(self, call: ToolCall) -> tuple[Tool, dict[str, Any]]:
        try:
            arguments = call.values()
        except ValueError as error:
            raise BadCall(f"the call cannot be read: {error}") from None
        if (tool := self.by_name.get(call.name)) is None:
            raise BadCall(f"there is no tool {call.name!r:.60}, only {', '.join(self.by_name)}")
        return tool, arguments["properties"] if _copies_schema(arguments, tool.spec) else arguments

    def parts(self) -> list["Toolbox"]:
        """One for each source."""
        return [Toolbox([each], self.longest_result, self._time_column) for each in self.sources]

    def env(self, problem: Problem) -> "_ToolEnv":
        return _ToolEnv(
            self, Session(problem.setting), time_of(problem.setting, self._time_column) or now()
        )


class _ToolEnv:
    def __init__(self, box: Toolbox, session: Session, time: datetime) -> None:
        self._box, self._session, self._time = box, session, time
        self._stack, self.notes = session.stack, session.notes
        self._open: dict[str, Call] = {}
        self._turns: list[Sequence[ToolCall]] = []
        self._searched: dict[str, str] = {}

    async def begin(self) -> Message:
        return Message.of("user", "")

    async def react(self, reply: Message) -> StepResult:
        """Calls run in order, since one may build on another. A reply with none is the answer."""
        results, failed = [], 0
        self._turns.append(reply.calls[:CALLS_A_TURN])
        for place, call in enumerate(reply.calls):
            try:
                if place >= CALLS_A_TURN:
                    raise BadCall(f"only {CALLS_A_TURN} calls are run in one turn")
                text = await self._call(call)
            except BadCall as error:
                text, failed = f"{ERROR}{error}", failed + 1
            text = without_known_keys(text)
            text = shortened(text, self._box.longest_result).encode(errors="replace").decode()
            results.append(Message("tool", (Text(text),), call_id=call.id))
        return StepResult(tuple(results), is_over=not results, failed_calls=failed)

    async def _call(self, call: ToolCall) -> str:
        tool, arguments = self._box.read(call)
        if tool.takes_time:  # Whatever the model has said.
            arguments[AS_OF] = self._time
        if call.name != SEARCH:
            if self._box.library is None:  # Someone's own search may read what this changes.
                self._searched.clear()
            return await self._run(tool, arguments)
        if (key := repr(sorted(arguments.items()))) not in self._searched:
            self._searched[key] = await self._run(tool, arguments)
        return self._searched[key]

    async def _run(self, tool: Tool, arguments: dict[str, Any]) -> str:
        name = tool.spec.name
        try:
            if name not in self._open:
                self._open[name] = await self._stack.enter_async_context(tool.open(self._session))
            return await self._open[name](arguments)
        except EnvFailed as error:
            raise EnvFailed(f"the tool {name} broke: {error}") from None

    async def undo(self) -> None:
        """Starts afresh, and makes the earlier calls again."""
        if self._turns.pop():
            await self.close()
            self.notes.clear()
            for call in (call for turn in self._turns for call in turn):
                with suppress(BadCall):
                    await self._call(call)

    async def close(self) -> None:
        self._open, self._searched = {}, {}
        self._session.shared.clear()
        await self._stack.aclose()


def _copies_schema(arguments: dict[str, Any], spec: ToolSpec) -> bool:
    """Small models put their values under `properties`, as the schema that they were shown does."""
    has_own = "properties" in spec.parameters.get("properties", ())
    is_wrapped = arguments.keys() <= {"properties", "type", "required"}
    return is_wrapped and isinstance(arguments.get("properties"), dict) and not has_own
