"""SFR-DeepResearch's loop: each step is a fresh user turn, and the model cleans its record."""

import json
from dataclasses import replace

from etude.core.env import StepResult
from etude.core.errors import PromptTooLong
from etude.core.messages import Message, Text, ToolCall, ToolSpec, with_addition
from etude.core.sampling import Completion, Sampler
from etude.core.task import Problem
from etude.core.text import shortened
from etude.strategies.acting import LAST_TURN, EpisodeRunner, Turn
from etude.strategies.context import StrategyContext

CONTEXT = 8192
LARGEST_RESULT = 1024
FRAMING = 128
"""Tokens for the template and its instruction on tools."""
REFUSALS = 2
"""After so many calls on a full record, its oldest entries are dropped."""
CLEAN = ToolSpec(
    "clean_memory",
    "Replaces the record of earlier calls with your own notes.",
    {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]},
)
HEADING = "Your calls so far, and their results:"
FULL = "The record is full. Answer, or call clean_memory with all that you still need."


def record_budget(context: int, framing: int, reply: int, largest_result: int) -> int:
    return context - framing - reply - largest_result


class SelfCleaning(EpisodeRunner):
    """The record holds calls and results, and no earlier reasoning."""

    def __init__(
        self, strategy_context: StrategyContext, problem: Problem, sampler: Sampler, context: int
    ) -> None:
        super().__init__(strategy_context, problem, sampler)
        self.tools += (CLEAN,)
        described = [json.dumps(tool.as_dict()) for tool in self.tools]
        fixed = [*(message.text for message in problem.messages), *described, HEADING, FULL]
        framing = FRAMING + sum(map(strategy_context.count, fixed))
        context = min(context, strategy_context.context or context)
        reply = strategy_context.sampling.max_tokens
        self._largest = min(LARGEST_RESULT, (context - framing - reply) // 2)
        self._budget = record_budget(context, framing, reply, self._largest)
        self._room = (
            f"the question and tools take {framing:,} of {context:,}, and a reply {reply:,}"
        )
        self._record: list[str] = []
        self._refusals = 0

    @property
    def _is_full(self) -> bool:
        return self.strategy_context.count("\n\n".join(self._record)) > self._budget

    def context(self) -> tuple[Message, ...]:
        if not self._record:
            return self.prompt
        closing = ""
        if len(self.turns) + 1 == self.strategy_context.turns:
            closing = LAST_TURN
        elif self._is_full:
            closing = FULL
        return with_addition(self.prompt, HEADING, *self._record, closing)

    def findings(self) -> list[str]:
        return self._record

    async def take_turn(self) -> Turn:
        if self._largest < 16:
            raise PromptTooLong(f"sfr has no room for a record, in tokens: {self._room}")
        if self._refusals >= REFUSALS:
            while self._is_full:
                del self._record[0]
            self._refusals, self.compactions = 0, self.compactions + 1
        return await super().take_turn()

    async def react(self, made: Completion) -> StepResult:
        if len(self.turns) + 1 == self.strategy_context.turns or not made.calls:
            return await super().react(made)
        if notes := [text for text in map(_notes, made.calls) if text is not None]:
            self._record = [self._within(f"Your notes: {notes[-1]}", self._budget)]
            self._refusals, self.compactions = 0, self.compactions + 1
            return _answering(made, "The record is now your notes.", failed=False)
        if self._is_full:
            self._refusals += 1
            return _answering(made, f"Error: {FULL}", failed=True)
        if any(call.name == CLEAN.name for call in made.calls):
            seen = _answering(made, "Error: content must be text.", failed=True)
        else:
            seen = await super().react(made)
        share, entries = self._largest // len(made.calls), []
        for call, result in zip(made.calls, seen.messages, strict=False):
            asked = self._within(f"{call.name}({call.arguments})", share // 3)
            room = share - self.strategy_context.count(asked) - 4
            entries.append(f"{asked}\n{self._within(result.text, room)}")
        self._record.append(self._within("\n\n".join(entries), self._largest))
        return seen

    def _within(self, text: str, tokens: int) -> str:
        """Without its middle, which is marked where there is room for that."""
        most, kept = len(text), text
        while most and (size := self.strategy_context.count(kept)) > tokens:
            most = max(0, most * tokens // (size + 1))
            kept = shortened(text, most) if most > 8 else text[:most]
        return kept


def _notes(call: ToolCall) -> str | None:
    try:
        content = call.values().get("content") if call.name == CLEAN.name else None
    except ValueError:
        return None
    return content if isinstance(content, str) else None


def _answering(made: Completion, text: str, *, failed: bool) -> StepResult:
    result = Message("tool", (Text(text),))
    results = tuple(replace(result, call_id=call.id) for call in made.calls)
    return StepResult(results, failed_calls=len(results) if failed else 0)
