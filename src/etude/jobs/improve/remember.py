"""Builds a memory of graded tasks, and measures a frozen model with and without it."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from etude.config.improve import RememberSettings
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.core.scale import groups_on_one_scale
from etude.core.task import Problem, Task
from etude.core.text import count
from etude.embed.encoder import Encoder
from etude.evaluation.revisions import workings_of
from etude.evaluation.scores import mean_scores
from etude.experience.few_shot import FewShotRetriever, case_of, seconds_of, steps_of
from etude.experience.memory import Case, Memory
from etude.experience.rollouts import RolloutRunner
from etude.experience.usefulness import fit_usefulness
from etude.jobs import dataset
from etude.jobs.improve.context import ImproveContext
from etude.jobs.improve.execute import execute_improvement
from etude.jobs.improve.plan import ImproveJob, ImproveRequest, plan_improvement
from etude.jobs.improve.splits import MOST_VALIDATION
from etude.jobs.results import Baseline, RememberResult
from etude.policy.judge import checker_conditions
from etude.policy.memory import save_memory
from etude.strategies.table import make_strategy

USEFULNESS_TASKS = 400
"""The most tasks that usefulness is learned on."""


@dataclass(frozen=True)
class RememberJob:
    """`is_direct` if a task's answer is the very reply that is wanted, as a label is."""

    common: ImproveJob[RememberSettings]
    is_direct: bool


def plan(request: ImproveRequest, progress: Progress) -> RememberJob:
    job = plan_improvement(RememberSettings, request, progress)
    if job.settings.embedder.lower() == "none":
        raise InputError("A memory needs an --embedder.")
    # The start is measured with no memory, also if the run in --model has one.
    settings = job.settings.model_copy(update={"cases": None})
    conditions = checker_conditions(settings)
    kind = dataset.kind_of_reply(job.tasks["train"], job.specs, conditions, progress)
    is_direct = kind is not None and not settings.is_interactive
    return RememberJob(replace(job, settings=settings), is_direct)


async def execute(job: RememberJob, progress: Progress) -> RememberResult:
    work = partial(_remember, is_direct=job.is_direct)
    return await execute_improvement(job.common, work, RememberResult, progress)


async def _remember(context: ImproveContext[RememberSettings], is_direct: bool) -> RememberResult:
    job, runner, strategy_context = context.job, context.runner, context.policy.strategy_context
    settings, system, test = job.settings, job.record.system, job.tasks["test"]
    encoder = await asyncio.to_thread(Encoder, settings.embedder)
    before = await runner.attempts(test, system, "Evaluating without a memory")
    context.reserve_test()

    if not (cases := await _cases(context, is_direct)):
        raise InputError(
            "No task has an answer or a finished attempt. Raise --budget or --max-tokens."
        )
    context.progress.begin(f"Embedding {count(len(cases), 'case')}")
    vectors = await asyncio.to_thread(encoder.documents, [case.question for case in cases])
    memory = Memory(cases, vectors)
    retriever = FewShotRetriever(
        memory=memory,
        embed=encoder.queries,
        shots=settings.shots,
        by=settings.recall,
        time_column=settings.time_column,
        answers_are_replies=is_direct,
    )
    warnings = []
    if settings.recall == "learned":
        tasks = _latest(job, min(USEFULNESS_TASKS, context.budget.left // runner.cost))
        memory.usefulness = await fit_usefulness(retriever, runner, strategy_context, tasks, system)
        if memory.usefulness is None:
            warnings.append("The attempts did not show which cases help, so it goes by similarity.")
    strategy = make_strategy(settings.strategy, replace(strategy_context, recall=retriever))
    recalling = runner.with_strategy(strategy)
    after = await recalling.attempts(test, system, "Evaluating with it")

    is_kept = not await _does_harm(context, recalling, before, after)
    kept = after if is_kept else before
    gained = context.conclude(system, before, kept, recalls=is_kept)
    save_memory(job.folder, retriever, settings.embedder)
    if not is_kept:
        verdict = (
            f"The model did better without the memory, so the run answers without it. With it: "
            f"{context.verdict(before, after)} To use it anyway, give --cases {job.folder.path}."
        )
        gained = replace(gained, verdict=verdict)
    if share := (await workings_of(after, runner.solver.check)).get("near_copy_share"):
        warnings.append(f"{share:.1%} of the held-out tasks recalled a case that is nearly a copy.")
    gained = replace(gained, warnings=gained.warnings + warnings)
    nearest = await _nearest(context, retriever, before, kept) if is_direct else None
    return RememberResult(**vars(gained), cases=len(cases), nearest=nearest)


def _latest(job: ImproveJob[RememberSettings], most: int) -> list[Task]:
    """The last training tasks, which in time order are the most like those to come."""
    return job.tasks["train"][::-1][:most]


async def _does_harm(
    context: ImproveContext[RememberSettings],
    recalling: RolloutRunner,
    before: list[Group],
    after: list[Group],
) -> bool:
    """A memory that lowered the held-out score must beat the start on the last training tasks,
    which never recall their own case. One that did not lower it costs no further call."""
    without, with_memory = mean_scores([before, after])
    if with_memory >= without:
        return False
    job, runner = context.job, context.runner
    room = max(0, context.budget.left // (2 * runner.cost))
    tasks = _latest(job, min(MOST_VALIDATION, room))
    context.progress.begin("Trying the memory on other tasks")
    sides = [await side.attempts(tasks, job.record.system) for side in (runner, recalling)]
    without, with_memory = mean_scores(sides)
    return with_memory <= without


async def _cases(context: ImproveContext[RememberSettings], is_direct: bool) -> list[Case]:
    """Tasks are attempted as far as the budget goes. The rest are kept with their answer alone."""
    job, runner = context.job, context.runner
    tasks, column = job.tasks["train"], job.settings.time_column
    room = context.budget.left // runner.cost
    if job.settings.recall == "learned":
        room -= min(USEFULNESS_TASKS, room // 2)
    tried = [] if is_direct else _latest(job, room)
    groups = await runner.attempts(tried, job.record.system, "Attempting" if tried else "")
    groups = groups_on_one_scale(groups)
    scores = [score for group in groups for score in group.scores]
    lowest, highest = min(scores, default=0), max(scores, default=0)

    def has_worked(verdict: Verdict) -> bool:
        """On an unknown scale, the best that any attempt scored stands for its top."""
        if verdict.outcome is Outcome.SCORED:
            return lowest < verdict.score == highest
        return verdict.correct

    best = {g.task.id: max(g.judged, key=lambda pair: pair[1].score) for g in groups if g.judged}
    cases = []
    for task in tasks:
        attempt, verdict = best.get(task.id, (None, None))
        reply = steps_of(attempt) if attempt and not attempt.truncated else ""
        is_right = bool(reply and verdict and has_worked(verdict))
        cases.append(case_of(task, reply, is_right, seconds_of(task, column), is_direct))
    return [case for case in cases if case.reply or case.answer]


async def _nearest(
    context: ImproveContext[RememberSettings],
    retriever: FewShotRetriever,
    before: list[Group],
    after: list[Group],
) -> Baseline | None:
    """The answer of the most similar case, with no model."""

    async def copy(problem: Problem, _: Sampler) -> Attempt:
        found = retriever.memory.recall(await retriever.query(problem), 1, "similar")
        return Attempt(found[0][0].reply if found else "")

    groups = await context.runner.with_strategy(copy).attempts(context.job.tasks["test"], None)
    return Baseline.of(groups, before, after, context.grouping)
