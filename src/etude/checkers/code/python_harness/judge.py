"""The process in which the tests run, and which alone can say that they passed.

It is the sandbox's first process, so no signal from inside stops it, and it is not dumpable, so its
memory and descriptors are closed to the code. It imports nothing from a folder that can be written.

It prints "ready" once the tests could run at all. If they pass, it prints "passed" and exits.
"""

from __future__ import annotations

import builtins
import io
import json
import os
import sys
import time
import types
from contextlib import suppress

from . import lending
from .forms import FORMS, key_of
from .messages import find_loaded, library_name
from .peer import OPERATIONS, Peer
from .proxies import Mirror
from .solution import Solution

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

PR_SET_DUMPABLE, SIGINT, SIG_DFL = 4, 2, 0
_PATCHABLE = {"print": print, "input": input, "open": open}
_INTERNALS = (types.FrameType, types.CodeType, types.TracebackType)


class Judge(Peer):
    is_judge = True

    def __init__(self, reading: int, writing: int, child: int) -> None:
        super().__init__(reading, writing)
        self._child = child
        self._surroundings = self._look_around()
        self.shared: dict[str, type] = {}
        self.scope: dict[str, Any] = {}
        self.offered: dict[str, Any] = {}  # The tests' names for the code, as it last got them.
        self.expects_stop = False
        self.has_exited = False  # Whether the code has ever raised SystemExit.

    def perform(self, operation: str, *arguments: Any) -> Any:
        if operation == "await" and type(arguments[0]) is types.CoroutineType:
            return self.wait_for(arguments[0])
        target, detail = arguments[:2]
        if id(target) not in self.handles or not lending.permits(operation, target, detail):
            raise AttributeError("the tests do not lend that")
        found = OPERATIONS[operation](*arguments)
        return dict(found) if operation == "getattr" and detail == "__dict__" else found

    def as_raised(self, error: Any, request: tuple[Any, ...]) -> Any:
        if not issubclass(type(error), BaseException):
            self.fail("it raised what is no exception")
        self.has_exited = self.has_exited or isinstance(error, SystemExit)
        if isinstance(error, StopIteration) and request[0] == "call" and not self.expects_stop:
            # It would quietly end the loop of `all(map(is_right, cases))`.
            return RuntimeError("the code raised StopIteration")
        return error

    def _look_around(self) -> dict[str, Any]:
        folder = os.getcwd()  # noqa: PTH109 - pathlib is slow to import.
        found = {"folder": folder, "environment": tuple(os.environ.items())}
        patched = {
            name: None if vars(builtins)[name] is real else vars(builtins)[name]
            for name, real in _PATCHABLE.items()
        }
        return {**found, **patched, "argv": tuple(sys.argv), "stdin": sys.stdin}

    def news(self) -> Any:
        before = self._surroundings
        with suppress(FileNotFoundError):  # The working folder has been removed.
            self._surroundings = self._look_around()
        news = [pair for pair in self._surroundings.items() if pair[1] != before[pair[0]]]
        for name, sent in self.offered.items():
            if self.scope.get(name, sent) is not sent:
                self.offered[name] = self.scope[name]
                news.append(("global", (name, self.scope[name])))
        return tuple(news)

    def take_news(self, news: Any) -> None:
        output, errors = news
        if output:
            sys.stdout.write(output)
        if errors:
            sys.stderr.write(errors)

    def shares(self, cls: type) -> bool:
        return self.shared.get(cls.__name__) is cls

    def shared_class(self, name: str) -> Any:
        return self.shared[name]

    def find(self, module: str, name: str) -> Any:
        """Only what the tests sent themselves, and the classes of data and of exceptions."""
        if (module, name) in self.named or (module, name) == ("dataclasses", "_FIELD"):
            return find_loaded(module, name)
        found: Any = None if "." in name else find_loaded(module, name)
        if type(found) is type or type(found).__name__ == "ABCMeta":
            is_data = key_of(found) in FORMS or found is bool
            if is_data or issubclass(found, BaseException):
                return found
        return None

    def stand_in(self, value: Any) -> list[Any] | None:
        if type(value) is types.ModuleType:
            return ["named", value.__name__, "", None]
        if type(value) in _INTERNALS:
            return ["withheld"]
        if type(value) is types.CoroutineType:
            return ["coroutine", self.export(value)]
        if not lending.is_lent(value):
            import pickle

            with suppress(Exception):
                return ["pickle", pickle.dumps(value).hex()]
        return None

    def from_stand_in(self, tag: str, *fields: Any) -> Any:
        if tag != "coroutine":
            raise ValueError(tag)
        return self.coroutine(fields[0])

    def hang_up(self) -> NoReturn:
        for _ in range(100):
            ended, status = os.waitpid(self._child, os.WNOHANG)
            if ended and status:
                self.fail(f"the code exited with {os.waitstatus_to_exitcode(status)}")
            if ended:
                break
            time.sleep(0.01)
        self.fail("it ended before the tests did")

    def fail(self, reason: str) -> NoReturn:
        with suppress(OSError):
            os.write(2, f"\n{' '.join(reason[:1000].split())}\n".encode(errors="replace"))
        os._exit(1)


