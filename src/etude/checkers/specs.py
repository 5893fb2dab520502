"""From what a user writes after `--checker` to a checker."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from etude.checkers import trl
from etude.checkers.abstaining import AbstainingChecker
from etude.checkers.base import Checker
from etude.checkers.choice import ChoiceChecker
from etude.checkers.code.app import App
from etude.checkers.code.base import CodeChecker
from etude.checkers.code.python_tests import PythonTests
from etude.checkers.code.repo import Repo
from etude.checkers.code.sql import checker as sql
from etude.checkers.code.sql.database import given_database
from etude.checkers.code.stdio import Stdio
from etude.checkers.combined import KindChecker, WeightedChecker
from etude.checkers.exact import ExactChecker
from etude.checkers.fingerprint import Fingerprint, weights_stamp
from etude.checkers.gym import GymChecker
from etude.checkers.json_value import JsonChecker
from etude.checkers.judge import Judge, JudgeChecker
from etude.checkers.label_set import SetChecker
from etude.checkers.maths import MathChecker
from etude.checkers.number import NumberChecker
from etude.checkers.overlap import F1Checker
from etude.checkers.pattern import PatternChecker, RegexChecker
from etude.checkers.reward import RewardChecker
from etude.checkers.scaled import ScaledChecker
from etude.checkers.truncation import TruncationRule
from etude.checkers.user import CheckFunction, FileChecker, FunctionChecker
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.task import join_kind, split_kind
from etude.core.user_code import IN_PYTHON
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox

DEFAULT_TIMEOUT, DEFAULT_CODE_MEMORY = 10.0, 1024
RULES = 2
"""Raise it whenever etude would judge a stored reply differently."""

One = str | CheckFunction
Several = One | Sequence["One | tuple[One, float] | Spec"]
Given = Several | Mapping[str, Several]


@dataclass(frozen=True)
class Conditions:
    """What the checkers of a run share."""

    timeout: float = DEFAULT_TIMEOUT
    labels: Sequence[str] = ()
    confidence: float | None = None
    """If set, a wrong answer costs points and an abstention does not."""
    code_memory: int = DEFAULT_CODE_MEMORY
    isolated: bool = True
    judge: Judge | None = None
    score_truncated: bool = False
    judge_model: str = ""
    judge_url: str = ""
    """What `judge` opens, for the fingerprint."""
    database: str | None = None

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox(Limits(self.timeout, self.code_memory * MB), isolated=self.isolated)


BUILT_IN: dict[str, Callable[[Conditions], Checker]] = {
    "number": lambda given: NumberChecker(),
    "math": lambda given: MathChecker(given.timeout),
    "exact": lambda given: ExactChecker(given.labels),
    "set": lambda given: SetChecker(given.labels),
    "f1": lambda given: F1Checker(),
    "choice": lambda given: ChoiceChecker(),
    "json": lambda given: JsonChecker(),
    "regex": lambda given: RegexChecker(),
    "gym": lambda given: GymChecker(given.timeout),
    "python-tests": lambda given: PythonTests(given.sandbox),
    "stdio": lambda given: Stdio(given.sandbox),
    "sql": lambda given: sql.Sql(given.sandbox, given.database),
    "repo": lambda given: Repo(given.sandbox),
    "app": lambda given: App(given.sandbox),
    "judge": lambda given: JudgeChecker(given.judge),
    "reward": lambda given: RewardChecker(score_truncated=given.score_truncated),
}
WITH_ARGUMENT: dict[str, Callable[[Conditions, str], Checker]] = {
    "regex:": lambda given, pattern: PatternChecker(pattern),
    "command:": lambda given, command: Stdio(given.sandbox, command),
    "judge:": lambda given, rubric: JudgeChecker(given.judge, rubric),
}


@dataclass(frozen=True)
class Spec:
    """One checker and its weight. `str(spec)` is how a run records it."""

    name: str
    weight: float = 1.0
    function: CheckFunction | None = None

    kind: str = ""
    """Of the tasks that it checks. With none, it checks those that no other is named for."""

    def __str__(self) -> str:
        plain = self.weight == 1 and "@" not in self.name
        text = self.name if plain else f"{self.name}@{self.weight!r}"
        return join_kind(self.kind, text)


def parse_specs(given: Given | None) -> list[Spec]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [replace(s, kind=str(kind)) for kind, own in given.items() for s in parse_specs(own)]
    if isinstance(given, str) or not isinstance(given, Sequence):
        given = [given]
    return [_parse(*item) if isinstance(item, tuple) else _parse(item) for item in given]


def is_users(recorded: str) -> bool:
    """Whether a checker that a run recorded is the user's own code, which may be gone by now."""
    name = split_kind(recorded)[1]
    return not name.startswith(tuple(WITH_ARGUMENT)) and name.partition("@")[0] not in BUILT_IN


def specs_for(specs: Sequence[Spec], kind: str) -> list[Spec]:
    return [s for s in specs if s.kind == kind] or [s for s in specs if not s.kind]


