"""Verifies a job's candidates, and writes those that are kept and those that are not."""

import time
from collections import Counter
from contextlib import AsyncExitStack

from etude.core.files import atomically
from etude.core.progress import Progress
from etude.core.task import CHECKER, MADE
from etude.factories.labels import SUSPECT
from etude.factories.pipeline import FAILED, verify_candidates
from etude.jobs.make.context import MakeContext
from etude.jobs.make.output import REJECTED, MakeOutput
from etude.jobs.make.plan import MakeJob
from etude.jobs.results import MakeResult
from etude.runs.lifecycle import advising
from etude.tasks.writers import writer_for


async def execute(job: MakeJob, progress: Progress) -> MakeResult:
    started = time.monotonic()
    output = MakeOutput(job.out, job.kind, job.settings)
    rejected_file = output.folder.path / REJECTED
    async with AsyncExitStack() as stack:
        context = MakeContext(output, stack, progress)
        with advising(on_stop="The same command goes on from here."):
            candidates = await job.maker.candidates(context)
            verified = await verify_candidates(
                candidates.candidates,
                limit=job.settings.limit,
                concurrency=candidates.concurrency,
                journal=context.journal,
                progress=progress,
                identity=candidates.identity,
            )
        rows = [
            # These checkers run the copy of the project that is in the folder.
            row | {MADE: output.folder.path.name} if row.get(CHECKER) in ("repo", "app") else row
            for row in candidates.finish(verified.kept)
        ]
        with atomically(rejected_file) as path:
            writer_for(rejected_file)(path, verified.rejected)
        output.write_tasks(rows)
    reasons = Counter(candidates.unused) + Counter(each["reason"] for each in verified.rejected)
    warnings = [] if rows else ["No candidate passed, so the file is empty."]
    if reasons[FAILED]:
        warnings.append(f"{reasons[FAILED]:,} requests failed. The same command tries them again.")
    return MakeResult(
        out=job.out,
        kept=len(rows),
        rejected=dict(reasons.most_common()),
        rejected_file=rejected_file,
        suspects=[each for each in verified.rejected if each["reason"] == SUSPECT],
        figures=dict(candidates.figures(rows)),
        seconds=time.monotonic() - started,
        warnings=warnings,
    )
