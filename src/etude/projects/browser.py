"""Chromium in the sandbox, with no network. It is handed a web app's files from memory."""

import asyncio
import mimetypes
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from etude.core.errors import InputError
from etude.core.extras import require
from etude.core.waiting import uninterrupted
from etude.projects.snapshot import Tree
from etude.sandbox import bubblewrap
from etude.sandbox.limits import MB
from etude.sandbox.running import Sandbox

ORIGIN, START = "http://app.localhost", "index.html"
PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
NEEDED = ("/etc/fonts", "/etc/chromium.d", "/etc/chromium", "/var/cache/fontconfig", "/opt/google")
THEN, TICK = "2026-01-01T12:00:00Z", 1000
"""The clock stands still, and moves so many milliseconds after each action."""
STEADY = """
let state = 1;
Math.random = () => (state = state * 48271 % 2147483647) / 2147483647;
const still = new CSSStyleSheet();
still.replaceSync("*,::before,::after{transition:none!important;animation:none!important}");
document.adoptedStyleSheets = [still];
"""
VERBS = ("click", "type", "choose", "hover", "double-click")


class Stuck(Exception):
    """The page hung or crashed, or lacks the element."""


@dataclass(frozen=True)
class Action:
    """On the element of this role and place, from 0. `name` is only for people and models."""

    verb: str
    role: str
    place: int
    name: str = ""


class Visit:
    """One fresh context: no storage, a fixed clock, and seeded randomness."""

    def __init__(self, page: Any, tree: Tree, seconds: float, error: type[Exception]) -> None:
        self.page, self._tree, self._seconds, self._error = page, tree, seconds, error
        self._loading: set[Any] = set()
        page.on("request", self._loading.add)
        page.on("requestfinished", self._loading.discard)
        page.on("requestfailed", self._loading.discard)

    async def serve(self, route: Any) -> None:
        url = route.request.url
        name = unquote(urlsplit(url).path).lstrip("/") or START
        with suppress(self._error):  # The page may be gone.
            if not url.startswith(f"{ORIGIN}/"):
                await route.abort()
            elif name not in self._tree:
                await route.fulfill(status=404)
            else:
                kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
                await route.fulfill(body=self._tree[name], content_type=f"{kind}; charset=utf-8")

    async def do(self, action: Action | None, text: str = "") -> str:
        """None loads the app. Gives what is then to be seen."""
        try:
            async with asyncio.timeout(self._seconds):
                await (self._act(action, text) if action else self.page.goto(f"{ORIGIN}/"))
                with suppress(self._error):  # Raised for an error in one of the app's own timers.
                    await self.page.clock.run_for(TICK)
                seen = None
                while (
                    seen != (seen := await self.page.locator("body").aria_snapshot())
                    or self._loading
                ):
                    pass
                return str(seen)
        except TimeoutError:
            raise Stuck(f"it took more than {self._seconds:g} seconds") from None
        except self._error as error:
            raise Stuck(str(error).partition("\n")[0][:200]) from None

    async def _act(self, action: Action, text: str) -> None:
        alike = self.page.get_by_role(action.role)
        if await alike.count() <= action.place:
            raise Stuck(f"there is no {action.role} number {action.place + 1}")
        element = alike.nth(action.place)
        if action.verb == "type":
            await element.fill(text)
            await element.press("Enter")
        elif action.verb == "choose":
            await element.select_option(index=1)
        else:  # Forced, since styled controls often lie beneath their labels.
            await getattr(element, action.verb.replace("double-", "dbl"))(force=True)


class Browser:
    """It starts at the first visit, and again if a page has brought it down."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._stack, self._starting = sandbox, AsyncExitStack(), asyncio.Lock()
        self._browser: Any = None

    async def start(self) -> Any:
        async with self._starting:
            if self._browser is None or not self._browser.is_connected():
                await self.close()
                self._browser = await self._launch()
        return self._browser

    async def _launch(self) -> Any:
        api = require("playwright.async_api", "app")
        self._error = api.Error
        if (program := next(filter(None, map(shutil.which, PROGRAMS)), None)) is None:
            raise InputError("This needs Chromium. Install it, as with sudo apt install chromium.")
        if self._sandbox.isolated:
            await self._sandbox.require("true")
            memory = max(self._sandbox.limits.memory, 2048 * MB)
            walls = self._sandbox.under(
                memory=memory, processes=1024, disk=512 * MB, visible=NEEDED
            )
            command = shlex.join(bubblewrap.for_browser(program, walls.limits))
            script = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "chromium")
            script.write_text(
                f'#!/bin/sh\ncd / && exec {command} "$@" --user-data-dir=/tmp/profile\n'
            )
            script.chmod(0o700)
            program = str(script)
        driver = await self._stack.enter_async_context(api.async_playwright())
        try:
            browser = await driver.chromium.launch(
                executable_path=program,
                args=["--disable-gpu", "--disable-quic"],
                env={"PATH": bubblewrap.PATH},
                handle_sigint=False,
            )
        except api.Error as error:
            raise InputError(f"Chromium cannot start. {str(error)[:300]}") from None
        self._stack.push_async_callback(browser.close)
        return browser

    @asynccontextmanager
    async def visit(self, tree: Tree) -> AsyncIterator[Visit]:
        """Raises `OSError` if the browser itself fails."""
        async with self._sandbox.slots:
            browser, context = await self.start(), None
            try:
                context = await browser.new_context(service_workers="block", timezone_id="UTC")
                await context.add_init_script(f"(() => {{{STEADY}}})()")
                await context.clock.install(time="2026-01-01T11:00:00Z")
                await context.clock.pause_at(THEN)
                seconds = 3 * self._sandbox.limits.seconds
                visit = Visit(await context.new_page(), tree, seconds, self._error)
                await context.route("**/*", visit.serve)
                yield visit
            except self._error as error:
                raise OSError(str(error).partition("\n")[0]) from None
            finally:
                if context is not None:
                    with suppress(self._error):
                        await uninterrupted(context.close())

    async def replay(
        self, tree: Tree, actions: Sequence[Action], seed: str, wanted: Sequence[str] = ()
    ) -> list[str]:
        """What is seen after loading and after each action, as long as that is what is `wanted`."""
        seen: list[str] = []
        async with self.visit(tree) as visit:
            with suppress(Stuck):
                for step, action in enumerate([None, *actions]):
                    now = await visit.do(action, typed(seed, step))
                    if wanted and [now] != list(wanted[step : step + 1]):
                        break
                    seen.append(now)
        return seen

    async def close(self) -> None:
        self._browser = None
        await self._stack.aclose()


def typed(seed: str, step: int) -> str:
    return f"{seed}{step}"
