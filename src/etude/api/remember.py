"""`etude remember`."""

import asyncio
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.config.improve import RememberSettings
from etude.core import blocking
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.blocking import as_progress
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.core.scale import groups_on_one_scale
from etude.core.task import Problem
from etude.core.text import count
from etude.embed.encoder import Encoder
from etude.evaluation.revisions import workings_of
from etude.evaluation.scores import mean_scores
from etude.experience.few_shot import FewShotRetriever, case_of, seconds_of, steps_of
from etude.experience.memory import Case, Memory
from etude.experience.rollouts import RolloutRunner
from etude.experience.usefulness import fit_usefulness
from etude.jobs import dataset
from etude.jobs.improve.execute import ImproveContext, execute
from etude.jobs.improve.plan import settle
from etude.jobs.improve.splits import MOST_VALIDATION
from etude.jobs.results import Baseline, RememberResult
from etude.policy.memory import save_memory
from etude.strategies.table import make_strategy
from etude.tasks.sources import Source

PRACTICE = 400
"""The most tasks that usefulness is learned on."""


def remember(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> RememberResult:
    """Gives a frozen model a memory of graded tasks, and measures it before and after.

    Args:
        tasks: As for `train`.
        checker: As for `train`.
        test: Tasks to measure the gain on. By default some are held out.
        out: The run folder. By default a new one under `runs/`. If it holds this job, that goes on.
        resume: Continue the run in `out`, or else the newest under `runs/`.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude remember`, with underscores: `shots=8`.
    """
    shown = as_progress(progress)
    job = settle(RememberSettings, tasks, test, checker, out, resume, settings, shown)
    if job.settings.embedder.lower() == "none":
        raise InputError("A memory needs an --embedder.")
    job = replace(job, settings=job.settings.model_copy(update={"cases": None}))
    kind = dataset.kind_of_reply(job.tasks["train"], job.specs, job.settings.conditions(), shown)
    is_direct = kind is not None and not job.settings.is_interactive
    return blocking.run(
        execute(job, partial(_remember, is_direct=is_direct), RememberResult, shown), shown
    )


async def _remember(context: ImproveContext[RememberSettings], is_direct: bool) -> RememberResult:
    """`is_direct` if a task's answer is the very reply that is wanted, as a label is."""
    job, runner, progress, strategy_context = (
        context.job,
        context.runner,
        context.progress,
        context.policy.strategy_context,
    )
    settings, system, test = job.settings, job.record["system"], job.tasks["test"]
    encoder = await asyncio.to_thread(Encoder, settings.embedder)
    before = await runner.attempts(test, system, "Evaluating without a memory")
    context.reserve_test()
    if not (cases := await _cases(context, is_direct)):
        raise InputError(
            "No task has an answer or a finished attempt. Raise --budget or --max-tokens."
        )
    progress.begin(f"Embedding {count(len(cases), 'case')}")
    vectors = await asyncio.to_thread(encoder.documents, [case.question for case in cases])
    options = settings.shots, settings.recall, settings.time_column, is_direct
    retriever = FewShotRetriever(Memory(cases, vectors), encoder.queries, *options)
    warnings = []
    if settings.recall == "learned":
        practice = job.tasks["train"][::-1][: min(PRACTICE, context.budget.left // runner.cost)]
        retriever.memory.usefulness = await fit_usefulness(
            retriever, runner, strategy_context, practice, system
        )
        if retriever.memory.usefulness is None:
            warnings.append("The attempts did not show which cases help, so it goes by similarity.")
    recalling = runner.with_strategy(
        make_strategy(settings.strategy, replace(strategy_context, recall=retriever))
    )
    after = await recalling.attempts(test, system, "Evaluating with it")

    is_kept = not await _does_harm(context, recalling, before, after)
    kept = after if is_kept else before
    fields = context.conclude(system, before, kept, recalls=is_kept)
    save_memory(job.folder, retriever, settings.embedder)
    if not is_kept:
        fields["verdict"] = (
            f"The model did better without the memory, so the run answers without it. With it: "
            f"{context.verdict(before, after)} To use it anyway, give --cases {job.folder.path}."
        )
    if share := (await workings_of(after, runner.solver.check)).get("near_copy_share"):
        warnings.append(f"{share:.1%} of the held-out tasks recalled a case that is nearly a copy.")
    fields["warnings"] += warnings
    nearest = await _nearest(context, retriever, before, kept) if is_direct else None
    return RememberResult(**fields, cases=len(cases), nearest=nearest)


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
    tasks = job.tasks["train"][::-1][: min(MOST_VALIDATION, room)]
    context.progress.begin("Trying the memory on other tasks")
    sides = [await side.attempts(tasks, job.record["system"]) for side in (runner, recalling)]
    without, with_memory = mean_scores(sides)
    return with_memory <= without


async def _cases(context: ImproveContext[RememberSettings], is_direct: bool) -> list[Case]:
    """Tasks are attempted as far as the budget goes. The rest are kept with their answer alone."""
    job, runner = context.job, context.runner
    tasks, column = job.tasks["train"], job.settings.time_column
    room = context.budget.left // runner.cost
    room -= min(PRACTICE, room // 2) * (job.settings.recall == "learned")
    tried = [] if is_direct else tasks[::-1][:room]
    groups = await runner.attempts(tried, job.record["system"], "Attempting" * bool(tried))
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
