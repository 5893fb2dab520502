"""`etude make`."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from os import PathLike
from pathlib import Path
from typing import Any

from etude.checkers.specs import Given, parse_specs
from etude.config import make as of
from etude.config.common import validate
from etude.config.secrecy import refuse_secrets
from etude.core import blocking
from etude.core.blocking import Stopped, as_progress
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import CHECKER, MADE
from etude.factories.labels import SUSPECT
from etude.factories.pipeline import FAILED, verify_candidates
from etude.jobs.make import projects, text
from etude.jobs.make.output import REJECTED, Candidates, MakeContext
from etude.jobs.results import MakeResult
from etude.store.files import atomically
from etude.store.outputs import check_place
from etude.tasks.sources import Source, short_name
from etude.tasks.writers import writer_for

KINDS: dict[
    str, tuple[type[of.MakeSettings], Callable[[Any, Any, MakeContext], Awaitable[Candidates]]]
] = {
    "repo": (of.RepoSettings, projects.repo),
    "app": (of.AppSettings, projects.app),
    "docs": (of.DocsSettings, text.docs),
    "verified": (of.VerifiedSettings, text.verified),
    "harder": (of.HarderSettings, text.harder),
    "puzzles": (of.PuzzleSettings, text.puzzles),
}


def make(
    kind: str,
    source: Source,
    *,
    checker: Given | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> MakeResult:
    """Makes verified tasks, and counts every rejected candidate with its reason.

    Args:
        kind: repo, app, docs, verified, harder or puzzles.
        source: For the first three a folder, for the next two tasks, and for puzzles a generator.
        checker: For verified and harder, as for `train`.
        out: A .jsonl file. A folder named like it, with .made, goes beside it. If those hold this
            job, it goes on.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of that kind of `etude make`, with underscores.
    """
    if kind not in KINDS:
        raise InputError(f"etude cannot make {kind!r}. Use {', '.join(KINDS)}.")
    given = {name: value for name, value in settings.items() if value is not None}
    options, shown = validate(KINDS[kind][0], given), as_progress(progress)
    refuse_secrets(vars(options))
    if checker and not isinstance(options, of.VerifiedSettings):
        raise InputError(f"The tasks of make {kind} have a checker of their own.")
    target = _usual_target(kind, source) if out is None else as_path(out)
    check_place(target)
    if target.suffix.lower() != ".jsonl":
        raise InputError(f"Cannot write {target}: its name must end in .jsonl.")
    context = MakeContext(kind, target, options, parse_specs(checker), shown)
    return blocking.run(_make(KINDS[kind][1], source, options, context), shown)


def _usual_target(kind: str, source: Source) -> Path:
    """Beside a folder that the user is in, since nothing is written into a source."""
    if isinstance(source, str | PathLike) and (folder := as_path(source).resolve()).is_dir():
        place = folder.parent if Path.cwd().is_relative_to(folder) else Path()
        return place / f"{folder.name}-{kind}.jsonl"
    return Path(f"{short_name(source)}-{kind}.jsonl")


async def _make(
    plan_for: Callable[[Any, Any, MakeContext], Awaitable[Candidates]],
    source: Source,
    settings: of.MakeSettings,
    context: MakeContext,
) -> MakeResult:
    started, folder = time.monotonic(), context.folder.path
    async with context.stack:
        try:
            plan = await plan_for(source, settings, context)
            output = await verify_candidates(
                plan.candidates,
                limit=settings.limit,
                concurrency=plan.concurrency,
                journal=context.journal,
                progress=context.progress,
                identity=plan.identity,
            )
        except asyncio.CancelledError:
            raise Stopped("Stopped. The same command goes on from here.") from None
        rows = [
            row | ({MADE: folder.name} if row.get(CHECKER) in ("repo", "app") else {})
            for row in plan.finish(output.kept)
        ]
        with atomically(folder / REJECTED) as path:
            writer_for(folder / REJECTED)(path, output.rejected)
        context.deliver(rows)
    reasons = Counter(plan.unused) + Counter(each["reason"] for each in output.rejected)
    warnings = [] if rows else ["No candidate passed, so the file is empty."]
    if reasons[FAILED]:
        warnings.append(f"{reasons[FAILED]:,} requests failed. The same command tries them again.")
    return MakeResult(
        out=context.out,
        kept=len(rows),
        rejected=dict(reasons.most_common()),
        rejected_file=folder / REJECTED,
        suspects=[each for each in output.rejected if each["reason"] == SUSPECT],
        figures=dict(plan.figures(rows)),
        seconds=time.monotonic() - started,
        warnings=warnings,
    )
