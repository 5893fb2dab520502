"""Answers chat requests as a run does, says how sure it is, and takes feedback."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etude.checkers.abstaining import ABSTENTION
from etude.core import calls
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
from etude.core.user_code import without_lines
from etude.core.waiting import together
from etude.experience.blending import Blender
from etude.experience.confidence_model import ConfidenceModel
from etude.experience.evidence import logprobs_of
from etude.experience.findings import Calibration
from etude.experience.steering import Screening
from etude.server.app import OnDelta
from etude.server.asking import Asked, Asker
from etude.server.grading import Grader
from etude.server.lines import LineByLine
from etude.server.replies import RecentReplies
from etude.server.wire import ApiError, ChatRequest, Choice, Delta, Grade, Outcome
from etude.store.feedback import Served
from etude.strategies.context import StrategyContext
from etude.strategies.polling import alone, reseeded
from etude.strategies.table import make_strategy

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
        own_form_tokens: The usual limit of a reply whose form the client sets. The run's is sized
            for the run's answers.
        fingerprint: Stands for this way of answering, in the feedback.
        can_stream: Whether the sampler's tokens are those of its final reply.
    """

    name: str
    sampler: Sampler
    strategy_context: StrategyContext
    strategy: str
    asker: Asker
    own_form_tokens: int
    fingerprint: str
    grader: Grader
    blender: Blender | None = None
    replies: RecentReplies | None = None
    confidence_model: ConfidenceModel | None = None
    calibration: Calibration | None = None
    screen: Callable[[str], Awaitable[Screening]] | None = None
    can_stream: bool = True
    learn: Callable[[Sequence[Served]], Awaitable[None]] | None = None

    async def answer(
        self, request: ChatRequest, completion_id: str, on_delta: OnDelta | None
    ) -> Outcome:
        asked = await asyncio.to_thread(self.asker.ask, request, completion_id)
        task = asked.task
        seed = secrets.randbits(63) if request.seed is None else request.seed
        problem = Problem(task.messages, seed, task)
        sampling = self._sampling(request, asked)
        if blender := self._blender_for(request, asked, sampling):
            sampling = self.strategy_context.sampling
        screening = await self.screen(task.prompt) if self.screen else None
        may_steer = blender is None and self._may_steer(request, asked)
        steered = screening.steered if screening and may_steer else None
        if blender is None and (steered or asked.has_own_form or self.strategy == "once"):
            sampler = self._watched(steered or self.sampler)
            attempts = await self._once(request, asked, problem, sampling, sampler, on_delta)
            made = [attempt.completions[0] for attempt in attempts]
            usage = Usage(attempts[0].usage.prompt, sum(a.usage.completion for a in attempts))
        else:
            attempts = await self._by_strategy(request, problem, sampling, blender)
            made = [
                Completion(attempt.reply, Finish.LENGTH if attempt.truncated else Finish.STOP)
                for attempt in attempts
            ]
            usage = sum((attempt.usage for attempt in attempts), Usage())

        more: dict[str, Any] = {"ill_posed": screening.chance} if screening else {}
        if steered:
            more["steered"] = True
        if self.blender is not None:
            more["answerer"] = blender.blend.answerer if blender else "model"
        are_usual = [
            not steered
            and blender is self.blender
            and self._is_usual(request, asked, sampling, attempt)
            for attempt in attempts
        ]
        choices = [Choice(request.allowed(asked.as_sent(each)), more) for each in made]
        choices = await together(
            self._with_confidence(choice, request, problem, attempt, is_usual)
            for choice, attempt, is_usual in zip(choices, attempts, are_usual, strict=True)
        )
        if self.replies is not None:
            chat = request.chat
            served = [
                Served(
                    id=completion_id,
                    choice=index,
                    messages=chat,
                    reply=attempt.reply,
                    is_whole=not (attempt.truncated or self._awaits_tool(choice)),
                    logprobs=logprobs_of(attempt),
                    mark=self.fingerprint if are_usual[index] else "",
                    is_withheld=bool(choice.more.get("abstained")),
                    confidence=choice.more.get("confidence"),
                    tools=task.fields.get(calls.FIELD) if self.asker.answers_with_calls else None,
                )
                for index, (attempt, choice) in enumerate(zip(attempts, choices, strict=True))
            ]
            await asyncio.to_thread(self.replies.add, served, request.store)
        return Outcome(choices, usage)

    def _sampling(self, request: ChatRequest, asked: Asked) -> Sampling:
        usual = self.strategy_context.sampling
        temperature = usual.temperature if request.temperature is None else request.temperature
        limit = self.own_form_tokens if asked.has_own_form else usual.max_tokens
        return Sampling(
            max_tokens=request.token_limit or limit,
            temperature=temperature if temperature >= LEAST_TEMPERATURE else 0.0,
            top_p=request.top_p,
            thinking_budget=usual.thinking_budget,
        )

    def _blender_for(
        self, request: ChatRequest, asked: Asked, sampling: Sampling
    ) -> Blender | None:
        """A blend gives one label, for the run's own question, and has no tokens to show."""
        if self.blender is None or asked.has_own_form or self._has_own_system(asked.task):
            return None
        needed = min(self.blender.longest, self.strategy_context.sampling.max_tokens)
        is_one_label = request.n == 1 and sampling.temperature == 0 and not request.logprobs
        return self.blender if is_one_label and sampling.max_tokens >= needed else None

    def _may_steer(self, request: ChatRequest, asked: Asked) -> bool:
        """Only free text can ask for clarification, and a later turn may be giving it."""
        is_free = not (request.tool_specs or self.strategy_context.kind or asked.constraint)
        return is_free and all(message.role != "assistant" for message in request.chat)

    def _has_own_system(self, task: Task) -> bool:
        return _system_of(task.messages) != _system_of(self.asker.prompt.messages)

    def _is_usual(
        self, request: ChatRequest, asked: Asked, sampling: Sampling, attempt: Attempt
    ) -> bool:
        """Whether the run would have replied so by itself."""
        usual = self.strategy_context.sampling
        longest = max((len(c.ids) or c.usage.completion for c in attempt.completions), default=0)
        is_within = not attempt.truncated and longest <= usual.max_tokens
        is_alike = replace(sampling, max_tokens=usual.max_tokens) == usual
        has_own = asked.has_own_form or request.stops or self._has_own_system(asked.task)
        return (sampling == usual or (is_alike and is_within)) and not has_own

    def _awaits_tool(self, choice: Choice) -> bool:
        """Whether its calls are only on the way to an answer."""
        return bool(choice.made.calls) and not self.asker.answers_with_calls

    def _watched(self, sampler: Sampler) -> Sampler:
        return self.confidence_model.watching(sampler) if self.confidence_model else sampler

    async def _once(
        self,
        request: ChatRequest,
        asked: Asked,
        problem: Problem,
        sampling: Sampling,
        sampler: Sampler,
        on_delta: OnDelta | None,
    ) -> list[Attempt]:
        context, task = self.strategy_context, asked.task
        has_tools = bool(request.tool_specs)
        is_free = not (has_tools or context.kind or asked.constraint)
        until_run_on = is_free and context.stops_at_run_on(task)

        # Text that is sent cannot be taken back, so a reply that may yet change is sent whole.
        may_abstain = self.calibration is not None and self.calibration.max_error is not None
        may_lose_text = asked.hides_thinking or (request.stops and request.logprobs)
        may_change = has_tools or may_abstain or may_lose_text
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
            tools=asked.tools,
            stop=request.stops,
            logprobs=request.top,
            watch=streamer,
            until_run_on=until_run_on,
            constraint=asked.constraint,
        )
        return list(map(alone, await sampler.sample(to_sample)))

    async def _by_strategy(
        self, request: ChatRequest, problem: Problem, sampling: Sampling, blender: Blender | None
    ) -> list[Attempt]:
        if request.logprobs:
            raise ApiError(
                400, f"The strategy {self.strategy} gives no log-probabilities.", "logprobs"
            )
        strategy = make_strategy(self.strategy, replace(self.strategy_context, sampling=sampling))
        if blender is not None:
            strategy = blender.around(strategy)
        attempts = await together(
            strategy(reseeded(problem, i), self._watched(self.sampler)) for i in range(request.n)
        )
        if trouble := next((attempt.trouble for attempt in attempts if attempt.trouble), ""):
            raise ApiError(502, f"No answer was reached: {without_lines(trouble)}.")
        return [_until_stop(attempt, request.stops) for attempt in attempts]

    async def _with_confidence(
        self,
        choice: Choice,
        request: ChatRequest,
        problem: Problem,
        attempt: Attempt,
        is_usual: bool,
    ) -> Choice:
        if self.confidence_model is None or self.calibration is None or self._awaits_tool(choice):
            return choice
        if self.blender is not None:
            attempt = await self.blender.rated(problem, attempt)
        chance = await self.confidence_model.read(problem, attempt)
        more = {**choice.more, "confidence": chance, "abstained": self.calibration.abstains(chance)}
        if self.calibration.max_error is not None:
            more["guaranteed"] = is_usual
        if not more["abstained"]:
            return replace(choice, more=more)
        return Choice(
            made=Completion(ABSTENTION, choice.made.finish),
            more=more | {"withheld": choice.made.text or attempt.reply},
            is_refusal=request.wants_json,
        )

    async def grade(self, grade: Grade) -> dict[str, Any]:
        served = None
        if self.replies is not None:
            served = await asyncio.to_thread(self.replies.find, grade.id, grade.index)
        if self.replies is None or served is None:
            why = f"No kept reply has the id {excerpt(grade.id)} and index {grade.index}."
            raise ApiError(404, why, "id")
        served = await self.grader.graded(served, grade)
        await asyncio.to_thread(self.replies.grade, served)
        if self.learn is not None:
            await self.learn([served])
        return {
            "id": grade.id,
            "object": "feedback",
            "index": grade.index,
            "correct": served.correct,
            "answer": served.answer,
        }


def _system_of(messages: Sequence[Message]) -> list[str]:
    return [message.text for message in messages if message.role == "system"]


def _until_stop(attempt: Attempt, stops: Sequence[str]) -> Attempt:
    if (text := until_stop(attempt.reply, stops)) == attempt.reply:
        return attempt
    ended = tuple(replace(made, finish=Finish.STOP) for made in attempt.completions)
    return Attempt(text, ended, asides=attempt.asides)
