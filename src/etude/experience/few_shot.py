"""Puts recalled cases into a prompt, and turns graded attempts into cases."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC

from etude.core.attempt import Attempt
from etude.core.messages import Message
from etude.core.task import Problem, Task
from etude.core.text import shortened
from etude.core.thinking import without_thinking
from etude.core.times import time_of
from etude.embed.encoder import Vectors
from etude.experience.memory import NEAR_COPY, Case, Memory, Query
from etude.strategies.context import StrategyContext
from etude.tasks.splitting import content_key

SHOWN = 2000
"""The most characters of a case's question, reply or answer."""
Examples = tuple[tuple[str, str], ...]
"""Questions, each with its reply."""


def question_in(messages: Sequence[Message]) -> str:
    return shortened("\n".join(m.text for m in messages if m.role == "user"), SHOWN)


def steps_of(attempt: Attempt) -> str:
    replies = (
        [m.in_words() for m in attempt.episode.replies] if attempt.episode else [attempt.reply]
    )
    return "\n".join(without_thinking(text).strip() for text in replies)


def seconds_of(task: Task | None, column: str | None) -> float | None:
    time = time_of(task, column)
    return None if time is None else time.replace(tzinfo=UTC).timestamp()


def case_of(task: Task, reply: str, right: bool, time: float | None, is_direct: bool) -> Case:
    """`is_direct` if a task's answer is the very reply that is wanted, as a label is."""
    answer = task.answer and shortened(task.answer, SHOWN)
    reply = shortened(reply, SHOWN)
    if is_direct and answer:
        reply, right = answer, True
    return Case(task.id, content_key(task), question_in(task.messages), reply, right, answer, time)


def _in_words(case: Case) -> str:
    lines = [f"A past task: {case.question}"]
    if case.reply:
        lines.append(f"{'This worked' if case.right else 'This was wrong'}: {case.reply}")
    if case.answer and not case.right:
        lines.append(f"The right answer: {case.answer}")
    return "\n".join(lines)


def with_cases(
    problem: Problem, cases: Sequence[Case], strategy_context: StrategyContext
) -> Problem:
    """Successes become earlier turns, the best last, which even small models imitate. The rest is
    told in the system prompt, and so is all where a reply alone does not show how a task was done.
    The worst cases are left out if the context is short."""
    cases, system = list(cases), [m for m in problem.messages[:1] if m.role == "system"]
    while cases and not strategy_context.has_room(
        [*(m.text for m in problem.messages), *map(_in_words, cases)]
    ):
        cases.pop()
    shown = [case for case in reversed(cases) if case.right and not strategy_context.kind]
    told = [
        strategy_context.inert(_in_words(case)) for case in reversed(cases) if case not in shown
    ]
    own = list(problem.messages[len(system) :])
    if told and strategy_context.kind == "agent":  # It may be given the last message alone.
        own[-1] = own[-1].with_text("\n\n".join([*told, own[-1].text]))
    elif told:
        system = [Message.of("system", "\n\n".join([*(m.text for m in system), *told]))]
    turns = [
        Message.of(role, strategy_context.inert(text))
        for case in shown
        for role, text in (("user", case.question), ("assistant", case.reply))
    ]
    return replace(problem, messages=(*system, *turns, *own))


@dataclass(frozen=True)
class FixedExamples:
    """The same for every problem. `is_blind` keeps a task's own example from it."""

    examples: Examples
    is_blind: bool = True

    async def __call__(
        self, problem: Problem, strategy_context: StrategyContext
    ) -> tuple[Problem, dict[str, float]]:
        own = question_in(problem.messages) if self.is_blind else None
        cases = [
            Case("", "", question, reply, right=True, answer=None, time=None)
            for question, reply in reversed(self.examples)
            if question != own
        ]
        return with_cases(problem, cases, strategy_context), {}


@dataclass(frozen=True)
class FewShotRetriever:
    """`is_blind` keeps a task's own case from it. Only a server does without that."""

    memory: Memory
    embed: Callable[[Sequence[str]], Vectors]
    shots: int
    by: str
    time_column: str | None = None
    answers_are_replies: bool = False
    is_blind: bool = True

    async def query(self, problem: Problem) -> Query:
        (vector,) = await asyncio.to_thread(self.embed, [question_in(problem.messages)])
        task = problem.setting or Task("", problem.messages)
        query = Query(vector, time=seconds_of(task, self.time_column))
        return replace(query, id=task.id, key=content_key(task)) if self.is_blind else query

    async def __call__(
        self, problem: Problem, strategy_context: StrategyContext
    ) -> tuple[Problem, dict[str, float]]:
        found = self.memory.recall(await self.query(problem), self.shots, self.by, problem.seed)
        notes = {"near_copy_share": float(any(near > NEAR_COPY for _, near in found))}
        return with_cases(problem, [case for case, _ in found], strategy_context), notes

    def case_of(self, task: Task, reply: str, right: bool, time: float) -> Case:
        return case_of(
            task, reply, right, time if self.time_column else None, self.answers_are_replies
        )

    async def learn(self, cases: Sequence[Case]) -> None:
        if cases:
            vectors = await asyncio.to_thread(self.embed, [case.question for case in cases])
            self.memory.correct(cases, vectors)
