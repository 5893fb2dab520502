"""The `repo` checker: a repository's own tests, on a fresh copy with the attempt's source edits."""

import ast
import textwrap
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from etude.checkers.code.base import RIGHT, wrong
from etude.checkers.code.patches import PatchChecker
from etude.core.attempt import Outcome, Verdict
from etude.core.task import Task
from etude.projects.project import Change, Gap, Project, project_of
from etude.projects.suite import Suites, Tested
from etude.sandbox.running import Sandbox

FASTER = 1.2
Function = ast.FunctionDef | ast.AsyncFunctionDef


def parsed(code: str) -> ast.Module:
    """Empty if it is no Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return ast.Module([], [])


def shape_of(code: str) -> str:
    """The same for code that differs only in its layout and comments."""
    return ast.dump(parsed(code))


def indent_of(gap: Gap, project: Project) -> str:
    """A gap begins at the word def."""
    return project.sources[gap.path][: gap.start].rpartition("\n")[2]


def function_in(blocks: Sequence[str], gap: Gap) -> tuple[Function, list[ast.stmt]] | None:
    """The last of the gap's name, also from a class, and the statements beside it. A property's
    getter and setter are told apart by their parameters."""

    def size(function: ast.stmt) -> int:
        return len(function.args.args) if isinstance(function, Function) else -1

    wanted = set(map(size, parsed(gap.text).body))
    for module in map(parsed, reversed(blocks)):
        methods = [m for node in module.body if isinstance(node, ast.ClassDef) for m in node.body]
        named = [n for n in methods + module.body if isinstance(n, Function) and n.name == gap.name]
        if named:
            found = max(reversed(named), key=lambda function: size(function) in wanted)
            found.decorator_list = []
            return found, [node for node in module.body if node not in named]
    return None


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {each.asname or each.name.partition(".")[0] for each in node.names}
    if isinstance(node, Function | ast.ClassDef):
        return {node.name}
    names = ast.walk(node) if isinstance(node, ast.Assign | ast.AnnAssign) else ()
    return {n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _needed(function: Function, beside: list[ast.stmt], taken: set[str]) -> list[ast.stmt]:
    """The imports, constants and helpers that it uses and that the file lacks. Not its examples."""
    needed: list[ast.stmt] = []
    while True:
        nodes = (inner for node in (function, *needed) for inner in ast.walk(node))
        used = {node.id for node in nodes if isinstance(node, ast.Name)} - taken
        if needed == (needed := [node for node in beside if _bound(node) & used]):
            return needed


def with_function(project: Project, gap: Gap, blocks: Sequence[str]) -> dict[str, str]:
    """The file with the reply's function in the gap, under the file's own decorators."""
    if (found := function_in(blocks, gap)) is None:
        return {}
    source = project.sources[gap.path]
    own, line = parsed(source).body, source.count("\n", 0, gap.start) + 1
    outer = next(node for node in reversed(own) if node.lineno <= line)
    first = min(node.lineno for node in (outer, *getattr(outer, "decorator_list", ())))
    function, beside = found
    added = _needed(function, beside, taken={name for node in own for name in _bound(node)})
    text = textwrap.indent(ast.unparse(function), indent_of(gap, project)).lstrip()
    lines = project.altered((replace(gap, text=text),))[gap.path].split("\n")
    lines[first - 1 : first - 1] = map(ast.unparse, added)
    return {gap.path: "\n".join(lines)}


def verdict_on(tested: Tested, total: int, change: Change) -> Verdict:
    """The share of the way from the tests that passed anyway to all of them."""
    if tested.trouble or not tested.sound:
        return wrong(tested.trouble or "the tests did not all run, or could no longer fail")
    if missing := total - len(tested.passed):
        first = next((f"{name}: {why}" for name, why in tested.failed.items()), "skipped")
        score = max(0.0, 1 - missing / max(1, len(change.checks) - change.floor))
        return Verdict(score, Outcome.WRONG, reason=f"{missing} of {total} tests fail ({first})")
    if change.races and tested.speed_up is None:
        return wrong("its results differ on fresh inputs")
    if change.races and (tested.speed_up or 0) < FASTER:
        return wrong(f"it is {tested.speed_up:.2f} times as fast, and {FASTER} is needed")
    return RIGHT


class Repo(PatchChecker):
    name = "repo"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._suites = Suites(sandbox)
        self._usual_alarms: dict[Hashable, tuple[Project, Sequence[str]]] = {}

    def tests_of(self, task: Task) -> None:
        project, change = project_of(task)
        if not (change.checks and max(change.checks) < len(project.facts.get("tests", ()))):
            raise ValueError("it needs tasks from etude make repo")

    def patched(self, project: Project, change: Change, blocks: Sequence[str]) -> dict[str, str]:
        return with_function(project, change.gaps[0], blocks)

    async def weigh(self, project: Project, change: Change, texts: Mapping[str, str]) -> Verdict:
        (gap,) = change.gaps
        broken = project.altered(change.gaps)
        if len(texts) == 1 and shape_of(texts[gap.path]) == shape_of(broken[gap.path]):
            return wrong("it changes nothing")
        checks = change.checks
        if not _stays_within(gap, project, texts):
            checks = tuple(range(len(project.facts["tests"])))
        race, edited = gap if change.races else None, tuple(sorted(texts))
        tested = await self._suites.run(project, texts, checks, race=race, guarded=edited)
        verdict = verdict_on(tested, len(checks), change)
        if verdict.score and tested.alarms:
            usual = await self._alarms_of_original(project, checks, race, edited)
            if alarms := [alarm for alarm in tested.alarms if alarm not in usual]:
                return wrong(f"{alarms[0]}, unlike the original")
        return verdict

    async def _alarms_of_original(
        self, project: Project, checks: tuple[int, ...], race: Gap | None, edited: tuple[str, ...]
    ) -> Sequence[str]:
        """What the project does by itself is no tampering."""
        if (key := (id(project), checks, race, edited)) not in self._usual_alarms:
            tested = await self._suites.run(project, {}, checks, race=race, guarded=edited)
            if tested.trouble:
                raise OSError(f"the original's tests did not end: {tested.trouble}")
            self._usual_alarms[key] = project, tested.alarms  # Held, so its id stays its own.
        return self._usual_alarms[key][1]


def _stays_within(gap: Gap, project: Project, texts: Mapping[str, str]) -> bool:
    """Only then are the tests that cover the function all that can change."""
    original, text = project.sources[gap.path], texts[gap.path]
    before, after = original[: gap.start], original[gap.end :].rstrip()
    if len(texts) > 1 or not (text.startswith(before) and text.rstrip().endswith(after)):
        return False
    own = text.rstrip()[len(before) : len(text.rstrip()) - len(after)]
    wrapped = parsed(f"if 1:\n{indent}{own}" if (indent := indent_of(gap, project)) else own).body
    return len(wrapped) == 1 and (not indent or len(getattr(wrapped[0], "body", ())) == 1)
