"""The `app` checker: a patched web app must answer recorded actions as the original does."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from etude.checkers.code.base import RIGHT, wrong
from etude.checkers.code.patches import PatchChecker
from etude.core.attempt import Verdict
from etude.core.task import Task
from etude.projects.browser import Action, Browser
from etude.projects.project import Change, Project, project_of
from etude.projects.snapshot import changed
from etude.sandbox.running import Sandbox

_HEADING = re.compile(r"(?m)^[ \t]*(?://|/\*) *(GAP \d+)\b *(?:\*/)?[ \t]*$")

Trace = tuple[Action, ...]


def traces_of(project: Project) -> list[Trace]:
    return [tuple(Action(**action) for action in trace) for trace in project.facts["traces"]]


def longest(traces: Sequence[Trace]) -> list[Trace]:
    """Replaying one replays those that it begins with."""
    starts = {trace[:size] for trace in traces for size in range(len(trace))}
    return [trace for trace in traces if trace not in starts]


class App(PatchChecker):
    """It types other words than the task shows, so a patch cannot have them built in."""

    name = "app"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox, "true")
        self.browser, self._word = Browser(sandbox), f"w{secrets.token_hex(3)}x"
        self._wanted: dict[tuple[int, Trace], tuple[Project, list[str]]] = {}

    def tests_of(self, task: Task) -> None:
        project, change = project_of(task)
        if not (change.checks and max(change.checks) < len(project.facts.get("traces", ()))):
            raise ValueError("it needs tasks from etude make app")

    def patched(self, project: Project, change: Change, blocks: Sequence[str]) -> dict[str, str]:
        parts = (_HEADING.split(block)[1:] for block in blocks)
        bodies = {n: body for p in parts for n, body in zip(p[::2], p[1::2], strict=True)}
        if not bodies and len(change.gaps) == 1:
            bodies = {change.gaps[0].name: blocks[-1]}
        gaps = (replace(g, text=f"{bodies.get(g.name, '')}\n") for g in change.gaps)
        return project.altered(tuple(gaps)) if any(map(str.strip, bodies.values())) else {}

    async def steps(self, project: Project, texts: Mapping[str, str], trace: Trace) -> int:
        """How many go as in the original. Loading is the first."""
        if (key := (id(project), trace)) not in self._wanted:
            seen = await self.browser.replay(project.tree, trace, self._word)
            if len(seen) <= len(trace):
                raise OSError("the original app did not replay")
            self._wanted[key] = project, seen  # The project is held, so that its id stays its own.
        tree, wanted = changed(project.tree, texts), self._wanted[key][1]
        return len(await self.browser.replay(tree, trace, self._word, wanted))

    async def weigh(self, project: Project, change: Change, texts: Mapping[str, str]) -> Verdict:
        traces = traces_of(project)
        for trace in longest([traces[place] for place in change.checks]):
            if (steps := await self.steps(project, texts, trace)) <= len(trace):
                last = trace[steps - 1]
                after = f"{last.verb} on a {last.role}" if steps else "loading"
                return wrong(f"the page differs from the original's after {after}")
        return RIGHT

    async def close(self) -> None:
        await self.browser.close()
