"""The user's own agent as a strategy. It talks to a loopback server that records its requests."""

import asyncio
import json
import os
import secrets
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from etude.core.attempt import Attempt, Strategy
from etude.core.env import Ending, Episode
from etude.core.errors import EtudeError, InputError, TooLong
from etude.core.messages import Message, as_dicts
from etude.core.sampling import Completion, Finish, Request, Sampler, Usage, derive_seed
from etude.core.task import Problem, Task
from etude.server.app import Backend, Guards, Tell, create_app
from etude.server.hosting import hosting, listen, url_of
from etude.server.wire import AgentRequest, ApiError, ChatRequest, Choice, Grade, Outcome
from etude.strategies.context import StrategyContext
from etude.tasks.prompting import with_system

START_SECONDS, LONGEST_LINE, TICK = 300, 2**26, 0.25


class Recording:
    """One attempt's requests. They are sampled as the run says, whatever the agent asks for."""

    name = "etude"

    def __init__(
        self, strategy_context: StrategyContext, problem: Problem, sampler: Sampler
    ) -> None:
        self._strategy_context, self._problem, self._sampler = strategy_context, problem, sampler
        self.made: list[Completion] = []
        self.ending: Ending | None = None
        self.error: EtudeError | None = None
        self.turns, self._in_flight, self._since = 0, 0, time.monotonic()
        self._said: dict[tuple[Any, ...], Message] = {}
        self._transcript: list[Message] = []
        self._is_cut = False

    @property
    def idle_seconds(self) -> float:
        return 0 if self._in_flight else time.monotonic() - self._since

    async def answer(self, order: ChatRequest, identity: str, tell: Tell | None) -> Outcome:
        if self.turns >= self._strategy_context.turns:
            self.ending = Ending.TURNS
            raise ApiError(
                400, f"An attempt may make {self.turns} requests. --max-turns sets that."
            )
        self.turns += 1
        # Replies that come back as history get their ids again, so the turns form one sequence.
        chat = tuple(self._said.get(_key(message), message) for message in order.chat)
        first = self._problem.messages[0]
        if first.role == "system" and not any(first.text in message.text for message in chat):
            chat = with_system([Task("", chat)], first.text)[0].messages
        sampling = self._strategy_context.sampling
        most = min(sampling.max_tokens, order.most_tokens or sampling.max_tokens)
        sampling = replace(sampling, max_tokens=most, min_tokens=min(most, sampling.min_tokens))
        seed = derive_seed(self._problem.seed, self.turns)
        self._in_flight += 1
        try:
            made = await self._sampler.sample(
                Request(chat, sampling, seed, order.n, (), order.specs, order.stops, order.top)
            )
        except EtudeError as error:  # As 400, since the client would try anything else again.
            if isinstance(error, TooLong):
                self.ending = Ending.CONTEXT
                raise
            self.error = error
            raise ApiError(400, str(error)) from None
        finally:
            self._in_flight, self._since = self._in_flight - 1, time.monotonic()
        replies = [i for i, message in enumerate(chat) if message.role == "assistant"]
        self._transcript += chat[replies[-1] + 1 :] if replies else chat[-1:] * bool(self.made)
        self._transcript += [each.message for each in made]
        self.made += [each.without_tokens() for each in made]
        # A limit of the agent's own is its way of ending a reply.
        self._is_cut = made[-1].finish is Finish.LENGTH and most != order.most_tokens
        if not order.stops:  # Or the ids would hold text that the agent never saw.
            self._said |= {_key(each.message): each.message for each in made}
        return Outcome(
            [Choice(order.allowed(each)) for each in made], sum((m.usage for m in made), Usage())
        )

    async def grade(self, grade: Grade) -> dict[str, Any]:
        raise ApiError(404, "The checker grades an agent's replies.")

    def attempt(self, reply: str | None, raised: str = "", trouble: str = "") -> Attempt:
        """An agent that raises has given no answer: mostly it could not use what the model said."""
        ending = Ending.BROKEN if trouble else self.ending if reply is None else None
        told = [Message.of("user", f"The agent raised {raised}")] if raised else []
        episode = Episode(
            "",
            (*self._transcript, *told),
            ending or (Ending.TOKENS if self._is_cut else Ending.DONE),
            trouble=trouble,
        )
        return Attempt(
            reply or "", tuple(self.made), episode, notes={"raised_share": float(bool(raised))}
        )


