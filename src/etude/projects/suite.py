"""Runs a repository's tests in the sandbox, on a fresh copy each time."""

import asyncio
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from etude.projects import packages
from etude.projects.project import Gap, Project
from etude.projects.pytest_guard import ALARM
from etude.projects.snapshot import Tree, changed, packed
from etude.sandbox.limits import MB
from etude.sandbox.running import Sandbox

HARNESS = Path(__file__).with_name("pytest_harness.py")
GUARD = HARNESS.with_name("pytest_guard.py")
CONFIGS = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
DISK, OUTPUT, PATIENCE = 256 * MB, 64 * MB, 5
"""A run may take so many times as long as the original's did, on top of --checker-timeout."""


@dataclass(frozen=True)
class Tested:
    """
    Attributes:
        trouble: Why there is no report, if there is none.
        sound: Whether the tests that must fail did, so that the others' passing means something.
        failed: Each test's error.
        covered: For each file and line, the tests that ran it. "" stands for the imports.
        installed: The project's modules that can be imported from elsewhere.
        speed_up: None if the results differed.
        alarms: What the edited files did that looks like tampering with the tests.
    """

    trouble: str = ""
    sound: bool = True
    passed: Sequence[str] = ()
    failed: Mapping[str, str] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)
    start_up: float = 0.0
    covered: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    installed: Sequence[str] = ()
    speed_up: float | None = 0.0
    alarms: Sequence[str] = ()


def module_of(path: str) -> str:
    """The name that is imported first on the way to this file."""
    return path.removeprefix("src/").partition("/")[0].removesuffix(".py")


def collecting_options(tree: Tree) -> list[str]:
    """Those of the project's `addopts` that say where tests are. Others may need plugins."""
    texts = (tree.get(name, b"").decode(errors="ignore") for name in CONFIGS)
    found = re.findall(
        r"""(--import-mode|--ignore(?:-glob)?)[= ",']+([\w./*-]+)""", "\n".join(texts)
    )
    return list(map("=".join, found))


class Suites:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._installed: dict[tuple[str, ...], tuple[Path, list[str]]] = {}
        self._installing = asyncio.Lock()

    async def packages(self, wanted: Sequence[str]) -> tuple[Path, list[str]]:
        """The folder that holds them, and their exact versions."""
        async with self._installing:
            if (key := tuple(wanted)) not in self._installed:
                ask = "import sys; print(*sys.version_info[:2], sep='.')"
                python = (await self.sandbox.run([self.sandbox.python, "-c", ask])).stdout.strip()
                self._installed[key] = await asyncio.to_thread(packages.installed, wanted, python)
        return self._installed[key]

    async def run(
        self,
        project: Project,
        texts: Mapping[str, str],
        checks: Sequence[int] | None = None,
        *,
        race: Gap | None = None,
        trace: bool = False,
        guarded: Sequence[str] = (),
    ) -> Tested:
        """With `texts` in place of its own. `checks` are places among the project's tests, and None
        runs all that pytest finds. The code in the `guarded` files is watched for tampering.
        Raises `OSError` if the sandbox itself fails."""
        facts, password = project.facts, secrets.token_hex(16)
        folder, _ = await self.packages(facts["packages"])
        seconds = self.sandbox.limits.seconds
        if checks is not None:
            seconds += PATIENCE * (facts["start_up"] + sum(facts["seconds"][i] for i in checks))
        traced = list(project.sources) if trace else []
        job = {
            "password": password,
            "packages": str(folder),
            "modules": sorted(filter(str.isidentifier, set(map(module_of, traced)))),
            "tests": checks and [facts["tests"][i] for i in checks],
            "arguments": facts["arguments"],
            "trace": traced,
            "sources": list(project.sources),
            "guarded": list(guarded),
            "race": race and [race.path, race.name, race.text],
        }
        files = {
            "harness.py": HARNESS.read_bytes(),
            GUARD.name: GUARD.read_bytes(),
            "project.zip": packed(changed(project.tree, texts)),
        }
        sandbox = self.sandbox.under(
            seconds=seconds * (3 if race else 1), disk=DISK, output=OUTPUT, visible=(str(folder),)
        )
        ran = await sandbox.run([sandbox.python, "-s", "harness.py"], json.dumps(job), files)
        if not ran.stdout.startswith("ready"):
            raise OSError(f"the tests could not start: {ran.trouble}")
        _, found, report = ran.stdout.rpartition(password)
        if not found:
            return Tested(ran.trouble or "it ended before the tests did")
        try:
            return Tested(**json.loads(report), alarms=re.findall(f"(?m)^{ALARM}(.*)", ran.stdout))
        except (ValueError, TypeError):
            return Tested("it upset the tests' report")
