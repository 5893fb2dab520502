"""Measures forgetting: the starting and the trained model on what an earlier run held out."""

from dataclasses import replace

from etude.checkers.specs import build_checker
from etude.constraints import stored
from etude.core.attempt import Group
from etude.evaluation.gains import paired_scores
from etude.jobs.results import TrainResult
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.policy.judge import checker_conditions
from etude.runs.approval import approve_checkers
from etude.store.database import Database

PHASE = SPLIT = "earlier"


async def answer_earlier(
    context: TrainContext, program: TrainProgram, database: Database, *, step: int
) -> list[Group]:
    """As that run asked and judged them. `step` is 0 for the starting model."""
    job = context.job
    earlier, tasks = job.record.earlier, job.splits.earlier
    if earlier is None:
        return []
    if groups := database.groups(PHASE, step):
        return groups
    specs = approve_checkers(job.folder, [], earlier.checker)
    answer_format = stored.from_dict(earlier.answer_format) if earlier.answer_format else None
    context.progress.begin("Answering the earlier run's tasks", len(tasks))
    async with build_checker(specs, checker_conditions(job.settings, earlier.labels)) as checker:
        solver = context.solver_under(
            answer_format, program, max_tokens=earlier.max_tokens, check=checker
        )
        with database.timing("comparing"):
            groups = await solver.solve(tasks, on_attempt=context.progress.advance)
    database.add_groups(PHASE, step, SPLIT, groups)
    return groups


async def with_forgetting(
    result: TrainResult, context: TrainContext, program: TrainProgram, database: Database
) -> TrainResult:
    """Call it while the model has the weights that are kept."""
    after = await answer_earlier(context, program, database, step=len(result.steps))
    forgetting = paired_scores(database.groups(PHASE, 0), after) if after else None
    if forgetting is None:
        return result
    warnings = list(result.warnings)
    if forgetting.deciding_gain.high < 0:
        warnings.append(
            "The model has forgotten some of what the earlier run taught it. Train on that run's "
            "files and the new ones together."
        )
    return replace(result, forgetting=forgetting, warnings=warnings)