def _parse(one: One | Spec, weight: float = 1.0) -> Spec:
    if isinstance(one, Spec):
        return one
    if isinstance(one, str) and (parts := split_kind(one))[0]:
        return replace(_parse(parts[1], weight), kind=parts[0])
    if isinstance(one, str) and (weighted := re.fullmatch(r"(.+)@(-?\d*\.?\d+(?:e-?\d+)?)", one)):
        one, weight = weighted[1], float(weighted[2])
    if not (isinstance(weight, int | float) and 0 < weight < math.inf):
        raise InputError(f"A checker's weight must be a number above 0, not {weight!r}.")
    if callable(one):
        return Spec(IN_PYTHON + getattr(one, "__name__", type(one).__name__), float(weight), one)
    name = str(one)
    if (usual := name.lower().replace("_", "-")) in BUILT_IN:
        return Spec(usual, float(weight))
    if name.startswith("judge:") and os.path.isfile(rubric := name.removeprefix("judge:")):  # noqa: PTH113
        return Spec(f"judge:{Path(rubric).resolve()}", float(weight))
    if name.startswith((*WITH_ARGUMENT, IN_PYTHON)):
        return Spec(name, float(weight))
    if name.lower().startswith("sql:"):
        raise InputError(f"Name the sql checker's database with --database {name[4:] or 'FILE'}.")
    prefix = trl.PREFIX if name.startswith(trl.PREFIX) else ""
    file, _, function = name.removeprefix(prefix).rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"Unknown checker {name!r}. Use {', '.join(BUILT_IN)}, regex:PATTERN, "
            "command:PROGRAM, judge:RUBRIC or file.py:function."
        )
    path = as_path(file)
    if not path.is_file():
        raise InputError(f"The checker's file {file} does not exist.")
    return Spec(f"{prefix}{path.resolve()}:{function}", float(weight))


def build_checker(specs: Sequence[Spec], conditions: Conditions | None = None) -> Checker:
    given = conditions or Conditions()

    def for_kind(kind: str) -> Checker:
        own = specs_for(specs, kind)
        parts = {
            name: (_build(spec, given, name, is_part=len(own) > 1), spec.weight)
            for spec, name in zip(own, _part_names(own), strict=True)
        }
        return WeightedChecker(parts) if len(own) > 1 else next(iter(parts.values()))[0]

    by_kind = {kind: for_kind(kind) for kind in dict.fromkeys(spec.kind for spec in specs)}
    checker = by_kind[""] if by_kind.keys() == {""} else KindChecker(by_kind)
    return checker if given.confidence is None else AbstainingChecker(checker, given.confidence)


def _part_names(specs: Sequence[Spec]) -> list[str]:
    """A built-in checker's name or a function's, with a number where it recurs."""
    names, uses = [], Counter[str]()
    for spec in specs:
        name = spec.name.partition(":")[0]
        if _is_users_code(spec):
            name = spec.name.removeprefix(IN_PYTHON).rpartition(":")[2]
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} {uses[name]}")
    return names


def _is_users_code(spec: Spec) -> bool:
    return spec.name not in BUILT_IN and not spec.name.startswith(tuple(WITH_ARGUMENT))


def _build(spec: Spec, given: Conditions, name: str, *, is_part: bool) -> Checker:
    checker = bare_checker(spec, given)
    if spec.name.removeprefix(IN_PYTHON).startswith(trl.PREFIX):
        checker = trl.WithTokenIds(checker)
    if _is_users_code(spec):
        checker = ScaledChecker(checker, name, is_part=is_part)
    return TruncationRule(checker, score_truncated=given.score_truncated)


def bare_checker(spec: Spec, conditions: Conditions | None = None) -> Checker:
    """The checker itself, for its way of reading a reply. To judge, use `build_checker`."""
    given = conditions or Conditions()
    if spec.function is not None:
        return FunctionChecker(spec.function, given.timeout)
    if spec.name in BUILT_IN:
        return BUILT_IN[spec.name](given)
    for prefix, make in WITH_ARGUMENT.items():
        if spec.name.startswith(prefix):
            return make(given, spec.name.removeprefix(prefix))
    if spec.name.startswith(IN_PYTHON):
        raise InputError(f"The run's checker was the {spec.name}. Pass it again, as checker=.")
    return FileChecker(spec.name, given.timeout)


def files_digest(specs: Sequence[Spec], conditions: Conditions | None = None) -> str:
    """The fingerprint of all that decides a verdict. Where it differs from a run's, the stored
    replies are judged again. For code that cannot be fingerprinted it always differs."""
    given, fingerprint = conditions or Conditions(), Fingerprint()
    fingerprint.add((RULES, given.score_truncated, given.confidence))
    for spec in specs:
        fingerprint.add((spec.kind, spec.weight))
        name, _, argument = spec.name.partition(":")
        if spec.function is not None:
            fingerprint.add(spec.function)
        elif _is_users_code(spec):
            file, _, function = spec.name.removeprefix(trl.PREFIX).rpartition(":")
            fingerprint.add(function)
            fingerprint.add_script(Path(file))
        elif name == "judge":
            is_file = os.path.isfile(argument)  # noqa: PTH113
            fingerprint.add(Path(argument).read_bytes() if is_file else argument)
            fingerprint.add((given.judge_model, given.judge_url, weights_stamp(given.judge_model)))
        else:
            fingerprint.add((name, argument, argument.split()))
            if (version := bare_checker(spec, given).version) > 1:
                fingerprint.add(version)
            if isinstance(bare_checker(spec, given), CodeChecker):  # Over a limit, code is wrong.
                fingerprint.add((float(given.timeout), given.code_memory))
            if name == "sql":
                content = given.database and given_database(given.database).digest()
                fingerprint.add((sql.RULES, content))
    return fingerprint.result()
