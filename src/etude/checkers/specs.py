"""From what a user writes after `--checker` to a checker."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from etude.checkers import reward_model, trl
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
from etude.checkers.entities import EntitiesChecker, HitsChecker
from etude.checkers.exact import ExactChecker
from etude.checkers.fingerprint import Fingerprint, weights_stamp
from etude.checkers.gym import GymChecker
from etude.checkers.json_value import JsonChecker
from etude.checkers.judge import JudgeChecker, OpenJudge
from etude.checkers.label_set import SetChecker
from etude.checkers.maths import MathChecker
from etude.checkers.number import NumberChecker
from etude.checkers.overlap import F1Checker
from etude.checkers.parts import Weight
from etude.checkers.pattern import PatternChecker, RegexChecker
from etude.checkers.regions import RegionsChecker
from etude.checkers.reward import RewardChecker
from etude.checkers.reward_model import OpenRewardModel, RewardModelChecker
from etude.checkers.scaled import ScaledChecker
from etude.checkers.screen_action import ActionChecker
from etude.checkers.signatures import CheckFunction, UserFunction
from etude.checkers.truncation import TruncationRule
from etude.checkers.user import FileChecker, FunctionChecker, UserChecker
from etude.core.attempt import Role
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.task import join_kind, split_kind
from etude.core.user_code import IN_PYTHON, is_loaded_model
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox

DEFAULT_TIMEOUT, DEFAULT_CODE_MEMORY = 10.0, 1024
RULES = 2
"""Raise it whenever etude would judge a stored reply differently."""

One = str | CheckFunction
Several = One | Sequence["One | tuple[One, float | str] | Spec"]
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
    judge: OpenJudge | None = None
    score_truncated: bool = False
    judge_model: str = ""
    judge_url: str = ""
    """What `judge` opens, for the fingerprint."""
    database: str | None = None
    reward_model: OpenRewardModel | None = None
    distribute: "Callable[[Spec, Conditions, Checker], Checker] | None" = None
    """Under torchrun, it shares out the work of a checker that runs code."""

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox(Limits(self.timeout, self.code_memory * MB), isolated=self.isolated)


BUILT_IN: dict[str, Callable[[Conditions], Checker]] = {
    "number": lambda given: NumberChecker(),
    "math": lambda given: MathChecker(given.timeout),
    "exact": lambda given: ExactChecker(given.labels),
    "set": lambda given: SetChecker(given.labels),
    "entities": lambda given: EntitiesChecker(),
    "hits": lambda given: HitsChecker(),
    "f1": lambda given: F1Checker(),
    "choice": lambda given: ChoiceChecker(),
    "json": lambda given: JsonChecker(),
    "regions": lambda given: RegionsChecker(),
    "action": lambda given: ActionChecker(),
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
    "regions:": lambda given, embedder: RegionsChecker(embedder),
    "command:": lambda given, command: Stdio(given.sandbox, command),
    "judge:": lambda given, rubric: JudgeChecker(given.judge, rubric),
    reward_model.PREFIX: lambda given, name: RewardModelChecker(name, given.reward_model),
}
WITHOUT_REFERENCE = ("judge", "regex:", reward_model.PREFIX)
_WITH_WEIGHT = re.compile(r"(.+)@(?:(-?\d*\.?\d+(?:e-?\d+)?)|((?i:required|penalty|watched)))")
PLAIN = Weight()


@dataclass(frozen=True)
class Spec:
    """One checker and its weight. `str(spec)` is how a run records it."""

    name: str
    weight: Weight = PLAIN
    function: CheckFunction | None = None

    kind: str = ""
    """Of the tasks that it checks. With none, it checks those that no other is named for."""

    def __str__(self) -> str:
        plain = self.weight == PLAIN and "@" not in self.name
        text = self.name if plain else f"{self.name}@{self.weight.as_given}"
        return join_kind(self.kind, text)


def parse_specs(given: Given | None) -> list[Spec]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [replace(s, kind=str(kind)) for kind, own in given.items() for s in parse_specs(own)]
    is_one = isinstance(given, str) or not isinstance(given, Sequence) or _is_weighted(given)
    items: Any = [given] if is_one else given
    return [_parse(*item) if isinstance(item, tuple) else _parse(item) for item in items]


def _is_weighted(given: object) -> bool:
    """Whether it is a checker and its weight, and not two checkers."""
    if not (isinstance(given, tuple) and len(given) == 2):
        return False
    return isinstance(given[1], int | float) or given[1] in list(Role)


def paying(specs: Sequence[Spec]) -> list[Spec]:
    """Without penalties and watched checkers, which say nothing of the reply that is wanted."""
    return [spec for spec in specs if spec.weight.pays]


def may_be_gamed(specs: Sequence[Spec]) -> bool:
    """Whether any pays by rules of its own, and not for agreeing with a reference."""
    return any(_is_users_code(s) or s.name.startswith(WITHOUT_REFERENCE) for s in paying(specs))


def is_users(recorded: str) -> bool:
    """Whether a checker that a run recorded is the user's own code, which may be gone by now."""
    name = split_kind(recorded)[1]
    return not name.startswith(tuple(WITH_ARGUMENT)) and name.partition("@")[0] not in BUILT_IN


def specs_for(specs: Sequence[Spec], kind: str) -> list[Spec]:
    return [s for s in specs if s.kind == kind] or [s for s in specs if not s.kind]


