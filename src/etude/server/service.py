"""Answers chat requests as a run does, says how sure it is, and takes feedback."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from etude.checkers.abstaining import ABSTENTION
from etude.checkers.exact import normalise
from etude.core.attempt import Attempt
from etude.core.messages import Message
from etude.core.sampling import (
    Completion,
    Finish,
    Request,
    Sampler,
    Sampling,
    Token,
    Usage,
    until_stop,
)
from etude.core.task import Problem, Task
from etude.core.text import excerpt
from etude.core.waiting import together
from etude.experience.confidence_model import ConfidenceModel
from etude.experience.evidence import logprobs_of
from etude.experience.findings import Calibration
from etude.server.app import OnDelta
from etude.server.lines import LineByLine
from etude.server.replies import RecentReplies
from etude.server.wire import ApiError, ChatRequest, Choice, Delta, Grade, Outcome
from etude.store.feedback import Served
from etude.strategies.context import StrategyContext
from etude.strategies.polling import alone, reseeded
from etude.strategies.table import make_strategy
from etude.tasks.shared_prompt import SharedPrompt

LEAST_TEMPERATURE = 0.01
"""A lower temperature is taken as 0."""


class TokenStreamer:
    """Passes text on as it is sampled, except what may turn out to begin a stop text."""

    def __init__(self, on_delta: OnDelta, stops: Sequence[str]) -> None:
        self._on_delta, self._stops = on_delta, stops
        self._held: dict[int, str | None] = {}
        self._tokens: dict[int, list[Token]] = defaultdict(list)

    def __call__(self, index: int, token: Token) -> bool:
        held = self._held.get(index, "")
        if held is None:  # This reply has reached a stop text.
            return False
        held += token.text
        safe = until_stop(held, self._stops)
        end = next((i for i in range(len(safe)) if self._may_stop(safe[i:])), len(safe))
        self._held[index] = held[end:] if safe == held else None
        self._tokens[index].append(token)
        if end:
            self._on_delta(Delta(index, held[:end], self._tokens.pop(index)))
        return False

    def _may_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)


@dataclass(frozen=True)
class ChatService:
    """The backend of `etude serve`.

    Attributes:
        fingerprint: Stands for this way of answering, in the feedback.
        extract: The answer in a reply, as it would be written in a task file.
        can_stream: Whether the sampler's tokens are those of its final reply.
        kinds: Those that feedback may have, if the run checks only some.
    """

    name: str
    sampler: Sampler
    strategy_context: StrategyContext
    strategy: str
    prompt: SharedPrompt
    fingerprint: str
    extract: Callable[[str, Task], str | None]
    replies: RecentReplies | None = None
    confidence_model: ConfidenceModel | None = None
    calibration: Calibration | None = None
    screen: Callable[[str], Awaitable[float | None]] | None = None
    can_stream: bool = True
    labels: Sequence[str] = ()
    kinds: Sequence[str] = ()
    learn: Callable[[Sequence[Served]], Awaitable[None]] | None = None

    async def answer(
        self, request: ChatRequest, completion_id: str, on_delta: OnDelta | None
    ) -> Outcome:
        chat = request.chat
        task = self.prompt.apply(Task(completion_id, chat))
        seed = secrets.randbits(63) if request.seed is None else request.seed
        problem = Problem(task.messages, seed, task)
        sampling = self._sampling(request)
        if self._is_single_call(request):
            attempts = await self._once(request, problem, sampling, on_delta)
            usage = Usage(attempts[0].usage.prompt, sum(a.usage.completion for a in attempts))
        else:
            attempts = await self._by_strategy(request, problem, sampling)
            usage = sum((attempt.usage for attempt in attempts), Usage())
        asked = {"ill_posed": await self.screen(task.prompt)} if self.screen else {}
        are_usual = [self._is_usual(request, task, sampling, attempt) for attempt in attempts]
        choices = await together(
            self._choice(request, problem, attempt, asked, is_usual)
            for attempt, is_usual in zip(attempts, are_usual, strict=True)
        )
        if self.replies is not None:
            served = [
                Served(
                    id=completion_id,
                    choice=index,
                    messages=chat,
                    reply=attempt.reply,
                    is_whole=_is_final(attempt),
                    logprobs=logprobs_of(attempt),
                    mark=self.fingerprint if are_usual[index] else "",
                    is_withheld=bool(choice.more.get("abstained")),
                )
                for index, (attempt, choice) in enumerate(zip(attempts, choices, strict=True))
            ]
            await asyncio.to_thread(self.replies.add, served, request.store)
        return Outcome(choices, usage)

    def _sampling(self, request: ChatRequest) -> Sampling:
        usual = self.strategy_context.sampling
        temperature = usual.temperature if request.temperature is None else request.temperature
        return Sampling(
            max_tokens=request.token_limit or usual.max_tokens,
            temperature=temperature if temperature >= LEAST_TEMPERATURE else 0.0,
            top_p=request.top_p,
        )

    def _is_single_call(self, request: ChatRequest) -> bool:
        """A client that brings tools runs its own loop."""
        return bool(request.tool_specs) or self.strategy == "once"

    def _is_usual(
        self, request: ChatRequest, task: Task, sampling: Sampling, attempt: Attempt
    ) -> bool:
        """Whether the run would have replied so by itself."""
        usual = self.strategy_context.sampling
        longest = max((len(c.ids) or c.usage.completion for c in attempt.completions), default=0)
        is_within = not attempt.truncated and longest <= usual.max_tokens
        is_alike = replace(sampling, max_tokens=usual.max_tokens) == usual
        has_own_system = _system_of(task.messages) != _system_of(self.prompt.messages)
        has_own = request.tool_specs or request.stops or has_own_system
        return (sampling == usual or (is_alike and is_within)) and not has_own

    @property
    def _sampler(self) -> Sampler:
        if self.confidence_model is None:
            return self.sampler
        return self.confidence_model.watching(self.sampler)

    async def _once(
        self, request: ChatRequest, problem: Problem, sampling: Sampling, on_delta: OnDelta | None
    ) -> list[Attempt]:
        context, task = self.strategy_context, problem.setting
        assert task is not None
        has_tools = bool(request.tool_specs)
        until_run_on = not (has_tools or context.kind) and context.stops_at_run_on(task)

        # Text that is sent cannot be taken back, so a reply that may yet change is sent whole.
        may_abstain = self.calibration is not None and self.calibration.max_error is not None
        may_change = has_tools or may_abstain or (request.stops and request.logprobs)
        streamer = None
        if on_delta is not None and self.can_stream and not may_change:
            if until_run_on:
                on_delta = LineByLine(on_delta, task.prompt)
            streamer = TokenStreamer(on_delta, request.stops)

        if context.recall is not None:
            problem, _ = await context.recall(problem, replace(context, sampling=sampling))
        to_sample = Request(
            messages=problem.messages,
            sampling=sampling,
            seed=problem.seed,
            n=request.n,
            tools=request.tool_specs,
            stop=request.stops,
            logprobs=request.top,
            watch=streamer,
            until_run_on=until_run_on,
        )
        return [alone(request.allowed(made)) for made in await self._sampler.sample(to_sample)]

    async def _by_strategy(
        self, request: ChatRequest, problem: Problem, sampling: Sampling
    ) -> list[Attempt]:
        if request.logprobs:
            raise ApiError(
                400, f"The strategy {self.strategy} gives no log-probabilities.", "logprobs"
            )
        strategy = make_strategy(self.strategy, replace(self.strategy_context, sampling=sampling))
        attempts = await together(
            strategy(reseeded(problem, i), self._sampler) for i in range(request.n)
        )
        if trouble := next((attempt.trouble for attempt in attempts if attempt.trouble), ""):
            raise ApiError(502, f"No answer was reached: {trouble}.")
        return [_until_stop(attempt, request.stops) for attempt in attempts]

    async def _choice(
        self,
        request: ChatRequest,
        problem: Problem,
        attempt: Attempt,
        more: dict[str, Any],
        is_usual: bool,
    ) -> Choice:
        if self._is_single_call(request):
            made = attempt.completions[0]
        else:
            made = Completion(attempt.reply, Finish.LENGTH if attempt.truncated else Finish.STOP)
        if self.confidence_model is None or self.calibration is None or made.calls:
            return Choice(made, more)
        chance = await self.confidence_model.read(problem, attempt)
        more = more | {"confidence": chance, "abstained": self.calibration.abstains(chance)}
        if self.calibration.max_error is not None:
            more["guaranteed"] = is_usual
        if more["abstained"]:
            return Choice(Completion(ABSTENTION, made.finish), more | {"withheld": made.text})
        return Choice(made, more)

    async def grade(self, grade: Grade) -> dict[str, Any]:
        served = None
        if self.replies is not None:
            served = await asyncio.to_thread(self.replies.find, grade.id, grade.index)
        if self.replies is None or served is None:
            why = f"No kept reply has the id {excerpt(grade.id)} and index {grade.index}."
            raise ApiError(404, why, "id")
        served = replace(served, kind=grade.kind)
        correct = grade.correct
        answer = self._answer_in(grade)
        if served.is_withheld and answer is None:
            raise ApiError(400, "That reply was an abstention, so give the right answer.", "answer")
        if correct is None or served.is_withheld:
            correct = await self._agrees(served, answer or "")
        elif correct and answer is None and served.is_whole:
            answer = self.extract(served.reply, served.task)
        served = replace(served, correct=correct, answer=answer, time=time.time())
        await asyncio.to_thread(self.replies.grade, served)
        if self.learn is not None:
            await self.learn([served])
        return {
            "id": grade.id,
            "object": "feedback",
            "index": grade.index,
            "correct": correct,
            "answer": answer,
        }

    def _answer_in(self, grade: Grade) -> str | None:
        """Checked against the run's kinds and labels, since a mistake would be trained on."""
        if self.kinds and grade.kind not in self.kinds:
            raise ApiError(400, f"The kind must be one of {list(self.kinds)}.", "kind")
        if not self.labels or grade.answer is None:
            return grade.answer
        labels = {normalise(label): label for label in self.labels}
        if normalise(grade.answer) not in labels:
            close = get_close_matches(grade.answer[:200], self.labels, 1, 0)[0]
            why = f"{excerpt(grade.answer)} is none of the run's labels. The nearest is {close!r}."
            raise ApiError(400, why, "answer")
        return labels[normalise(grade.answer)]

    async def _agrees(self, served: Served, answer: str) -> bool:
        ballot = self.strategy_context.ballot
        problem = Problem(served.messages, 0, served.task)
        if (wanted := ballot.read(answer, problem)) is None:
            raise ApiError(
                400, f"The run's checker finds no answer in {excerpt(answer)}.", "answer"
            )
        given = ballot.read(served.reply, problem) if served.is_whole else None
        return given is not None and await ballot.agree(given, wanted, problem)


def _system_of(messages: Sequence[Message]) -> list[str]:
    return [message.text for message in messages if message.role == "system"]


def _until_stop(attempt: Attempt, stops: Sequence[str]) -> Attempt:
    if (text := until_stop(attempt.reply, stops)) == attempt.reply:
        return attempt
    ended = tuple(replace(made, finish=Finish.STOP) for made in attempt.completions)
    return Attempt(text, ended, asides=attempt.asides)


def _is_final(attempt: Attempt) -> bool:
    """Neither cut off, nor waiting for the client to run a tool."""
    awaits_tool = attempt.episode is None and any(made.calls for made in attempt.completions)
    return not (attempt.truncated or awaits_tool)
