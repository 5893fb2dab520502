"""Runs in the sandbox, under the system's Python: unpacks a repository and runs its tests.

Its last line is the job's password and a report, so a run that exits early reports nothing.
"""

# mypy: ignore-errors

import copy
import importlib.util
import inspect
import json
import math
import os
import random
import statistics
import sys
import types
import zipfile
from pathlib import Path
from time import perf_counter, process_time

CANARY = "test_etude_canary.py"
MUST_FAIL = """
import unittest, pytest
class Canary(unittest.TestCase):  # Which pytest collects whatever names it is set to.
    def test_assert(self): assert 1 == 2
    def test_approx(self): assert 1.0 == pytest.approx(2.0)
    def test_equal(self): self.assertEqual(1, 2)
    def test_almost(self): self.assertAlmostEqual(1.0, 2.0)
    def test_true(self): self.assertTrue(False)
"""
CANARIES = MUST_FAIL.count("def test")
RECORDED, TIMED, ROUNDS = 100, 200, 5


class Watcher:
    """A pytest plugin. A test that is skipped has not passed."""

    def __init__(self, wanted, coverage):
        self.wanted, self.coverage = wanted and set(wanted), coverage
        self.passed, self.failed, self.seconds = set(), {}, {}

    def pytest_collection_modifyitems(self, items):
        if self.wanted:
            items[:] = [i for i in items if i.nodeid in self.wanted or i.nodeid.startswith(CANARY)]

    def pytest_runtest_logstart(self, nodeid):
        self.running = nodeid
        self.credit(nodeid)

    def credit(self, name):
        if self.coverage:
            self.coverage.switch_context(name)

    def pytest_fixture_setup(self, fixturedef):
        """A shared fixture runs once for many tests, as an import does."""
        self.credit(self.running if fixturedef.scope == "function" else "")

    def pytest_runtest_call(self):
        self.credit(self.running)

    def pytest_collectreport(self, report):
        if report.failed:
            self.failed[report.nodeid] = str(report.longrepr).strip().split("\n")[-1][:200]

    def pytest_runtest_logreport(self, report):
        name = report.nodeid
        self.seconds[name] = self.seconds.get(name, 0) + report.duration
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.failed[name] = (crash.message if crash else "").split("\n")[0][:200]
        elif report.when == "call" and report.passed:
            self.passed.add(name)