def _key(message: Message) -> tuple[Any, ...]:
    return message.role, message.text.strip(), tuple((c.name, c.arguments) for c in message.calls)


class _Process:
    """It makes one attempt at a time, so its own URL says which attempt a request belongs to."""

    def __init__(self, target: str, url: str) -> None:
        self.token, self._target, self._url = secrets.token_hex(16), target, url
        self.recording: Recording | None = None
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        if self._process is not None:
            return
        url, bypassed = f"{self._url}/{self.token}/v1", os.environ.get("no_proxy")
        direct = ",".join(filter(None, ["127.0.0.1", bypassed or os.environ.get("NO_PROXY")]))
        variables = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "etude"}
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "etude.server.agent_child", self._target),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | variables | {"no_proxy": direct, "NO_PROXY": direct},
            limit=LONGEST_LINE,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )
        try:
            said = await asyncio.wait_for(self.receive(), START_SECONDS)
        except TimeoutError:
            said = {"trouble": f"importing it took more than {START_SECONDS} s"}
        if said:
            raise InputError(f"Cannot use the agent {self._target}: {said['trouble'].rstrip('.')}.")

    def send(self, problem: Problem) -> None:
        assert self._process is not None and self._process.stdin is not None
        self._process.stdin.write(json.dumps(as_dicts(problem.messages)).encode() + b"\n")

    async def receive(self) -> dict[str, str]:
        assert self._process is not None and self._process.stdout is not None
        try:
            return dict(json.loads(await self._process.stdout.readline()))
        except ValueError:
            return {"trouble": "the agent's process ended"}

    async def stop(self) -> None:
        """With whatever it started. What is left of it cannot reach a later attempt."""
        if (process := self._process) is not None:
            self._process, self.token = None, secrets.token_hex(16)
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


class _Pool:
    def __init__(self, target: str, url: str, size: int, timeout: float) -> None:
        self.processes, self._timeout = [_Process(target, url) for _ in range(size)], timeout
        self._idle: asyncio.LifoQueue[_Process] = asyncio.LifoQueue()
        for process in reversed(self.processes):
            self._idle.put_nowait(process)

    def backend(self, request: Any) -> Backend:
        for process in self.processes:
            if process.token == request.path_params["token"] and process.recording is not None:
                return process.recording
        raise ApiError(404, "No attempt is under way. Make requests only inside the function.")

    async def attempt(
        self, strategy_context: StrategyContext, problem: Problem, sampler: Sampler
    ) -> Attempt:
        process, said = await self._idle.get(), {"trouble": ""}
        try:
            await process.start()
            recording = process.recording = Recording(strategy_context, problem, sampler)
            process.send(problem)
            said = await self._outcome(process, recording)
        finally:
            process.recording = None
            if "trouble" in said:
                await process.stop()
            self._idle.put_nowait(process)
        if recording.error is not None:
            raise recording.error
        if not recording.turns and "raised" in said:
            said = {"trouble": f"before any request, the agent raised {said['raised']}"}
        elif not recording.turns and "reply" in said:
            said = {"trouble": "the agent made no request. Its client must set no base_url"}
        return recording.attempt(said.get("reply"), said.get("raised", ""), said.get("trouble", ""))

    async def _outcome(self, process: _Process, recording: Recording) -> dict[str, str]:
        reading = asyncio.create_task(process.receive())
        try:
            while not (await asyncio.wait([reading], timeout=TICK))[0]:
                if recording.idle_seconds > self._timeout:
                    why = f"the agent made no request for {self._timeout:g} s (--tool-timeout)"
                    return {"trouble": why}
            return reading.result()
        finally:
            reading.cancel()


@asynccontextmanager
async def open_agent(
    target: str, size: int, timeout: float
) -> AsyncIterator[Callable[[StrategyContext], Strategy]]:
    with listen("127.0.0.1", 0) as bound:
        pool = _Pool(target, url_of(bound), size, timeout)
        app = create_app(pool.backend, Guards(max_queue=sys.maxsize), "/{token}", AgentRequest)
        async with hosting(app, bound):
            try:
                await pool.processes[0].start()
                yield lambda strategy_context: partial(pool.attempt, strategy_context)
            finally:
                for process in pool.processes:
                    await process.stop()
