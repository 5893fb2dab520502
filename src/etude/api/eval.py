"""`etude eval`."""

import asyncio
import shlex
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from os import PathLike
from typing import Any, Literal, overload

from etude.checkers.specs import Given, build_checker, files_digest, parse_specs
from etude.config.common import from_commas
from etude.core.attempt import Check
from etude.core.blocking import Stopped, as_progress, run
from etude.core.errors import CapReached, EtudeError, InputError
from etude.core.progress import Progress
from etude.core.sampling import Finish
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
from etude.jobs.evaluate.plan import EvalJob, settle
from etude.jobs.evaluate.strategies import contest
from etude.jobs.results import Estimate, EvalResult
from etude.policy.policy import Policy, open_policy
from etude.remote.budget import CappedSampler, estimate_prompt
from etude.runs.origin import LOCAL_TOKENS
from etude.store.database import Database
from etude.store.run import RECORD, RESULT, STRATEGIES, RunFolder
from etude.strategies.table import replies_in
from etude.tasks.sources import Source, short_name


@overload
def eval(
    tasks: Source | None = ..., *, estimate: Literal[False] = ..., **settings: Any
) -> EvalResult: ...
@overload
def eval(tasks: Source | None = ..., *, estimate: Literal[True], **settings: Any) -> Estimate: ...
def eval(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    estimate: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> EvalResult | Estimate:
    """Measures a local model, a run or an OpenAI-compatible endpoint on tasks.

    Args:
        tasks: As for `train`. If `model` is a run, by default its held-out tasks.
        checker: As for `train`. By default the run's, or else chosen from the answers.
        out: The folder for the attempts. By default a new one under `runs/`. If it holds this
            evaluation already, only what is missing is done.
        resume: Continue the evaluation in `out`, or else the newest under `runs/`.
        estimate: Only say what it would use. Nothing is asked or written.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude eval`, with underscores: `model="runs/a-1", limit=50`.
            With a list as `strategy`, each is measured, and the result is that of the best,
            unless a cheaper one is shown to be within 2 points of it.

    Raises:
        InputError: A file, the model, the checker or a setting cannot be used.
        EtudeError: It could not go on. What was done is stored.
    """
    shown = as_progress(progress)
    given = {name: value for name, value in settings.items() if value is not None}
    folder = None if out is None else RunFolder(out)
    specs, names = parse_specs(checker), from_commas(given.pop("strategy", []))
    if not isinstance(names, list):
        raise InputError(f"--strategy must be a name or a list of names, not {names!r:.60}.")

    def sit(name: str | None, folder: RunFolder | None, resume: bool) -> EvalResult | Estimate:
        asked = given | ({"strategy": name} if name else {})
        job = settle(tasks, folder, specs, asked, shown, resume=resume)
        return _estimate(job) if estimate else run(_sit(job, shown), shown)

    if len(set(names)) > 1 or (folder is not None and (folder.path / STRATEGIES).exists()):
        return contest(names, folder, short_name(tasks), sit, resume=resume)
    return sit(names[0] if names else None, folder, resume)


def _estimate(job: EvalJob) -> Estimate:
    paid = set()
    if job.resumed:
        with job.folder.database() as database:
            paid = {
                key for key, (made, _) in database.attempts(PHASE, 0).items() if made.completions
            }
    keys = product(range(len(job.tasks)), range(job.settings.samples))
    prompts = [estimate_prompt(job.tasks[key[0]].messages) for key in keys if key not in paid]
    most = job.settings.max_tokens or LOCAL_TOKENS
    replies = replies_in(job.settings.strategy, job.settings.turns)
    read_again = (replies - 1) * most * len(prompts)
    return Estimate(
        replies * len(prompts), replies * sum(prompts) + read_again, replies * len(prompts) * most
    )


def _check(job: EvalJob, policy: Policy, progress: Progress) -> EvalJob:
    """With all that only the model could settle."""
    record, model = job.record | {"answered_by": policy.name}, policy.model
    if model is None:
        need = _estimate(job)
        progress.note(
            f"Asking {policy.name} up to {need.requests:,} times: about {need.prompt_tokens:,} "
            f"prompt tokens, and at most {need.max_completion_tokens:,} reply tokens."
        )
        return replace(job, record=record)
    from etude.policy.lengths import check_lengths

    if record.setdefault("fingerprint", model.fingerprint) != model.fingerprint:
        raise InputError(
            f"{policy.name} has changed since {job.folder.path} began. Choose another --out."
        )
    tokens = policy.strategy_context.sampling.max_tokens
    check_lengths(job.tasks, model, tokens, progress)
    settings = job.settings.model_copy(update={"max_tokens": tokens, "dtype": model.plan.dtype})
    return replace(job, settings=settings, record=record)


async def _sit(job: EvalJob, progress: Progress) -> EvalResult:
    folder, labels, name = job.folder, job.record["labels"], job.record.get("answered_by")
    way_back = f"To go on: etude eval --resume --out {shlex.quote(str(folder.path))}"
    conditions = job.settings.conditions(labels, job.settings.confidence)
    checker = build_checker(job.specs, conditions)
    async with (
        checker,
        open_policy(job.settings, job.specs, labels, progress, name) as policy,
    ):
        job, env_factory = _check(job, policy, progress), policy.strategy_context.env_factory
        record = {"versions": {"etude": version("etude")}, **job.record}
        record["checker_files"] = files_digest(job.specs, conditions)
        record["tools"] = [tool.as_dict() for tool in env_factory.tools] if env_factory else []
        record["settings"] = job.settings.model_dump(mode="json")
        with folder.locked():
            if job.resumed:
                if record["checker_files"] != job.record["checker_files"]:
                    progress.note("The checker may have changed, so the replies are judged again.")
                    folder.withdraw_result()  # If this is stopped, the verdicts are no checker's.
                    folder.write(RECORD, record | {"checker_files": ""})
                    with folder.database() as database:
                        await judge_again(database, PHASE, checker)
                with folder.database() as database:
                    database.add_tasks("test", job.tasks)
                folder.withdraw_result()
                folder.write(RECORD, record)
            else:
                folder.create(record, {"test": job.tasks})
            with folder.database() as database:
                try:
                    stop = await _attempt_all(job, policy, checker, database, progress)
                    result = await _result(job, database, checker, stop and f"{stop} {way_back}")
                except asyncio.CancelledError:
                    raise Stopped(f"Stopped. What was done is stored. {way_back}") from None
                except EtudeError as error:
                    raise type(error)(f"{error}\n{way_back}") from error
            folder.write(RESULT, result.to_dict())
    return result


async def _attempt_all(
    job: EvalJob, policy: Policy, check: Check, database: Database, progress: Progress
) -> str | None:
    """Says why it stopped early, if it did."""
    settings, solver = job.settings, Solver(policy.strategy, policy.sampler, check)
    if settings.token_cap is not None:
        spent = database.usage().total
        solver = replace(solver, sampler=CappedSampler(solver.sampler, settings.token_cap, spent))
    concurrency, paid = policy.concurrency, policy.model is None
    evaluator = Evaluator(
        job.tasks, settings.samples, settings.seed, solver, database, progress, concurrency, paid
    )
    try:
        await evaluator.run()
    except CapReached as reached:
        if all(verdict == UNCHECKED for _, verdict in database.attempts(PHASE, 0).values()):
            raise
        return f"{reached} Give a higher --token-cap."
    return None


async def _result(job: EvalJob, database: Database, check: Check, stop: str | None) -> EvalResult:
    groups = database.groups(PHASE, 0)
    settings, verdicts = job.settings, verdicts_of(groups)
    if all(verdict.failed for verdict in verdicts):
        raise EtudeError(f"All {len(verdicts):,} attempts failed ({verdicts[0].reason}).")
    warnings = [*job.record["warnings"], *([stop] if stop else [])]
    warnings += unjudged_warnings(verdicts, "--resume tries them again.")
    attempts = (attempt for group in groups for attempt in group.attempts)
    attempts = (attempt for attempt in attempts if attempt.truncated or not settings.agent)
    cut = sum(last.finish is Finish.LENGTH for a in attempts for last in a.completions[-1:])
    if cut > len(verdicts) / 10:
        unpaid = "" if settings.score_truncated else ", and earn nothing"
        warnings.append(
            f"{cut / len(verdicts):.0%} of the replies ran out of tokens{unpaid}. "
            f"--max-tokens is {settings.max_tokens:,}."
        )
    grouping = Grouping.of(job.record, settings.time_column)
    score = score_groups(groups, grouping)
    rest = leaving_out(groups, job.record.get("near_copies", []))
    has_kinds = any(group.task.kind for group in groups)
    return EvalResult(
        **vars(replace(score, complete=score.complete and stop is None)),
        run=job.folder.path,
        model=job.record["answered_by"],
        checker=job.record["checker"],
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
        left_out_trained=job.record.get("left_out_trained", 0),
    )
