"""The tools for tasks that were made from a project: its files, a shell, and the working app."""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from etude.core.attempt import EDITS
from etude.core.env import EnvFailed
from etude.core.errors import InputError
from etude.projects.browser import VERBS, Action, Browser, Stuck
from etude.projects.project import Change, Project, project_of
from etude.projects.snapshot import changed, packed
from etude.projects.suite import DISK, Suites
from etude.sandbox.conversation import Ended, Kernel, Kernels
from etude.sandbox.running import Sandbox
from etude.tools.base import BadCall, Call, Session, Tool
from etude.tools.functions import Signature

HARNESS = Path(__file__).with_name("workspace_harness.py")
MOST_ACTIONS = 20
_ACTION = re.compile(rf"({'|'.join(VERBS)}) ([a-z]+) ([1-9]\d{{0,3}})(?: (.*))?")


def read_file(path: str, line: int = 1) -> None:
    """Shows 60 lines of a file of the project, from that line on."""


def edit_file(path: str, old: str, new: str) -> None:
    """Replaces the one place in a file that reads as old."""


def shell(command: str) -> None:
    """Runs a command in the project's folder, such as grep or python3 -m pytest."""


def use_app(actions: list[str]) -> None:
    """Opens the working app, acts, and shows the page. An action is click, type, choose, hover or
    double-click, a role, and which of that role: "type textbox 1 milk", "click checkbox 2"."""


def _project(session: Session) -> tuple[Project, Change]:
    try:
        return project_of(session.task)
    except ValueError as error:
        raise InputError(f"--tools workspace and browser cannot be used here: {error}.") from None


def workspace_tools(sandbox: Sandbox) -> list[Tool]:
    suites, seconds = Suites(sandbox), sandbox.limits.seconds
    pools: dict[tuple[str, ...], Kernels] = {}

    async def start(session: Session) -> Kernel:
        project, change = _project(session)
        wanted = project.facts.get("packages")
        visible = (str((await suites.packages(wanted))[0]),) if wanted else ()
        roomy = sandbox.under(seconds=seconds + 5, disk=DISK, visible=visible)
        tree = packed(changed(project.tree, project.altered(change.gaps)))
        program = [sandbox.python, "-I", "kernel.py", str(seconds), *visible]
        pool = pools.setdefault(visible, Kernels(roomy))
        opening = pool.open(program, {"kernel.py": HARNESS, "project.zip": tree})
        return await session.stack.enter_async_context(opening)

    @asynccontextmanager
    async def opened(signature: Signature, session: Session) -> AsyncIterator[Call]:
        if "workspace" not in session.shared:
            session.shared["workspace"] = await start(session)
        kernel: Kernel = session.shared["workspace"]

        async def call(arguments: dict[str, Any]) -> str:
            request = json.dumps([signature.spec.name, signature.check(arguments)])
            try:
                output, is_fine, edits = json.loads(await kernel.ask(request))
                session.notes[EDITS] = {str(name): str(text) for name, text in dict(edits).items()}
            except OSError as error:
                raise EnvFailed(f"the sandbox failed: {error}") from None
            except (Ended, ValueError, TypeError, RecursionError) as error:
                await kernel.stop()
                session.notes.pop(EDITS, None)
                why = error if isinstance(error, Ended) else "it upset the workspace"
                raise BadCall(f"{why}. All edits are lost.") from None
            if not is_fine:
                raise BadCall(str(output))
            return str(output)

        yield call

    functions: list[Callable[..., None]] = [read_file, edit_file, shell]
    signatures = map(Signature, functions)
    return [Tool(each.spec, partial(opened, each), sandbox.isolated) for each in signatures]


def browser_tool(browser: Browser) -> Tool:
    """It shows the page and never its scripts, which are the solution."""
    signature = Signature(use_app)

    @asynccontextmanager
    async def opened(session: Session) -> AsyncIterator[Call]:
        project, _ = _project(session)

        async def call(arguments: dict[str, Any]) -> str:
            read = [_ACTION.fullmatch(a.strip()) for a in signature.check(arguments)["actions"]]
            if not all(read) or len(read) > MOST_ACTIONS:
                raise BadCall(f'give up to {MOST_ACTIONS} actions such as "click button 1"')
            try:
                async with browser.visit(project.tree) as visit:
                    seen = await visit.do(None)
                    for verb, role, number, text in (m.groups("") for m in read if m):
                        seen = await visit.do(Action(verb, role, int(number) - 1), text)
                    return seen
            except Stuck as error:
                raise BadCall(str(error)) from None
            except OSError as error:
                raise EnvFailed(f"the browser failed: {error}") from None

        yield call

    return Tool(signature.spec, opened, is_replayable=True)
