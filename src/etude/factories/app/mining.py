"""Explores an app, and records each new thing that it does, with the functions that do it."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.projects.browser import Action, Browser, Stuck, typed
from etude.projects.project import Project
from etude.store.journal import Journal

WORD, OTHER_WORD = "item", "note"
MOST_TRIES, OF_A_ROLE = 300, 6
VERBS = {
    **dict.fromkeys(("textbox", "searchbox"), ("type",)),
    **dict.fromkeys(
        ("button", "checkbox", "radio", "link", "tab", "switch", "menuitem"), ("click",)
    ),
    "combobox": ("choose",),
    "listitem": ("hover", "double-click"),
}
_ELEMENT = re.compile(r"""(?m)^ *- '?(\w+)(?: "(.*?)")?(.*)(?=(\n *- /url: "?\w+:|\n *- link )?)""")
"""Its role, name and state; and whether it leads to another site, or only wraps a link."""

Span = tuple[str, int, int]
"""A file, and where in it a function begins and ends."""


def actions_on(page: str) -> dict[Action, str]:
    """From a snapshot of its accessibility tree, each with its element's state."""
    counts, found = Counter[str](), {}
    for role, name, state, below in _ELEMENT.findall(page):
        counts[role] += 1
        is_usable = counts[role] <= OF_A_ROLE and not (below and role in ("link", "listitem"))
        if not is_usable:
            continue
        for verb in VERBS.get(role, ()):
            found[Action(verb, role, counts[role] - 1, name)] = state
    return found


async def _profile(browser: Browser, project: Project, trace: list[Action]) -> dict[str, Any]:
    """The pages, and the functions that ran for the last action and for no earlier one."""
    pages, ran = [], list[set[Span]]()
    async with browser.visit(project.tree) as visit:
        profiler = await visit.page.context.new_cdp_session(visit.page)
        await profiler.send("Profiler.enable")
        await profiler.send("Profiler.startPreciseCoverage", {"callCount": True})
        try:
            for step, action in enumerate([None, *trace]):
                pages.append(await visit.do(action, typed(WORD, step)))
                scripts = (await profiler.send("Profiler.takePreciseCoverage"))["result"]
                ran.append({span for script in scripts for span in _spans(script, project)})
        except Stuck as error:
            return {"stuck": str(error)}
    return {"pages": pages, "own": sorted(map(list, ran[-1].difference(*ran[:-1])))}


def _spans(script: dict[str, Any], project: Project) -> Iterator[Span]:
    if (path := unquote(urlsplit(script["url"]).path).lstrip("/")) in project.sources:
        units = project.sources[path].encode("utf-16-le")  # Which is what JavaScript counts.
        for whole in (function["ranges"][0] for function in script["functions"]):
            ends = (
                units[: 2 * whole[end]].decode("utf-16-le") for end in ("startOffset", "endOffset")
            )
            if whole["count"]:
                start, end = map(len, ends)
                yield path, start, end


async def mine(
    project: Project, browser: Browser, steps: int, journal: Journal, progress: Progress
) -> Project:
    """Breadth first. A trace is kept if it changes the page, replays, and runs a function or
    shows a control that no kept trace has."""

    async def profiled(trace: list[Action]) -> dict[str, Any]:
        if (found := journal.get(key := f"trace {trace}")) is None:
            journal.put(key, found := await _profile(browser, project, trace))
        return dict(found)

    async def replays(trace: list[Action], pages: list[str]) -> bool:
        again = [
            await browser.replay(project.tree, trace, w) for w in (WORD, OTHER_WORD, OTHER_WORD)
        ]
        return again[0] == pages and again[1] == again[2] and len(again[1]) == len(pages)

    def controls(page: str) -> set[tuple[str, int]]:
        return {
            (action.role, action.place) for action in actions_on(page) if action.verb != "hover"
        }

    if "stuck" in (start := await profiled([])):
        raise InputError(f"The app does not load: {start['stuck']}.")
    progress.begin("Exploring the app")
    waiting = deque([action] for action in actions_on(start["pages"][0]))
    known, rejected = set[Any](), Counter[str]()
    tried = set(actions_on(start["pages"][0]).items())
    facts: dict[str, list[Any]] = {"traces": [], "pages": [], "own": []}
    for _ in range(MOST_TRIES):
        if not waiting:
            break
        found = await profiled(trace := waiting.popleft())
        if "stuck" in found or found["pages"][-1] == found["pages"][-2]:
            rejected["the action does nothing"] += 1
            continue
        before, after = found["pages"][-2:]
        shown = {role for role, _ in controls(after) - controls(before)}
        news = {*map(tuple, found["own"]), *((trace[-1].verb, role) for role in shown)} - known
        if not news or not await replays(trace, found["pages"]):
            rejected["does not replay" if news else "nothing new"] += 1
            continue
        known |= news
        facts["traces"].append(list(map(asdict, trace)))
        facts["pages"].append(found["pages"])
        facts["own"].append(found["own"])
        if len(trace) < steps:  # A control is tried once in each of its states.
            for action, state in actions_on(after).items():
                if (action, state) not in tried:
                    tried.add((action, state))
                    waiting.append([*trace, action])
    return replace(project, facts=project.facts | facts | {"unused": dict(rejected)})
