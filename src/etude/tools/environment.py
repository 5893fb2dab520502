"""A user's game or simulator, as an environment for the tool loop."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import PIL.Image

from etude.core.env import EnvFailed, StepResult
from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, Text, ToolSpec
from etude.core.task import Problem
from etude.core.text import shortened
from etude.core.thinking import without_thinking
from etude.core.user_code import describe_with_lines
from etude.core.worker import Worker


class Environments:
    """`make()` gives each attempt an object with `reset(task) -> observation` and
    `step(action) -> (observation, reward, done)`. It may have `close`, `snapshot` and `restore`."""

    tools: tuple[ToolSpec, ...] = ()
    irreversible: tuple[str, ...] = ()

    def __init__(self, make: Callable[[], Any], worker: Worker, longest_result: int) -> None:
        lacking = [name for name in ("reset", "step") if not hasattr(make, name)]
        if isinstance(make, type) and lacking:
            raise InputError(f"The environment {make.__name__} has no method {lacking[0]}.")
        self._env = partial(_UserEnv, make, worker, longest_result)

    def env(self, problem: Problem) -> "_UserEnv":
        return self._env(problem)


class _UserEnv:
    def __init__(
        self, make: Callable[[], Any], worker: Worker, longest_result: int, problem: Problem
    ) -> None:
        self._make = make
        self._worker = worker
        self._longest = longest_result
        self._problem = problem
        self._game: Any = None
        self.notes: dict[str, Any] = {}
        self._opening, self._snapshot = Message.of("user", ""), None
        self._steps: list[tuple[Message, StepResult]] = []

    async def begin(self) -> Message:
        self._game = await self._run("its constructor", self._make)
        seen = await self._run("reset", lambda: self._game.reset(self._problem.setting))
        self._opening = self._observation(seen[0] if isinstance(seen, tuple) else seen)
        return self._opening

    async def react(self, reply: Message) -> StepResult:
        if hasattr(self._game, "snapshot"):
            self._snapshot = await self._run("snapshot", self._game.snapshot)
        action = without_thinking(reply.text).strip()
        result = await self._run("step", lambda: self._game.step(action))
        try:
            if not isinstance(result, tuple | list):
                raise TypeError
            # Gymnasium gives five: it splits `done` into terminated and truncated.
            seen, reward, *ends = result[:4] if len(result) == 5 else result[:3]
            if not (ends and math.isfinite(reward)):
                raise ValueError
        except (TypeError, ValueError):
            raise EnvFailed(
                f"the environment's step returned {result!r:.80}, not (observation, reward, done)"
            ) from None
        step = StepResult((self._observation(seen),), is_over=any(ends), reward=float(reward))
        self._steps.append((reply, step))
        return step

    async def undo(self) -> None:
        """From a snapshot, or else by playing the earlier steps again."""
        self._steps.pop()
        if hasattr(self._game, "snapshot"):
            await self._run("restore", lambda: self._game.restore(self._snapshot))
            return
        opening, steps, self._steps = self._opening, self._steps, []
        await self.close()
        await self.begin()
        for reply, _ in steps:
            await self.react(reply)
        if (opening, steps) != (self._opening, self._steps):
            raise EnvFailed(
                "the environment went otherwise when it was replayed. To be rewound, it needs a "
                "seed from the task, or the methods snapshot and restore"
            )

    async def close(self) -> None:
        game, self._game = self._game, None
        if hasattr(game, "close"):
            with suppress(EnvFailed):  # The attempt is whole by now.
                await self._run("close", game.close)

    async def _run(self, what: str, call: Callable[[], Any]) -> Any:
        try:
            return await self._worker.run(call)
        except Exception as error:
            raise EnvFailed(
                f"the environment broke in {what}: {describe_with_lines(error)}"
            ) from None

    def _observation(self, seen: Any) -> Message:
        """Text, a PIL image, or a list of those."""
        parts = seen if isinstance(seen, list) else [seen]
        if not (pictures := [part for part in parts if isinstance(part, PIL.Image.Image)]):
            return Message.of("user", self._text(seen))
        texts = (str(part) for part in parts if not isinstance(part, PIL.Image.Image))
        try:
            images = [Image.from_pixels(picture) for picture in pictures]
        except (ValueError, OSError) as error:
            raise EnvFailed(f"the environment's observation cannot be shown: {error}") from None
        return Message("user", (Text(self._text("\n".join(texts))), *images))

    def _text(self, seen: Any) -> str:
        text = shortened("" if seen is None else str(seen).strip(), self._longest)
        return text.encode(errors="replace").decode()