class Race:
    """Times a function against its slower form, on calls like those that the tests make."""

    def __init__(self, path, name, slower):
        self.path, self.name, self.slower = str(Path(path).resolve()), name, slower
        self.calls, self.function = [], None

    def __call__(self, frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_name == self.name and code.co_filename == self.path:
            if code.co_freevars or self.function not in (None, (code, frame.f_globals)):
                return
            self.function = code, frame.f_globals
            names, rest, named, values = inspect.getargvalues(frame)
            given = [values[n] for n in names[: code.co_argcount]] + list(values.get(rest, ()))
            by_name = {n: values[n] for n in names[code.co_argcount :]}
            try:
                self.calls.append(copy.deepcopy((given, {**by_name, **values.get(named, {})})))
            except Exception:
                return
            if len(self.calls) == RECORDED:
                sys.setprofile(None)

    def speed_up(self, guard):
        """None if the two give different results."""
        if not self.calls:
            return 0.0
        code, names = self.function
        module = compile(self.slower, self.path, "exec")
        (other,) = (each for each in module.co_consts if isinstance(each, types.CodeType))
        rivals, ratios = [types.FunctionType(each, names) for each in (other, code)], []
        for _ in range(ROUNDS):
            calls = [fresh(self.calls[i % len(self.calls)]) for i in range(TIMED)]
            (slow, wanted), (fast, found) = (timed(rival, copy.deepcopy(calls)) for rival in rivals)
            if not alike(wanted, guard.compared(found, "the timed calls")):
                return None
            ratios.append(slow / max(fast, 1e-9))
        return statistics.median(ratios)


def fresh(value):
    """So that remembering the tests' answers is no use."""
    if type(value) in (list, tuple):
        return type(value)(map(fresh, value))
    return value * random.uniform(0.999, 1) if type(value) is float else value


def timed(function, calls):
    results, started = [], process_time()
    for given, by_name in calls:
        try:
            results.append(function(*given, **by_name))
        except Exception as error:
            results.append(type(error))
    return process_time() - started, (results, calls)


def alike(one, other, depth=0):
    one, other = (v.tolist() if hasattr(v, "dtype") else v for v in (one, other))
    if one is other or depth > 6:
        return True
    if isinstance(one, float) and isinstance(other, (int, float)):
        both_nan = one != one and other != other
        return both_nan or math.isclose(one, other, rel_tol=1e-7, abs_tol=1e-12)
    if type(one) is not type(other) or isinstance(one, (int, str, bytes, complex, type)):
        return one == other
    if isinstance(one, dict):
        one, other = list(one.items()), list(other.items())
    if isinstance(one, (list, tuple)):
        return len(one) == len(other) and all(
            alike(one[i], other[i], depth + 1) for i in range(len(one))
        )
    return alike(getattr(one, "__dict__", None), getattr(other, "__dict__", None), depth + 1)


def covered(coverage, sources):
    """For each file, each line that ran, and the tests that ran it. "" is the imports."""
    data = coverage.get_data()
    return {name: data.contexts_by_lineno(str(Path(name).resolve())) for name in sources}


def main():
    job, out = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.ftruncate(0, 0)  # Another process holds it open too, and it has the password.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    print("ready", file=out, flush=True)
    from pytest_guard import Guard

    zipfile.ZipFile("project.zip").extractall("repo")
    os.chdir("repo")
    sys.path[0] = job["packages"]
    report = {"installed": [name for name in job["modules"] if importlib.util.find_spec(name)]}
    sys.path[:0] = [str(Path("src").resolve()), str(Path.cwd())]
    sys.dont_write_bytecode = True
    import pytest

    for hook in (Watcher.pytest_fixture_setup, Watcher.pytest_runtest_call):
        pytest.hookimpl(tryfirst=True)(hook)
    coverage = None
    if job["trace"]:
        from coverage import Coverage

        os.environ["COVERAGE_CORE"] = "ctrace"  # The others know no contexts.
        coverage = Coverage(None, config_file=False, include=[f"{Path.cwd()}/*"])
        coverage.start()
    watcher, files = Watcher(job["tests"], coverage), []
    if job["tests"]:
        Path(CANARY).write_text(MUST_FAIL)
        files = [*dict.fromkeys(test.partition("::")[0] for test in job["tests"]), CANARY]
    plugins, guard = [watcher], Guard(job["guarded"], job["sources"], out.fileno())
    if job["guarded"]:
        guard.start()
        plugins.append(guard)
    if race := job["race"] and Race(*job["race"]):
        sys.setprofile(race)
    options = ["-qq", "--tb=line", "--assert=plain", "--rootdir=.", "-o", "addopts="]
    options += ["-p", "no:cacheprovider", "--continue-on-collection-errors", *job["arguments"]]
    started = perf_counter()
    pytest.main([*options, *files], plugins)
    sys.setprofile(None)
    if coverage:
        coverage.stop()
        report["covered"] = covered(coverage, job["trace"])
    failed = {name: why for name, why in watcher.failed.items() if not name.startswith(CANARY)}
    report["sound"] = not files or len(watcher.failed) - len(failed) == CANARIES
    report["passed"] = sorted(watcher.passed - failed.keys())
    report["start_up"] = perf_counter() - started - sum(watcher.seconds.values())
    report["speed_up"] = race.speed_up(guard) if race and not failed else 0.0
    if job["guarded"]:
        guard.finish()
    report.update(failed=failed, seconds=watcher.seconds)
    print(job["password"] + json.dumps(report), file=out, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