class Builtins(dict):  # type: ignore[type-arg]
    """What the tests' globals fall back on: the true builtins, and then the code's names."""

    def __init__(self, judge: Judge, wanted: list[str]) -> None:
        super().__init__(vars(builtins), super=self._super)
        self.update(isinstance=self._isinstance, issubclass=self._issubclass)
        self._judge, self._wanted = judge, wanted
        self.module: Any = None
        for name in (*wanted, *_PATCHABLE):
            self.pop(name, None)

    def __missing__(self, name: str) -> Any:
        if name in _PATCHABLE and name not in self._wanted:
            return vars(builtins)[name]
        try:
            return getattr(self.module, name)
        except AttributeError:
            raise KeyError(name) from None

    def _isinstance(self, value: Any, classes: Any) -> bool:
        return isinstance(value, classes) or self._inherits(type(value), classes)

    def _issubclass(self, cls: Any, classes: Any) -> bool:
        return issubclass(cls, classes) or self._inherits(cls, classes)

    def _inherits(self, cls: Any, classes: Any) -> bool:
        """A mirror lacks a library's bases, such as `Enum`, so the other process is asked."""
        if not isinstance(cls, Mirror):
            return False
        if isinstance(classes, tuple):
            return any(self._inherits(cls, each) for each in classes)
        is_library = isinstance(classes, type) and library_name(classes) is not None
        if not is_library or classes.__module__ == "builtins" or key_of(classes) in FORMS:
            return False
        return self._judge.ask("issubclass", cls, classes) is True

    def _super(self, *arguments: Any) -> Any:
        """In a subclass of the code's class, it must be the other process's `super`."""
        if not arguments:
            frame = sys._getframe(1)
            arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        if isinstance(arguments[0], Mirror):
            return self._judge.ask("super", *arguments)
        return super(*arguments)


def _importable(module: Any) -> types.ModuleType:
    """For tests that import `solution`. With a star they get nothing that they would not anyway."""

    class Module(types.ModuleType):
        __all__ = ()

        def __getattr__(self, name: str) -> Any:
            return getattr(module, name)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(module, name, value)

        def __delattr__(self, name: str) -> None:
            delattr(module, name)

    return Module("solution")


def _share_seeds(judge: Judge) -> None:
    import random

    own = random.seed

    def seed(*arguments: Any, **keywords: Any) -> None:
        own(*arguments, **keywords)
        judge.ask("seed", random.getstate())

    random.seed = seed


def _share_warnings(judge: Judge) -> None:
    import warnings

    judge.ask("warn through", lambda warning: warnings.warn(warning, stacklevel=1))


