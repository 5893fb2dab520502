"""Runs Python tests and a reply's code in two processes of one sandbox. See `python_harness`."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from importlib.resources import files

from etude.checkers.code.python_names import (
    bound_in,
    free_in,
    implied_imports,
    looked_up_in,
    meant_for_reply,
    used_in,
    wanted_builtins,
)
from etude.sandbox.running import Sandbox

READY, PASSED = "ready\n", "passed"
_IMPORTS = ast.Import | ast.ImportFrom
_DEFINITIONS = _IMPORTS | ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Job:
    """What each process runs. The code's process is sent only `given` and the `from_` names.

    Attributes:
        preamble: Imports and shared classes. If it fails, the checker has failed.
        wanted: Names of builtins that the tests take from the reply.
        helpers: What the prompt defines beside the wanted function. The tests' process runs it too.
        protected: The names in that by which the tests may judge, whatever the reply makes of them.
        given: Imports and classes of the tests that the reply may use.
        shared: The classes that both processes have, whose instances are copied.
        from_setup: The setup's other names that the reply may use.
        from_tests: The same for the tests. The reply gets each whenever they bind it.
        looked_up: The reply's names that the tests ask for, as in `"total" in globals()`.
    """

    preamble: str
    setup: str
    tests: str
    wanted: list[str]
    helpers: list[str]
    protected: list[str]
    given: list[str]
    shared: list[str]
    from_setup: list[str]
    from_tests: list[str]
    looked_up: list[str]


@dataclass(frozen=True)
class Judged:
    """`trouble` is None if the tests ran to their end."""

    trouble: str | None
    printed: str = ""


def parse(program: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(program)
    except (SyntaxError, MemoryError) as error:
        raise ValueError(f"its tests are not valid Python ({error})") from None


@lru_cache(256)
def job_for(
    tests: str, *, setup: str = "", start: str = "", entry: str = "", prompt: str = ""
) -> Job:
    """`start` is the prompt as code, if it begins the wanted function, whose name is `entry`."""
    before, after = parse(setup), parse(tests)
    whole = ast.Module([*before.body, *after.body], [])
    helpers = _helpers(start, entry)
    protected = [name for node in helpers for name in _defined_by(node) if name != entry]
    free = free_in(whole) - set(protected)
    implied = implied_imports(whole, free, entry)
    imports = [n for n in whole.body if isinstance(n, _IMPORTS) and "solution" not in ast.dump(n)]
    own = free - implied.keys()
    for node in ast.walk(whole):
        if isinstance(node, _IMPORTS) and "solution" in ast.dump(node):
            own |= bound_in(node) - {"*"}
    # What the tests use and the prompt does not name might give the answers away.
    public = set(re.findall(r"\w+", prompt))
    from_setup = bound_in(before) - (used_in(after) - public)
    imported = {name for node in imports for name in bound_in(node)}
    classes = _shared_classes(whole, public | from_setup, {*imported, *protected})
    shared = [node.name for node in (*helpers, *classes) if isinstance(node, ast.ClassDef)]
    given = [ast.unparse(node) for node in (*imports, *classes)]
    return Job(
        preamble="\n".join([*given, *implied.values()]),
        setup=_without(classes, before) if classes else setup,
        tests=_without(classes, after) if classes else tests,
        wanted=[entry] if entry else wanted_builtins(whole, own),
        helpers=list(map(ast.unparse, helpers)),
        protected=protected,
        given=given,
        shared=shared,
        from_setup=sorted(from_setup - imported - set(shared)),
        from_tests=sorted(meant_for_reply(after, public) - imported - {*shared, entry}),
        looked_up=looked_up_in(tests),
    )


def _helpers(start: str, entry: str) -> list[ast.stmt]:
    for source in (start, f"{start}    pass"):
        try:
            body = parse(source).body
        except ValueError:
            continue
        return [
            node
            for node in body
            if getattr(node, "name", None) != entry
            and isinstance(node, _DEFINITIONS | ast.Assign | ast.AnnAssign)
        ]
    return []


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    return sorted(bound_in(node)) if isinstance(node, _IMPORTS) else []


def _shared_classes(tests: ast.Module, public: set[str], known: set[str]) -> list[ast.ClassDef]:
    """Those that the reply may use, and that need only the `known` names and one another."""
    defined = [node for node in tests.body if isinstance(node, ast.ClassDef)]
    names, shared = [node.name for node in defined], []
    for node in defined:
        is_public = node.name in public or _only_holds_data(node)
        if is_public and names.count(node.name) == 1 and free_in(node) <= known:
            shared.append(node)
            known = known | {node.name}
    return shared


def _without(classes: list[ast.ClassDef], program: ast.Module) -> str:
    return ast.unparse(ast.Module([node for node in program.body if node not in classes], []))


def _only_holds_data(node: ast.ClassDef) -> bool:
    """Such as a list's node, a dataclass, an enum or an exception."""
    methods = {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
    is_declared = bool(methods or node.bases or node.decorator_list)
    return is_declared and methods <= {"__init__", "__repr__", "__str__", "__eq__", "__hash__"}


@cache
def _harness() -> dict[str, bytes]:
    folder = files(__package__) / "python_harness"
    modules = (each for each in folder.iterdir() if each.name.endswith(".py"))
    return {f"harness/{module.name}": module.read_bytes() for module in modules}


async def run_job(
    sandbox: Sandbox, job: Job, sources: Sequence[str], stdin: str | None = None
) -> Judged:
    """The first of `sources` that compiles is the code. With `stdin`, it runs as a program, and
    what is printed is kept. Raises `OSError` if the tests cannot start."""
    words = set(re.findall(r"\w+", sources[-1]))
    order = asdict(job) | {
        "sources": sources,
        "from_setup": [name for name in job.from_setup if name in words],
        "from_tests": [name for name in job.from_tests if name in words],
        "module": "solution" if stdin is None else "__main__",
        "prints": stdin is not None,
        "stdin": stdin or "",
    }
    command = [sandbox.python, "-sB", "-W", "ignore", "-c", "import harness.judge as j; j.main()"]
    ran = await sandbox.under(is_first_process=True).run(command, json.dumps(order), _harness())
    if not ran.stdout.startswith(READY):
        raise OSError(f"the tests could not start: {ran.trouble}")
    if ran.trouble is None and ran.stdout.endswith(PASSED):
        return Judged(None, ran.stdout.removeprefix(READY).removesuffix(PASSED))
    if ran.status == 1 and not ran.exceeded:
        return Judged(ran.last_error or "it ended before the tests did")
    return Judged(ran.trouble or "it ended before the tests did")
