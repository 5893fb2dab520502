"""`etude make repo` and `etude make app`."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from etude.checkers.code.app import App
from etude.config.make import AppSettings, ProjectSettings, RepoSettings
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.task import GROUP
from etude.core.text import count
from etude.factories.app import making as app_making
from etude.factories.app.mining import mine
from etude.factories.pipeline import Row
from etude.factories.repo import making as repo_making
from etude.factories.repo.functions import sources_in
from etude.jobs.make.output import Candidates, MakeContext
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
    source: Any, settings: ProjectSettings, context: MakeContext, left_out: tuple[str, ...]
) -> dict[str, bytes]:
    if not isinstance(source, str | os.PathLike):
        raise InputError("Give the path of one folder.")
    root = as_path(source)
    if context.out.resolve().is_relative_to(root.resolve()):
        raise InputError(f"etude writes nothing into {root}. Give an --out elsewhere.")
    withheld: list[str] = []
    tree = read_tree(root, left_out, included=settings.include, withheld=withheld)
    if lacking := [name for name in settings.include if not (root / name).exists()]:
        raise InputError(f"--include: {source} has no {lacking[0]}.")
    if withheld:
        more = f" and {len(withheld) - SHOWN:,} more" if len(withheld) > SHOWN else ""
        context.progress.note(
            f"Not copied, as ignored by git or secret: {', '.join(withheld[:SHOWN])}{more}. "
            "--include takes one that is needed."
        )
    return tree


def _begin(source: Any, tree: Tree, context: MakeContext, left_out: tuple[str, ...]) -> None:
    """A job whose copy was made with the ignored files in it goes on with that copy."""
    if (context.folder.path / FACTS).exists() and not context.was_begun_with(sorted(tree.items())):
        with suppress(InputError):  # With them it is too large, so it was never copied so.
            whole = read_tree(as_path(source), left_out, included=["."])
            if context.was_begun_with(sorted(whole.items())):
                context.progress.warn(
                    f"The copy in {context.folder.path} holds files that git ignores, or that look "
                    "like secrets. Choose another --out to make the tasks without them."
                )
                tree = whole
    context.begin(sorted(tree.items()))


def _kinds(rows: list[Row]) -> dict[str, Any]:
    return {"kinds": dict(Counter(row["kind"] for row in rows))}


async def repo(source: Any, settings: RepoSettings, context: MakeContext) -> Candidates:
    tree, sandbox = _read(source, settings, context, BUILDS), _sandbox(settings)
    if not (sources := sources_in(tree)):
        raise InputError(f"{source} has no Python file that is not a test.")
    if lacking := [n for n in settings.skip_tests if not (as_path(source) / n).exists()]:
        raise InputError(f"--skip-tests: {source} has no {lacking[0]}.")
    await sandbox.require(sandbox.python)
    _begin(source, tree, context, BUILDS)
    if not (context.folder.path / FACTS).exists():
        context.progress.begin("Installing what the tests need, and running them twice")
        suites = Suites(sandbox.under(seconds=settings.suite_timeout))
        wanted = [*packages.OWN, *packages.declared_in(tree), *settings.packages]
        facts = {"sources": sources, "packages": (await suites.packages(wanted))[1]}
        facts["arguments"] = [f"--ignore={name}" for name in settings.skip_tests]
        facts["arguments"] += collecting_options(tree)
        tree |= packages.own_metadata(tree)
        (await repo_making.survey(Project(tree, facts), suites)).save(context.folder.path)
    project = project_in(context.folder.path)
    tests, others = count(len(project.facts["tests"]), "test"), project.facts["left_out"]
    context.progress.note(f"{tests} passed twice" + f"; {others:,} did not" * bool(others) + ".")
    client = await context.open_client(settings) if settings.model or settings.base_url else None
    choices = settings.hint, settings.max_lines, settings.per_function, settings.seed
    factory = repo_making.RepoFactory(
        project, Suites(sandbox), *choices, client, settings.proposals
    )
    concurrency = context.concurrency if client else os.cpu_count() or 1
    return Candidates(factory.candidates(settings.kinds), concurrency, figures=_kinds)


async def app(source: Any, settings: AppSettings, context: MakeContext) -> Candidates:
    if START not in (tree := _read(source, settings, context, ())):
        raise InputError(f"{source} has no {START}. Give the folder of a static or built app.")
    if not (scripts := app_making.scripts_in(tree)):
        raise InputError(f"{source} has no script file of its own. Inline scripts are not masked.")
    if odd := [
        name for name in scripts if tree[name].decode(errors="ignore").encode() != tree[name]
    ]:
        raise InputError(f"{odd[0]} is not in UTF-8. Save it so.")
    checker = await context.stack.enter_async_context(App(_sandbox(settings)))
    await checker.browser.start()
    _begin(source, tree, context, ())
    if not (context.folder.path / FACTS).exists():
        project = Project(tree, {"sources": scripts})
        # Its line ends are made those of its text, so that the browser's offsets fit that.
        project = replace(project, tree=changed(tree, project.sources))
        mined = await mine(
            project, checker.browser, settings.max_actions, context.journal, context.progress
        )
        mined.save(context.folder.path)
    project = project_in(context.folder.path)
    context.progress.note(f"{count(len(project.facts['traces']), 'trace')} replayed three times.")
    candidates = app_making.AppFactory(project, checker).candidates(settings.depth)

    def grouped(rows: list[Row]) -> list[Row]:
        rows = app_making.grouped(rows)
        if len(rows) > 1 and len({row[GROUP] for row in rows}) == 1:
            context.progress.warn(
                "These tasks hold one another's solutions, so none can be held out. To measure a "
                "gain, give another app's tasks as --test, or make them with --depth 1."
            )
        return rows

    return Candidates(
        candidates,
        concurrency=2,
        identity=lambda row: row[CHANGE],
        figures=_kinds,
        unused=project.facts["unused"],
        finish=grouped,
    )