def _share_patches(judge: Judge) -> None:
    """What `unittest.mock` replaces in a library's module is replaced for the code too."""
    from unittest import mock

    patcher: Any = mock._patch
    own_enter, own_exit = patcher.__enter__, patcher.__exit__

    def is_shared(patch: Any) -> bool:
        target = getattr(patch, "target", None)
        is_module = type(target) is types.ModuleType
        return is_module and target not in (sys, builtins, sys.modules["__main__"])

    def enter(patch: Any) -> Any:
        result = own_enter(patch)
        if is_shared(patch):
            judge.ask("patch", patch.target, patch.attribute, vars(patch.target)[patch.attribute])
        return result

    def leave(patch: Any, *error: Any) -> Any:
        if is_shared(patch):
            judge.ask("unpatch", patch.target, patch.attribute)
        return own_exit(patch, *error)

    patcher.__enter__, patcher.__exit__ = enter, leave


def _compiled(source: str) -> types.CodeType:
    return compile(source, "<tests>", "exec", dont_inherit=True)


def run(judge: Judge, job: dict[str, Any], report: int) -> None:
    """`job` is as `python_job.run_job` writes it."""
    setup, tests = _compiled(job["setup"]), _compiled(job["tests"])
    names = Builtins(judge, job["wanted"])
    scope: dict[str, Any] = {"__name__": "__main__", "__builtins__": names}
    helpers = dict(scope)
    for source in job["helpers"]:
        with suppress(Exception):  # It may need the wanted function.
            exec(_compiled(source), helpers)
    scope.update({name: helpers[name] for name in job["protected"] if name in helpers})
    exec(_compiled(job["preamble"]), scope)
    judge.shared = {name: scope[name] for name in job["shared"] if name in scope}
    judge.expects_stop = "StopIteration" in job["tests"]
    if "seed" in job["setup"] + job["tests"]:
        _share_seeds(judge)
    if "patch" in job["setup"] + job["tests"] and "mock" in job["setup"] + job["tests"]:
        _share_patches(judge)
    if "warn" in job["tests"]:
        _share_warnings(judge)
    sys.stdin = io.TextIOWrapper(io.BytesIO(job["stdin"].encode(errors="replace")), "utf-8")
    os.write(report, b"ready\n")
    request = (tuple(job[key]) for key in ("given", "sources", "shared"))
    names.module, defined = judge.ask("load", job["module"], *request)
    sys.modules["solution"] = _importable(names.module)
    for name, value in defined:
        if name not in scope and name not in vars(builtins) and not name.startswith("__"):
            scope[name] = value
    for name in job["looked_up"]:
        if name not in scope and hasattr(names.module, name):
            scope[name] = getattr(names.module, name)
    exec(setup, scope)
    for name in job["from_setup"]:
        if name in scope:
            setattr(names.module, name, scope[name])
    judge.scope = scope
    judge.offered = {name: scope.get(name, object()) for name in job["from_tests"]}
    try:
        exec(tests, scope)
    except SystemExit as ending:  # A driver is a program, and may end itself.
        if not job["prints"] or ending.code or judge.has_exited:
            raise


def _set_dumpable(is_dumpable: bool) -> None:
    if sys.platform == "linux":
        import ctypes

        if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, int(is_dumpable), 0, 0, 0):
            raise OSError("the tests' process cannot be closed to the code's")


def _silence(*descriptors: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(null, descriptor)
    os.close(null)


def main() -> None:
    _set_dumpable(False)
    (requests, to_solution), (responses, to_judge) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            _silence(0, 1, 2)
            os.close(to_solution)
            os.close(responses)
            _set_dumpable(True)
            Solution(requests, to_judge).serve()
        finally:
            os._exit(1)
    os.close(requests)
    os.close(to_judge)
    sys.path.remove("")
    sys.modules["_signal"].signal(SIGINT, SIG_DFL)
    job, report = json.load(sys.stdin), os.dup(1)
    _silence(*((0,) if job["prints"] else (0, 1)))
    judge = Judge(responses, to_solution, child)
    sys.setrecursionlimit(3000)  # A call that goes to and fro takes several frames.
    try:
        run(judge, job, report)
        if sys.__stdout__ is not None:
            sys.__stdout__.flush()
    except SystemExit:
        judge.fail("it ended before the tests did")
    except BaseException as error:
        judge.fail(f"{type(error).__name__}: {error}".removesuffix(": "))
    os.write(report, b"passed")
    os._exit(0)
