"""Alters a repository's functions, and keeps what its tests show to be a fair task."""

import ast
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from etude.checkers.code.base import code_blocks
from etude.checkers.code.repo import function_in, parsed, shape_of, with_function
from etude.core.errors import InputError
from etude.core.sampling import derive_seed
from etude.core.task import CHECKER, GROUP
from etude.factories.pipeline import ModelClient, Rejected, Row, TaskCandidate, interleave
from etude.factories.repo.faults import Fault, defects, emptied, slowdowns
from etude.factories.repo.functions import File, SourceFunction, functions_in
from etude.factories.repo.prompts import PROPOSALS, prompt_for
from etude.projects.project import CHANGE, Change, Project
from etude.projects.suite import Suites, Tested, module_of

CLEARLY_FASTER = 2
"""The reference must leave room for noise above the checker's threshold."""


async def survey(project: Project, suites: Suites) -> Project:
    """With the tests that pass twice, their times, and those that run each line."""
    first, second = [await suites.run(project, {}, trace=trace) for trace in (True, False)]
    if not (tests := sorted(set(first.passed) & set(second.passed))):
        errors = (f"{name}: {why}" for name, why in second.failed.items())
        cause = first.trouble or second.trouble or next(errors, "pytest finds none")
        raise InputError(
            f"None of the repository's tests passes in the sandbox ({cause}). --packages adds what "
            "they import, and --suite-timeout gives them longer."
        )
    indices = {name: index for index, name in enumerate(tests)} | {"": -1}  # -1: run on import.
    covered = {
        path: {
            line: sorted(indices[n] for n in names if n in indices) for line, names in own.items()
        }
        for path, own in first.covered.items()
    }
    collected = {name.partition("::")[0] for name in (*first.passed, *first.failed)}
    facts: dict[str, Any] = {"sources": [name for name in project.sources if name not in collected]}
    facts |= {"tests": tests, "seconds": [round(second.seconds[name], 4) for name in tests]}
    found = {"covered": covered, "installed": first.installed, "start_up": second.start_up}
    found["left_out"] = len({*first.passed, *first.failed, *second.failed}) - len(tests)
    return replace(project, facts=project.facts | facts | found)


