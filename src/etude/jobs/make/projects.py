"""`etude make repo` and `etude make app`."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.checkers.code.app import App
from etude.config.make import AppSettings, ProjectSettings, RepoSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import GROUP
from etude.core.text import count
from etude.factories.app import making as app_making
from etude.factories.app.mining import mine
from etude.factories.pipeline import Row
from etude.factories.repo import making as repo_making
from etude.factories.repo.functions import sources_in
from etude.jobs.make.context import Candidates, MakeContext, MakeRequest
from etude.jobs.make.output import source_digest
from etude.projects import packages
from etude.projects.browser import START
from etude.projects.project import CHANGE, FACTS, Project, project_in
from etude.projects.snapshot import BUILDS, Tree, changed, read_tree
from etude.projects.suite import Suites, collecting_options
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox

SHOWN = 5


def _sandbox(settings: ProjectSettings) -> Sandbox:
    limits = Limits(settings.checker_timeout, settings.code_memory * MB)
    return Sandbox(limits, isolated=settings.sandbox)


def _read(
    root: Path, settings: ProjectSettings, left_out: tuple[str, ...], progress: Progress
) -> dict[str, bytes]:
    withheld: list[str] = []
    tree = read_tree(root, left_out, included=settings.include, withheld=withheld)
    if lacking := [name for name in settings.include if not (root / name).exists()]:
        raise InputError(f"--include: {root} has no {lacking[0]}.")
    if withheld:
        more = f" and {len(withheld) - SHOWN:,} more" if len(withheld) > SHOWN else ""
        progress.note(
            f"Not copied, as ignored by git or secret: {', '.join(withheld[:SHOWN])}{more}. "
            "--include takes one that is needed."
        )
    return tree


def _digest(tree: Tree) -> int:
    return source_digest(sorted(tree.items()))


def _begin(root: Path, tree: Tree, context: MakeContext, left_out: tuple[str, ...]) -> None:
    """A job whose copy was made with the ignored files in it goes on with that copy."""
    digest = _digest(tree)
    if (context.folder / FACTS).exists() and not context.output.was_begun_with(digest):
        with suppress(InputError):  # With them it is too large, so it was never copied so.
            whole = _digest(read_tree(root, left_out, included=["."]))
            if context.output.was_begun_with(whole):
                context.progress.warn(
                    f"The copy in {context.folder} holds files that git ignores, or that look "
                    "like secrets. Choose another --out to make the tasks without them."
                )
                digest = whole
    context.begin(digest)


def _kinds(rows: list[Row]) -> dict[str, Any]:
    return {"kinds": dict(Counter(row["kind"] for row in rows))}


class RepoMaker:
    def __init__(self, request: MakeRequest[RepoSettings], progress: Progress) -> None:
        self.settings, self.root = request.settings, request.source_folder()
        self.tree = _read(self.root, self.settings, BUILDS, progress)
        self.sources = sources_in(self.tree)
        if not self.sources:
            raise InputError(f"{self.root} has no Python file that is not a test.")
        if lacking := [n for n in self.settings.skip_tests if not (self.root / n).exists()]:
            raise InputError(f"--skip-tests: {self.root} has no {lacking[0]}.")

    async def candidates(self, context: MakeContext) -> Candidates:
        settings, sandbox = self.settings, _sandbox(self.settings)
        await sandbox.require(sandbox.python)
        _begin(self.root, self.tree, context, BUILDS)
        if not (context.folder / FACTS).exists():
            context.progress.begin("Installing what the tests need, and running them twice")
            (await self._survey(sandbox)).save(context.folder)
        project = project_in(context.folder)
        note = f"{count(len(project.facts['tests']), 'test')} passed twice"
        if others := project.facts["left_out"]:
            note += f"; {others:,} did not"
        context.progress.note(f"{note}.")
        has_model = settings.model or settings.base_url
        client = await context.open_client(settings) if has_model else None
        factory = repo_making.RepoFactory(
            project=project,
            suites=Suites(sandbox),
            hint=settings.hint,
            most_lines=settings.max_lines,
            per_function=settings.per_function,
            seed=settings.seed,
            client=client,
            proposals=settings.proposals,
        )
        concurrency = context.concurrency if client else os.cpu_count() or 1
        return Candidates(factory.candidates(settings.kinds), concurrency, figures=_kinds)

    async def _survey(self, sandbox: Sandbox) -> Project:
        settings, tree = self.settings, self.tree
        suites = Suites(sandbox.under(seconds=settings.suite_timeout))
        wanted = [*packages.OWN, *packages.declared_in(tree), *settings.packages]
        _, installed = await suites.packages(wanted)
        ignored = [f"--ignore={name}" for name in settings.skip_tests]
        facts = {
            "sources": self.sources,
            "packages": installed,
            "arguments": [*ignored, *collecting_options(tree)],
        }
        return await repo_making.survey(Project(tree | packages.own_metadata(tree), facts), suites)


class AppMaker:
    def __init__(self, request: MakeRequest[AppSettings], progress: Progress) -> None:
        self.settings, self.root = request.settings, request.source_folder()
        self.tree = _read(self.root, self.settings, (), progress)
        if START not in self.tree:
            raise InputError(
                f"{self.root} has no {START}. Give the folder of a static or built app."
            )
        self.scripts = app_making.scripts_in(self.tree)
        if not self.scripts:
            raise InputError(
                f"{self.root} has no script file of its own. Inline scripts are not masked."
            )
        for name in self.scripts:
            try:
                self.tree[name].decode()
            except UnicodeDecodeError:
                raise InputError(f"{name} is not in UTF-8. Save it so.") from None

    async def candidates(self, context: MakeContext) -> Candidates:
        settings, progress = self.settings, context.progress
        checker = await context.stack.enter_async_context(App(_sandbox(settings)))
        await checker.browser.start()
        _begin(self.root, self.tree, context, ())
        if not (context.folder / FACTS).exists():
            project = Project(self.tree, {"sources": self.scripts})
            # Its line ends are made those of its text, so that the browser's offsets fit that.
            project = replace(project, tree=changed(self.tree, project.sources))
            mined = await mine(
                project, checker.browser, settings.max_actions, context.journal, progress
            )
            mined.save(context.folder)
        project = project_in(context.folder)
        progress.note(f"{count(len(project.facts['traces']), 'trace')} replayed three times.")

        def grouped(rows: list[Row]) -> list[Row]:
            rows = app_making.grouped(rows)
            if len(rows) > 1 and len({row[GROUP] for row in rows}) == 1:
                progress.warn(
                    "These tasks hold one another's solutions, so none can be held out. To measure "
                    "a gain, give another app's tasks as --test, or make them with --depth 1."
                )
            return rows

        return Candidates(
            app_making.AppFactory(project, checker).candidates(settings.depth),
            concurrency=2,
            identity=lambda row: row[CHANGE],
            figures=_kinds,
            unused=project.facts["unused"],
            finish=grouped,
        )
