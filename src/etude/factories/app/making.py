"""Empties the functions behind an app's behaviours, and keeps what replay shows to be a task."""

import difflib
import re
from dataclasses import dataclass, replace
from functools import partial

from scipy.cluster.hierarchy import DisjointSet

from etude.checkers.code.app import App, Trace, longest, traces_of
from etude.checkers.code.base import code_blocks
from etude.core.task import CHECKER, GROUP
from etude.factories.app.mining import WORD
from etude.factories.pipeline import Rejected, Row, TaskCandidate
from etude.projects.browser import typed
from etude.projects.project import CHANGE, Change, Gap, Project
from etude.projects.snapshot import Tree

AROUND = 3
"""Lines shown on each side of a gap."""
_FOREIGN = re.compile(r"(^|/)(node_modules|bower_components|vendor|libs?|tests?)/|[.-]min\.js$")
_HEAD = re.compile(r"(?s)[^{}]*?(?:\)|=>)\s*\{")


def scripts_in(tree: Tree) -> list[str]:
    return [name for name in tree if name.endswith((".js", ".mjs")) and not _FOREIGN.search(name)]


def gaps_in(project: Project, spans: list[list[int | str]]) -> tuple[Gap, ...]:
    """The bodies of the outermost of these functions, where they have braces."""
    gaps: list[Gap] = []
    for path, start, end in sorted((str(p), int(a), int(b)) for p, a, b in spans):
        text, name = project.sources[path][start:end], f"GAP {len(gaps) + 1}"
        is_inner = gaps and gaps[-1].path == path and start < gaps[-1].end
        if (head := _HEAD.match(text)) and text.endswith("}") and not is_inner:
            gaps.append(Gap(path, start + head.end(), end - 1, f" /* {name} */ ", name))
    return tuple(gaps)


def grouped(rows: list[Row]) -> list[Row]:
    """Tasks whose gaps overlap hold one another's solutions. They get one group, that of the first,
    and so do all that are linked through others."""
    gaps = sorted(
        (gap.path, gap.start, gap.end, place)
        for place, row in enumerate(rows)
        for gap in Change.from_cell(row[CHANGE]).gaps
    )
    links = DisjointSet(range(len(rows)))
    reach, holder = ("", 0), 0
    for path, start, end, place in gaps:
        if (path, start) <= reach:
            links.merge(holder, place)
        reach, holder = max(reach, (path, end)), place
    return [row | {GROUP: rows[min(links.subset(i))][GROUP]} for i, row in enumerate(rows)]


def _changed_lines(before: str, after: str) -> list[str]:
    old = [line.strip() for line in before.split("\n")]
    new = [line.strip() for line in after.split("\n")]
    return [f"  {diff[0]} {diff[4:]}" for diff in difflib.ndiff(old, new) if diff[0] in "+-"]


@dataclass(frozen=True)
class AppFactory:
    project: Project
    checker: App

    def candidates(self, most: int) -> list[TaskCandidate]:
        """At depth d, a trace loses its last d behaviours."""
        traces, own = traces_of(self.project), self.project.facts["own"]
        chains = [
            [i for i, start in enumerate(traces) if own[i] and trace[: len(start)] == start]
            for place, trace in enumerate(traces)
            if own[place]
        ]
        return [
            TaskCandidate(f"behaviours {chain[-depth:]}", partial(self._verify, chain[-depth:]))
            for depth in range(1, most + 1)
            for chain in chains
            if len(chain) >= depth
        ]

    async def _verify(self, targets: list[int]) -> Row:
        project, traces = self.project, traces_of(self.project)
        if not (gaps := gaps_in(project, [s for i in targets for s in project.facts["own"][i]])):
            raise Rejected("no function to empty")
        masked, passing = project.altered(gaps), set[Trace]()
        largest_body = max((project.sources[g.path][g.start : g.end] for g in gaps), key=len)
        if project.holds(largest_body, masked):
            raise Rejected("the solution can be read elsewhere")
        for trace in longest(traces):
            steps = await self.checker.steps(project, masked, trace)
            passing |= {trace[:size] for size in range(steps)}
        if traces[targets[0]][:-1] not in passing:
            raise Rejected("breaks what comes before")
        if traces[targets[0]] in passing:
            raise Rejected("the trace does not notice")
        checks = [i for i, trace in enumerate(traces) if i in targets or trace in passing]
        change = Change(gaps, tuple(checks))
        bodies = (f"// {g.name}\n{project.sources[g.path][g.start : g.end].strip()}" for g in gaps)
        reply = "```js\n{}\n```".format("\n".join(bodies))
        restored = self.checker.patched(project, change, code_blocks(reply))
        last = replace(change, checks=(targets[-1],))
        if not (restored and (await self.checker.weigh(project, last, restored)).correct):
            raise Rejected("the original fails")
        return {
            "prompt": self._prompt(targets[-1], len(traces[targets[0]]), gaps, masked),
            "reply": reply,
            "kind": f"depth {len(targets)}",
            GROUP: f"behaviour {targets[-1]}",
            CHECKER: "app",
            CHANGE: replace(change, floor=len(checks) - len(targets)).as_cell(),
        }

    def _prompt(
        self, target: int, first: int, gaps: tuple[Gap, ...], masked: dict[str, str]
    ) -> str:
        pages, parts = self.project.facts["pages"][target], []
        for step, action in enumerate(traces_of(self.project)[target], 1):
            line = f"{step}. {action.verb} {action.role} {action.place + 1}"
            if action.verb == "type":
                line += f" {typed(WORD, step)}"
            if action.name:
                line += f" ({action.name})"
            parts.append(line)
            if step >= first:
                parts += _changed_lines(pages[step - 1], pages[step])
        shown = []
        for gap in gaps:
            before, _, after = masked[gap.path].partition(gap.text)
            near = before.split("\n")[-AROUND - 1 :], after.split("\n")[: AROUND + 1]
            code = gap.text.join("\n".join(lines) for lines in near)
            shown.append(f"{gap.path}:\n```js\n{code}\n```")
        return "\n\n".join(
            [
                "Some functions of a web app have lost their bodies. In the working app, these "
                "actions add (+) and remove (-) the following on the page:",
                "\n".join(parts),
                *shown,
                "Fill the gaps. In one code block, give each body after a line such as // GAP 1",
            ]
        )
