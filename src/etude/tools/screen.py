"""The screen environment, after OpenCUA: a page in the sandboxed browser, seen in screenshots."""

import asyncio
import string
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from etude.core.env import EnvFailed, StepResult
from etude.core.errors import InputError
from etude.core.extras import require
from etude.core.images import Image
from etude.core.messages import Message, Text, ToolSpec
from etude.core.screen_actions import INSTRUCTION, NAMED_KEYS, POINTING, ScreenAction, action_in
from etude.core.task import Problem, Task, column_key
from etude.core.text import shortened
from etude.core.thinking import without_thinking
from etude.projects.browser import ORIGIN, START, TICK, Browser
from etude.projects.snapshot import Tree

USUAL_WIDTH, USUAL_HEIGHT, LONGEST_SIDE = 512, 512, 4096
PIXELS_A_CLICK, LONGEST_OPENING = 40, 10_000
_KEY_CODES = {
    **NAMED_KEYS,
    **{letter: f"Key{letter.upper()}" for letter in string.ascii_lowercase},
    **{digit: f"Digit{digit}" for digit in string.digits},
    "`": "Backquote",
    "-": "Minus",
    "=": "Equal",
    "[": "BracketLeft",
    "]": "BracketRight",
    "\\": "Backslash",
    ";": "Semicolon",
    "'": "Quote",
    ",": "Comma",
    ".": "Period",
    "/": "Slash",
}
"""Shift changes a character only if its key is named by its code."""


def cell_of(task: Task, column: str) -> Any:
    return next((cell for name, cell in task.fields.items() if column_key(name) == column), None)


class Screens:
    """Gives each attempt its own visit to one of the pages in `tree`."""

    tools: tuple[ToolSpec, ...] = ()
    irreversible: tuple[str, ...] = ()

    def __init__(self, browser: Browser, tree: Tree, seconds: float) -> None:
        self.browser, self.tree, self.seconds = browser, tree, seconds

    def env(self, problem: Problem) -> "Screen":
        assert problem.setting is not None
        return Screen(self, problem.setting)


class Screen:
    """Raises `InputError` for a row that cannot be played."""

    def __init__(self, screens: Screens, task: Task) -> None:
        self._screens, self._task, self._stack = screens, task, AsyncExitStack()
        self._error: type[Exception] = require("playwright.async_api", "app").Error
        self._address = str(cell_of(task, "page") or START).removeprefix("./")
        if (name := self._address.partition("?")[0].partition("#")[0]) not in screens.tree:
            raise InputError(f"{task.origin}: the screen's folder has no page {name!r}.")
        if not cell_of(task, "check"):
            raise InputError(
                f"{task.origin}: it has no check, the JavaScript that is true on success."
            )
        self.size = self._side("width", USUAL_WIDTH), self._side("height", USUAL_HEIGHT)
        self.notes: dict[str, Any] = {}
        self._page: Any = None
        self._replies: list[Message] = []

    def _side(self, column: str, usual: int) -> int:
        side = str(cell_of(self._task, column) or usual).removesuffix(".0")
        if not (side.isdecimal() and len(side) < 5 and 0 < int(side) <= LONGEST_SIDE):
            raise InputError(
                f"{self._task.origin}: its {column} must be 1 to {LONGEST_SIDE} pixels."
            )
        return int(side)

    async def begin(self) -> Message:
        visiting = self._screens.browser.visit(self._screens.tree)
        try:
            self._page = (await self._stack.enter_async_context(visiting)).page
        except OSError as error:
            raise EnvFailed(f"the browser broke: {error}") from None
        async with self._in_time("loading"):
            await self._page.set_viewport_size({"width": self.size[0], "height": self.size[1]})
            await self._page.goto(f"{ORIGIN}/{self._address}")
        said = await self.evaluate("setup")
        goal = shortened(said.strip(), LONGEST_OPENING) if isinstance(said, str) else ""
        text = f"{INSTRUCTION}\n\n{goal}".strip().encode(errors="replace").decode()
        return Message("user", (Text(text), await self._look()))

    async def react(self, reply: Message) -> StepResult:
        self._replies.append(reply)
        try:
            action = action_in(without_thinking(reply.text), self.size)
            async with self._in_time(action.name):
                await self._do(action)
        except ValueError as error:
            seen = Message.of("user", f"Nothing was done, since {error}.")
            return StepResult((seen,), failed_calls=1, reward=0.0)
        seen = Message("user", (await self._look(),))
        if action.name == "terminate" or await self._holds("done"):
            return StepResult((seen,), is_over=True, reward=await self.final_reward())
        return StepResult((seen,), reward=0.0)

    async def final_reward(self) -> float:
        """By the row's check, whatever the model claims."""
        return float(await self._holds("check"))

    async def undo(self) -> None:
        """The clock and the page's randomness are fixed, so a replay ends in the same state."""
        replies, self._replies = self._replies[:-1], []
        await self.close()
        await self.begin()
        for reply in replies:
            await self.react(reply)

    async def close(self) -> None:
        await self._stack.aclose()

    async def evaluate(self, column: str) -> Any:
        """The value of the row's JavaScript in this column, or None."""
        if not (code := cell_of(self._task, column)):
            return None
        async with self._in_time(f"the row's {column}"):
            return await self._page.evaluate(str(code))

    async def _holds(self, column: str) -> bool:
        """Whether the row's JavaScript is truthy. The page decides: `[]` is, and `NaN` is not."""
        if not (code := cell_of(self._task, column)):
            return False
        async with self._in_time(f"the row's {column}"):
            value = await self._page.evaluate_handle(str(code))
            return bool(await value.evaluate("value => !!value"))

    async def box_of(self, selector: str) -> list[float] | None:
        """The part of the first such element that is on the screen, in fractions."""
        async with self._in_time(f"finding {selector}"):
            found = self._page.locator(selector)
            if not (await found.count() and (box := await found.first.bounding_box())):
                return None
        corners = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
        sides = zip(corners, self.size * 2, strict=True)
        return [round(min(1.0, max(0.0, corner / side)), 4) for corner, side in sides]

    async def _do(self, action: ScreenAction) -> None:
        mouse, keyboard = self._page.mouse, self._page.keyboard
        if action.name in POINTING:
            x, y = action.pixel(self.size)
            if action.name == "dragTo":
                await mouse.down()
                await mouse.move(x, y, steps=5)
                await mouse.up()
            elif action.name == "moveTo":
                await mouse.move(x, y)
            elif action.name == "doubleClick":
                await mouse.dblclick(x, y)
            else:
                await mouse.click(x, y, button="right" if action.name == "rightClick" else "left")
        elif action.name == "write":
            for place, text in enumerate(action.text.split("\t")):
                if place:
                    await keyboard.press("Tab")
                await keyboard.type(text)
        elif action.name == "scroll":
            await mouse.wheel(0, -PIXELS_A_CLICK * action.clicks)
        elif action.name == "press":
            await keyboard.press("+".join(_KEY_CODES.get(key, key) for key in action.keys))

    async def _look(self) -> Image:
        async with self._in_time("taking a screenshot"):
            with suppress(self._error):  # Raised for an error in one of the page's own timers.
                await self._page.clock.run_for(TICK)
            await self._page.wait_for_load_state()
            return Image.of(await self._page.screenshot())

    @asynccontextmanager
    async def _in_time(self, what: str) -> AsyncIterator[None]:
        seconds = self._screens.seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise EnvFailed(f"{what} took more than {seconds:g} s (--tool-timeout)") from None
        except self._error as error:
            raise EnvFailed(
                f"the page broke in {what}: {str(error).splitlines()[0][:200]}"
            ) from None