def _parse(one: One | Spec, given: object = 1) -> Spec:
    if isinstance(one, Spec):
        return one
    if isinstance(one, str) and (parts := split_kind(one))[0]:
        return replace(_parse(parts[1], given), kind=parts[0])
    if isinstance(one, str) and (weighted := _WITH_WEIGHT.fullmatch(one)):
        one, given = weighted[1], weighted[3] or float(weighted[2])
    try:
        weight = Weight.of(given)
        if callable(one) and not is_loaded_model(one):
            UserFunction(one)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot use the checker: {error}.") from None
    if callable(one):
        return Spec(IN_PYTHON + getattr(one, "__name__", type(one).__name__), weight, one)
    name = str(one)
    if (usual := name.lower().replace("_", "-")) in BUILT_IN:
        return Spec(usual, weight)
    if name.startswith("judge:") and os.path.isfile(rubric := name.removeprefix("judge:")):  # noqa: PTH113
        return Spec(f"judge:{Path(rubric).resolve()}", weight)
    if name.startswith(reward_model.PREFIX):
        folder = as_path(model := name.removeprefix(reward_model.PREFIX))
        if model and os.path.isdir(folder):  # noqa: PTH112
            name = f"{reward_model.PREFIX}{folder.resolve()}"
    if name.startswith((*WITH_ARGUMENT, IN_PYTHON)):
        return Spec(name, weight)
    if name.lower().startswith("sql:"):
        raise InputError(f"Name the sql checker's database with --database {name[4:] or 'FILE'}.")
    prefix = trl.PREFIX if name.startswith(trl.PREFIX) else ""
    file, _, function = name.removeprefix(prefix).rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"Unknown checker {name!r}. Use {', '.join(BUILT_IN)}, regex:PATTERN, "
            "command:PROGRAM, judge:RUBRIC, reward-model:NAME or file.py:function."
        )
    path = as_path(file)
    if not path.is_file():
        raise InputError(f"The checker's file {file} does not exist.")
    return Spec(f"{prefix}{path.resolve()}:{function}", weight)


def build_checker(specs: Sequence[Spec], conditions: Conditions | None = None) -> Checker:
    given = conditions or Conditions()

    def for_kind(kind: str) -> Checker:
        own = specs_for(specs, kind)
        if not paying(own):
            raise InputError("Penalties and watched checkers need another that pays a reward.")
        parts = {
            name: (_build(spec, given, name, is_part=len(own) > 1), spec.weight)
            for spec, name in zip(own, _part_names(own), strict=True)
        }
        is_alone = len(own) == 1 and own[0].weight.role is Role.WEIGHTED
        return next(iter(parts.values()))[0] if is_alone else WeightedChecker(parts)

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
    if given.distribute and isinstance(
        checker, UserChecker | CodeChecker | MathChecker | GymChecker
    ):
        checker = given.distribute(spec, given, checker)
    if spec.weight.role in (Role.PENALTY, Role.WATCHED):  # A cut-off reply escapes no penalty.
        return checker
    if _is_users_code(spec) and not isinstance(checker, RewardModelChecker):
        checker = ScaledChecker(
            checker, name, is_part=is_part and spec.weight.role is Role.WEIGHTED
        )
    return TruncationRule(checker, score_truncated=given.score_truncated)


def bare_checker(spec: Spec, conditions: Conditions | None = None) -> Checker:
    """The checker itself, for its way of reading a reply. To judge, use `build_checker`."""
    given = conditions or Conditions()
    if is_loaded_model(spec.function):
        return RewardModelChecker(spec.function, given.reward_model)
    if spec.function is not None:
        return FunctionChecker(spec.function, given.timeout)
    if spec.name in BUILT_IN:
        return BUILT_IN[spec.name](given)
    for prefix, make in WITH_ARGUMENT.items():
        if spec.name.startswith(prefix):
            return make(given, spec.name.removeprefix(prefix))
    if spec.name.startswith(IN_PYTHON):
        raise InputError(
            f"The run's checker was the {spec.name}. Pass it again, as checker= or --checker."
        )
    return FileChecker(spec.name, given.timeout)


def files_digest(specs: Sequence[Spec], conditions: Conditions | None = None) -> str:
    """The fingerprint of all that decides a verdict. Where it differs from a run's, the stored
    replies are judged again. For code that cannot be fingerprinted it always differs."""
    given, fingerprint = conditions or Conditions(), Fingerprint()
    fingerprint.add((RULES, given.score_truncated, given.confidence))
    for spec in specs:
        fingerprint.add((spec.kind, spec.weight.as_given))
        name, _, argument = spec.name.partition(":")
        if spec.function is not None:
            fingerprint.add(spec.function)
        elif _is_users_code(spec):
            file, _, function = spec.name.removeprefix(trl.PREFIX).rpartition(":")
            fingerprint.add(function)
            fingerprint.add_script(Path(file))
        elif spec.name.startswith(reward_model.PREFIX):
            fingerprint.add((spec.name, weights_stamp(argument)))
        elif name == "judge":
            is_file = os.path.isfile(argument)  # noqa: PTH113
            fingerprint.add(Path(argument).read_bytes() if is_file else argument)
            fingerprint.add((given.judge_model, given.judge_url, weights_stamp(given.judge_model)))
            if not given.judge_url:  # An endpoint's rulings are still read as they were.
                fingerprint.add(JudgeChecker.version)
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