@dataclass
class RepoFactory:
    project: Project
    suites: Suites
    hint: str
    most_lines: int
    per_function: int
    seed: int
    client: ModelClient | None = None
    proposals: int = 0
    _originals: dict[str, bool] = field(default_factory=dict)

    def candidates(self, kinds: Sequence[str]) -> list[TaskCandidate]:
        """Spread over the functions, and within each over kinds and rules."""
        files = (File(*source) for source in self.project.sources.items())
        functions = [function for file in files for function in functions_in(file)]
        functions.sort(key=lambda function: derive_seed(self.seed, function.title))
        return interleave(self._candidates_in(function, kinds) for function in functions)

    def _candidates_in(self, function: SourceFunction, kinds: Sequence[str]) -> list[TaskCandidate]:
        name = f"{function.title}@{function.node.lineno}"
        if reason := self._why_unusable(function):
            return [TaskCandidate(name, partial(_refuse, reason))]
        covered = self.project.facts["covered"][function.file.path]
        rules = {"repair": defects(function), "acceleration": slowdowns(function)}
        by_rule: dict[str, list[TaskCandidate]] = defaultdict(list)
        for kind in kinds:
            for fault in rules.get(kind) or [emptied(function)]:
                if covered.get(str(fault.line)) or kind == "implementation":
                    own = f"{name} {fault.rule} {derive_seed(fault.text) % 16**8:08x}"
                    by_rule[fault.rule].append(
                        TaskCandidate(own, partial(self._verify, function, kind, fault))
                    )
        order = partial(sorted, key=lambda each: derive_seed(self.seed, each.name))
        groups = sorted(
            map(order, by_rule.values()), key=lambda g: derive_seed(self.seed, g[0].name)
        )
        proposed = [
            TaskCandidate(
                f"{name} proposed {kind} {draw}", partial(self._propose, function, kind, draw)
            )
            for draw in range(self.proposals if self.client else 0)
            for kind in kinds
            if kind in PROPOSALS
        ]
        return interleave([interleave(groups)[: self.per_function], proposed])

    def _covering(self, function: SourceFunction) -> set[int]:
        covered = self.project.facts["covered"][function.file.path]
        return {test for line in function.lines for test in covered.get(str(line), ())}

    def _why_unusable(self, function: SourceFunction) -> str | None:
        if module_of(function.file.path) in self.project.facts["installed"]:
            return "an installed copy can be read"
        if not self._covering(function):
            return "not covered"
        return "too long" if function.original.count("\n") >= self.most_lines else None

    def _checks(self, function: SourceFunction) -> tuple[int, ...]:
        """The tests that run it, and one that does not, which shows that imports still work."""
        covering, every = self._covering(function), range(len(self.project.facts["tests"]))
        others = sorted(set(every) - covering, key=self.project.facts["seconds"].__getitem__)
        is_cached = any("cache" in ast.unparse(each) for each in function.node.decorator_list)
        is_shared = is_cached or -1 in covering  # Then any test may depend on what it gave.
        return tuple(every if is_shared else sorted([*covering, *others[:1]]))

    def _leaks(self, texts: dict[str, str], solution: str) -> bool:
        own = SourceFunction(file := File("", solution), parsed(solution).body[0], "")  # type: ignore[arg-type]
        return self.project.holds(solution[file.span(own.body[0])[0] :], texts)

    async def _is_solved_by(self, change: Change, reply: str) -> Tested | None:
        """Through the checker's own reading of a reply."""
        texts = with_function(self.project, change.gaps[0], code_blocks(reply))
        race = change.gaps[0] if change.races else None
        tested = await self.suites.run(self.project, texts, change.checks, race=race)
        is_whole = texts and tested.sound and len(tested.passed) == len(change.checks)
        return tested if is_whole else None

    async def _original_passes(self, function: SourceFunction, change: Change) -> bool:
        if (key := f"{function.title}@{function.node.lineno}") not in self._originals:
            self._originals[key] = bool(
                await self._is_solved_by(change, function.shown(function.original))
            )
        return self._originals[key]

    async def _propose(self, function: SourceFunction, kind: str, draw: int) -> Row:
        assert self.client is not None
        asked = PROPOSALS[kind].format(function.shown(function.original))
        reply = await self.client(asked, temperature=0.8, draw=draw)
        if not (found := function_in(code_blocks(reply), function.gap(function.original))):
            raise Rejected("the model wrote no such function")
        text = textwrap.indent(ast.unparse(found[0]), function.file.indent(function.node)).lstrip()
        if kind == "acceleration":
            fault = Fault("proposed", function.node.lineno, function.original)
            row = await self._verify(function, kind, fault, text)
        else:
            row = await self._verify(function, kind, Fault("proposed", 0, text))
        return row | {"written_by": self.client.name}

    async def _verify(
        self, function: SourceFunction, kind: str, fault: Fault, solution: str = ""
    ) -> Row:
        solution, gap = solution or function.original, function.gap(fault.text)
        change = Change((gap,), self._checks(function), races=kind == "acceleration")
        texts, run = self.project.altered(change.gaps), self.suites.run
        if not parsed(texts[gap.path]).body or not parsed(solution).body:
            raise Rejected("does not compile")
        if shape_of(fault.text) == shape_of(solution):
            raise Rejected("changes nothing")
        if not change.races and self._leaks(texts, solution):
            raise Rejected("the solution can be read elsewhere")
        first = await run(self.project, texts, change.checks)
        if first.trouble or not first.passed:
            raise Rejected("times out" if "time" in first.trouble else "breaks every test")
        if (len(first.passed) == len(change.checks)) != change.races:
            raise Rejected("changes the results" if change.races else "no test notices")
        if change.races:
            for _ in range(2):
                raced = await self._is_solved_by(change, function.shown(solution))
                if not raced or (raced.speed_up or 0) < CLEARLY_FASTER:
                    raise Rejected("no faster version is known")
        elif (await run(self.project, texts, change.checks)).passed != first.passed:
            raise Rejected("unstable tests")
        elif not await self._original_passes(function, change):
            raise Rejected("the original fails")
        change = replace(change, floor=0 if change.races else len(first.passed))
        return {
            "prompt": prompt_for(kind, function, fault, first.failed, self.hint),
            "reply": function.shown(solution),
            "kind": kind,
            "rule": fault.rule,
            GROUP: function.title,
            CHECKER: "repo",
            CHANGE: change.as_cell(),
        }


async def _refuse(reason: str) -> Row:
    raise Rejected(reason)
