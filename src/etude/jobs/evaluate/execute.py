"""Carries out an evaluation, or says what it would use."""

from dataclasses import replace
from itertools import product

from etude.checkers.specs import build_checker, files_digest
from etude.config.evaluate import EvalSettings
from etude.constraints.base import AnswerFormat
from etude.constraints.inference import allows
from etude.core.attempt import Check, Group
from etude.core.errors import CapReached, EtudeError
from etude.core.progress import Progress
from etude.core.sampling import Finish
from etude.core.text import count, excerpt
from etude.evaluation.coincidences import doubts_about
from etude.evaluation.episodes import conduct_of
from etude.evaluation.evaluator import PHASE, UNCHECKED, Evaluator, judge_again
from etude.evaluation.grouping import Grouping
from etude.evaluation.revisions import workings_of
from etude.evaluation.scores import (
    leaving_out,
    pass_rates,
    score_by,
    score_groups,
    unjudged_warnings,
    verdicts_of,
)
from etude.evaluation.solver import Solver
from etude.jobs.evaluate.plan import EvalJob
from etude.jobs.results import Estimate, EvalResult
from etude.policy.images import encode_images
from etude.policy.judge import checker_conditions
from etude.policy.policy import Policy, open_policy
from etude.remote.budget import CappedSampler, estimate_prompt
from etude.runs.answering import as_measured
from etude.runs.inherit import LOCAL_TOKENS
from etude.runs.lifecycle import RunWriter, how_to_go_on, require_same_model, writing_run
from etude.store.database import Database
from etude.strategies.table import replies_in


async def execute(job: EvalJob, progress: Progress, *, advice: str | None = None) -> EvalResult:
    """`advice` says how to go on after a stop, if this is part of another job."""
    labels, name = job.record.labels, job.record.answered_by
    conditions = checker_conditions(job.settings, labels, job.settings.confidence)
    checker = build_checker(job.specs, conditions)
    opening = open_policy(job.settings, as_measured(job.record), job.specs, labels, progress, name)
    async with checker, opening as policy:
        if policy.model is not None:
            await encode_images(job.tasks, policy.model, progress)
        job = _with_policy(job, policy, progress)
        record = job.record.updated(checker_files=files_digest(job.specs, conditions))

        async def reopen(writer: RunWriter) -> None:
            writer.withdraw_result()
            with job.folder.database() as database:
                if record.checker_files != writer.record.checker_files:
                    progress.note("The checker may have changed, so the replies are judged again.")
                    # If this is stopped, the verdicts are no one checker's.
                    writer.save(record.updated(checker_files=""))
                    await judge_again(database, PHASE, checker)
                database.add_tasks("test", job.tasks)

        async with writing_run(
            job.folder,
            record,
            {"test": job.tasks},
            resumed=job.resumed,
            reopen=reopen,
            advice=advice,
        ) as writer:
            with job.folder.database() as database:
                early_stop = await _attempt_all(job, policy, checker, database, progress)
                if early_stop is not None:
                    early_stop = f"{early_stop} {how_to_go_on(writer.run)}"
                result = await _result(job, policy, database, checker, early_stop)
            writer.finish(result.to_dict())
    return result


def estimate(job: EvalJob) -> Estimate:
    """Of the attempts that are not stored yet."""
    paid = set()
    if job.resumed:
        with job.folder.database() as database:
            stored = database.attempts(PHASE, 0)
        paid = {key for key, (attempt, _) in stored.items() if attempt.completions}
    keys = product(range(len(job.tasks)), range(job.settings.samples))
    prompts = [
        estimate_prompt(job.tasks[place].messages)
        for place, sample in keys
        if (place, sample) not in paid
    ]
    max_tokens = job.settings.max_tokens or LOCAL_TOKENS
    replies = replies_in(job.settings.strategy, job.settings.turns)
    read_again = (replies - 1) * max_tokens * len(prompts)
    return Estimate(
        requests=replies * len(prompts),
        prompt_tokens=replies * sum(prompts) + read_again,
        max_completion_tokens=replies * len(prompts) * max_tokens,
    )


