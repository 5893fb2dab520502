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
from etude.policy.policy import Policy, open_answerer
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
        exam = settle(tasks, folder, specs, asked, shown, resume=resume)
        return _estimate(exam) if estimate else run(_sit(exam, shown), shown)

    if len(set(names)) > 1 or (folder is not None and (folder.path / STRATEGIES).exists()):
        return contest(names, folder, short_name(tasks), sit, resume=resume)
    return sit(names[0] if names else None, folder, resume)


def _estimate(exam: EvalJob) -> Estimate:
    paid = set()
    if exam.resumed:
        with exam.folder.database() as database:
            paid = {
                key for key, (made, _) in database.attempts(PHASE, 0).items() if made.completions
            }
    keys = product(range(len(exam.tasks)), range(exam.settings.samples))
    prompts = [estimate_prompt(exam.tasks[key[0]].messages) for key in keys if key not in paid]
    most = exam.settings.max_tokens or LOCAL_TOKENS
    replies = replies_in(exam.settings.strategy, exam.settings.turns)
    read_again = (replies - 1) * most * len(prompts)
    return Estimate(
        replies * len(prompts), replies * sum(prompts) + read_again, replies * len(prompts) * most
    )


def _check(exam: EvalJob, answerer: Policy, progress: Progress) -> EvalJob:
    """With all that only the model could settle."""
    record, model = exam.record | {"answered_by": answerer.name}, answerer.model
    if model is None:
        need = _estimate(exam)
        progress.note(
            f"Asking {answerer.name} up to {need.requests:,} times: about {need.prompt_tokens:,} "
            f"prompt tokens, and at most {need.max_completion_tokens:,} reply tokens."
        )
        return replace(exam, record=record)
    from etude.policy.lengths import check_lengths

    if record.setdefault("fingerprint", model.fingerprint) != model.fingerprint:
        raise InputError(
            f"{answerer.name} has changed since {exam.folder.path} began. Choose another --out."
        )
    tokens = answerer.means.sampling.max_tokens
    check_lengths(exam.tasks, model, tokens, progress)
    settings = exam.settings.model_copy(update={"max_tokens": tokens, "dtype": model.plan.dtype})
    return replace(exam, settings=settings, record=record)


async def _sit(exam: EvalJob, progress: Progress) -> EvalResult:
    folder, labels, name = exam.folder, exam.record["labels"], exam.record.get("answered_by")
    way_back = f"To go on: etude eval --resume --out {shlex.quote(str(folder.path))}"
    conditions = exam.settings.conditions(labels, exam.settings.confidence)
    checker = build_checker(exam.specs, conditions)
    async with (
        checker,
        open_answerer(exam.settings, exam.specs, labels, progress, name) as answerer,
    ):
        exam, world = _check(exam, answerer, progress), answerer.means.world
        record = {"versions": {"etude": version("etude")}, **exam.record}
        record["checker_files"] = files_digest(exam.specs, conditions)
        record["tools"] = [tool.as_dict() for tool in world.tools] if world else []
        record["settings"] = exam.settings.model_dump(mode="json")
        with folder.locked():
            if exam.resumed:
                if record["checker_files"] != exam.record["checker_files"]:
                    progress.note("The checker may have changed, so the replies are judged again.")
                    folder.withdraw_result()  # If this is stopped, the verdicts are no checker's.
                    folder.write(RECORD, record | {"checker_files": ""})
                    with folder.database() as database:
                        await judge_again(database, PHASE, checker)
                with folder.database() as database:
                    database.add_tasks("test", exam.tasks)
                folder.withdraw_result()
                folder.write(RECORD, record)
            else:
                folder.create(record, {"test": exam.tasks})
            with folder.database() as database:
                try:
                    stop = await _attempt_all(exam, answerer, checker, database, progress)
                    result = await _result(exam, database, checker, stop and f"{stop} {way_back}")
                except asyncio.CancelledError:
                    raise Stopped(f"Stopped. What was done is stored. {way_back}") from None
                except EtudeError as error:
                    raise type(error)(f"{error}\n{way_back}") from error
            folder.write(RESULT, result.to_dict())
    return result


async def _attempt_all(
    exam: EvalJob, answerer: Policy, check: Check, database: Database, progress: Progress
) -> str | None:
    """Says why it stopped early, if it did."""
    settings, solver = exam.settings, Solver(answerer.strategy, answerer.sampler, check)
    if settings.token_cap is not None:
        spent = database.usage().total
        solver = replace(solver, sampler=CappedSampler(solver.sampler, settings.token_cap, spent))
    at_once, paid = answerer.at_once, answerer.model is None
    evaluator = Evaluator(
        exam.tasks, settings.samples, settings.seed, solver, database, progress, at_once, paid
    )
    try:
        await evaluator.run()
    except CapReached as reached:
        if all(verdict == UNCHECKED for _, verdict in database.attempts(PHASE, 0).values()):
            raise
        return f"{reached} Give a higher --token-cap."
    return None


async def _result(exam: EvalJob, database: Database, check: Check, stop: str | None) -> EvalResult:
    groups = database.groups(PHASE, 0)
    settings, verdicts = exam.settings, verdicts_of(groups)
    if all(verdict.failed for verdict in verdicts):
        raise EtudeError(f"All {len(verdicts):,} attempts failed ({verdicts[0].reason}).")
    warnings = [*exam.record["warnings"], *([stop] if stop else [])]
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
    grouping = Grouping.of(exam.record, settings.time_column)
    score = score_groups(groups, grouping)
    rest = leaving_out(groups, exam.record.get("near_copies", []))
    has_kinds = any(group.task.kind for group in groups)
    return EvalResult(
        **vars(replace(score, complete=score.complete and stop is None)),
        run=exam.folder.path,
        model=exam.record["answered_by"],
        checker=exam.record["checker"],
        samples=settings.samples,
        total=len(exam.tasks),
        pass_at=pass_rates(groups, settings.samples),
        by_kind=score_by(groups, lambda task: task.kind or "none", grouping) if has_kinds else {},
        tokens=database.usage(),
        warnings=warnings,
        conduct=conduct_of(groups),
        strategy=settings.strategy,
        workings=await workings_of(groups, check),
        near_copies=len(groups) - len(rest),
        without_near_copies=score_groups(rest, grouping) if 0 < len(rest) < len(groups) else None,
        left_out_trained=exam.record.get("left_out_trained", 0),
    )