def _with_policy(job: EvalJob, policy: Policy, progress: Progress) -> EvalJob:
    """With all that only the loaded model could decide."""
    settings, record, model = job.settings, job.record, policy.model
    if model is None:
        need = estimate(job)
        progress.note(
            f"Asking {policy.name} up to {need.requests:,} times: about {need.prompt_tokens:,} "
            f"prompt tokens, and at most {need.max_completion_tokens:,} reply tokens."
        )
    else:
        from etude.policy.lengths import check_lengths  # An endpoint needs no torch.

        require_same_model(
            job.folder, policy.name, is_same=model.has_fingerprint(record.fingerprint)
        )
        max_tokens = policy.strategy_context.sampling.max_tokens
        check_lengths(job.tasks, model, max_tokens, progress)
        settings = settings.model_copy(update={"max_tokens": max_tokens, "dtype": model.plan.dtype})
        record = record.updated(fingerprint=model.fingerprint)
    env_factory = policy.strategy_context.env_factory
    record = record.updated(
        settings=settings.model_dump(mode="json"),
        answered_by=policy.name,
        tools=[tool.as_dict() for tool in env_factory.tools] if env_factory else [],
    )
    return replace(job, settings=settings, record=record)


async def _attempt_all(
    job: EvalJob, policy: Policy, check: Check, database: Database, progress: Progress
) -> str | None:
    """Says why it stopped early, if it did."""
    settings, solver = job.settings, Solver(policy.strategy, policy.sampler, check)
    if settings.token_cap is not None:
        spent = database.usage().total
        solver = replace(solver, sampler=CappedSampler(solver.sampler, settings.token_cap, spent))
    evaluator = Evaluator(
        tasks=job.tasks,
        samples=settings.samples,
        seed=settings.seed,
        solver=solver,
        database=database,
        progress=progress,
        concurrency=policy.concurrency,
        paid=policy.model is None,
    )
    try:
        await evaluator.run()
    except CapReached as reached:
        if all(verdict == UNCHECKED for _, verdict in database.attempts(PHASE, 0).values()):
            raise
        return f"{reached} Give a higher --token-cap."
    return None


async def _result(
    job: EvalJob, policy: Policy, database: Database, check: Check, early_stop: str | None
) -> EvalResult:
    groups = database.groups(PHASE, 0)
    settings, record, verdicts = job.settings, job.record, verdicts_of(groups)
    if all(verdict.failed for verdict in verdicts):
        raise EtudeError(f"All {len(verdicts):,} attempts failed ({verdicts[0].reason}).")
    warnings = list(record.warnings)
    if early_stop is not None:
        warnings.append(early_stop)
    warnings += unjudged_warnings(verdicts, "--resume tries them again.")
    warnings += _length_warnings(groups, settings)
    warnings += _format_warnings(groups, policy.answering.answer_format)
    if (doubts := await doubts_about(groups, check)).ids:
        warnings.append(doubts.warning)
    grouping = Grouping.of(record)
    score = score_groups(groups, grouping)
    rest = leaving_out(groups, record.near_copies)
    has_kinds = any(group.task.kind for group in groups)
    return EvalResult(
        **vars(replace(score, complete=score.complete and early_stop is None)),
        run=job.folder.path,
        model=policy.name,
        checker=record.checker,
        samples=settings.samples,
        total=len(job.tasks),
        pass_at=pass_rates(groups, settings.samples),
        by_kind=score_by(groups, lambda task: task.kind or "none", grouping) if has_kinds else {},
        tokens=database.usage(),
        warnings=warnings,
        conduct=conduct_of(groups),
        strategy=settings.strategy,
        workings=await workings_of(groups, check),
        near_copies=len(groups) - len(rest),
        without_near_copies=score_groups(rest, grouping) if 0 < len(rest) < len(groups) else None,
        left_out_trained=record.left_out_trained,
    )


def _format_warnings(groups: list[Group], answer_format: AnswerFormat | None) -> list[str]:
    if answer_format is None:
        return []
    missed = [group.task for group in groups if not any(v.correct for v in group.verdicts)]
    barred = [task for task in missed if task.answers and not allows(answer_format, task)]
    if not barred:
        return []
    return [
        f"Replies were held to {answer_format.description}, which does not allow the answer of "
        f"{count(len(barred), 'task')}, such as {excerpt(barred[0].answers[0])}."
    ]


def _length_warnings(groups: list[Group], settings: EvalSettings) -> list[str]:
    attempts = [attempt for group in groups for attempt in group.attempts]
    cut = sum(
        attempt.completions[-1].finish is Finish.LENGTH
        for attempt in attempts
        # An agent may set a low limit on purpose.
        if attempt.completions and (attempt.truncated or not settings.agent)
    )
    if cut <= len(attempts) / 10:
        return []
    unpaid = "" if settings.score_truncated else ", and earn nothing"
    return [
        f"{cut / len(attempts):.0%} of the replies ran out of tokens{unpaid}. "
        f"--max-tokens is {settings.max_tokens:,}."
    ]
