"""`etude eval`."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, overload

from etude.api.exam import LOCAL_TOKENS, LONG_TOKENS, Exam, settle
from etude.api.results import Estimate, EvalResult
from etude.api.running import Stopped, as_progress, run
from etude.api.trained import run_at, weights_of
from etude.api.worlds import means_of, open_world
from etude.checkers.specs import Given, build_checker, files_digest, parse_specs
from etude.core.errors import CapReached, EtudeError, InputError
from etude.core.progress import Progress
from etude.core.sampling import Finish, Sampler, Sampling
from etude.evaluation.episodes import conduct_of
from etude.evaluation.evaluator import PHASE, UNCHECKED, Evaluator, judge_again
from etude.evaluation.scores import pass_rates, scale_warnings, score_by, score_groups, verdicts_of
from etude.evaluation.solver import LOCAL_AT_ONCE, Solver
from etude.remote.budget import CappedSampler, estimate_prompt
from etude.store.database import Database
from etude.store.run import RECORD, RESULT, RunFolder
from etude.strategies.table import look_up, make_strategy, replies_in
from etude.tasks.sources import Source

if TYPE_CHECKING:
    from etude.engine.model import LocalModel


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

    Raises:
        InputError: A file, the model, the checker or a setting cannot be used.
        EtudeError: It could not go on. What was done is stored.
    """
    shown = as_progress(progress)
    given = {name: value for name, value in settings.items() if value is not None}
    folder = None if out is None else RunFolder(out)
    exam = settle(tasks, folder, parse_specs(checker), given, shown, resume=resume)
    return _estimate(exam) if estimate else run(_sit(exam, shown), shown)


def _estimate(exam: Exam) -> Estimate:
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


Connected = tuple[Sampler, "LocalModel | None", Exam]


@asynccontextmanager
async def _remote(exam: Exam, progress: Progress) -> AsyncIterator[Connected]:
    from etude.remote.sampler import Endpoint, RemoteSampler

    settings = exam.settings
    assert settings.base_url is not None and isinstance(settings.extra_body, dict)
    template = {"chat_template_kwargs": settings.chat_template_kwargs}
    body = (template if settings.chat_template_kwargs else {}) | settings.extra_body
    limits = settings.concurrency, settings.request_timeout
    endpoint = Endpoint(settings.base_url, settings.api_key_env, *limits, body)
    name = settings.model if settings.model and not run_at(settings.model) else None
    async with aclosing(RemoteSampler(endpoint, exam.record.get("answered_by", name))) as sampler:
        name = await sampler.settle_model()
        need = _estimate(exam)
        progress.note(
            f"Asking {name} {need.requests:,} times: about {need.prompt_tokens:,} prompt tokens, "
            f"and at most {need.max_completion_tokens:,} reply tokens."
        )
        yield sampler, None, replace(exam, record=exam.record | {"answered_by": name})


@asynccontextmanager
async def _local(exam: Exam, progress: Progress) -> AsyncIterator[Connected]:
    settings = exam.settings
    progress.begin(f"Loading {settings.model}")
    from etude.api.lengths import check_lengths
    from etude.api.local import load_sampler

    name = weights_of(settings.model)
    model, sampler = await load_sampler(
        settings.model, settings, settings.chat_template_kwargs, progress
    )
    if exam.record.get("fingerprint", model.fingerprint) != model.fingerprint:
        raise InputError(
            f"{name} has changed since {exam.folder.path} began. Choose another --out."
        )
    tokens = settings.max_tokens or (LONG_TOKENS if model.chat.thinks else LOCAL_TOKENS)
    check_lengths(exam.tasks, model, tokens, settings.strategy, progress)
    settings = settings.model_copy(update={"max_tokens": tokens, "dtype": model.plan.dtype})
    record = exam.record | {"answered_by": name, "fingerprint": model.fingerprint}
    yield sampler, model, replace(exam, settings=settings, record=record)


async def _sit(exam: Exam, progress: Progress) -> EvalResult:
    folder, connect = exam.folder, _remote if exam.settings.base_url else _local
    way_back = f"To go on: etude eval --resume --out {shlex.quote(str(folder.path))}"
    checker = build_checker(
        exam.specs, exam.settings.conditions(exam.record["labels"], exam.settings.confidence)
    )
    needs_world = look_up(exam.settings.strategy)[0].needs
    if exam.settings.has_world and not needs_world:
        progress.note(f"The strategy {exam.settings.strategy} uses no tools and no environment.")
    opening = open_world(exam.settings, progress) if needs_world else nullcontext()
    async with checker, opening as world, connect(exam, progress) as (sampler, model, exam):
        settings = exam.settings
        record = {"versions": {"etude": version("etude")}, **exam.record}
        record["checker_files"] = files_digest(exam.specs)
        record["tools"] = [tool.as_dict() for tool in world.tools] if world else []
        record["settings"] = settings.model_dump(mode="json")
        assert settings.max_tokens is not None and settings.temperature is not None
        sampling = Sampling(settings.max_tokens, 0, settings.temperature)
        strategy = make_strategy(settings.strategy, means_of(settings, sampling, world, model))
        with folder.locked():
            if exam.resumed:
                if record["checker_files"] != exam.record["checker_files"]:
                    progress.note("The checker has changed, so the replies are judged again.")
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
                    stop = await _attempt_all(
                        exam, Solver(strategy, sampler, checker), database, progress
                    )
                    result = _result(exam, database, stop and f"{stop} {way_back}")
                except asyncio.CancelledError:
                    raise Stopped(f"Stopped. What was done is stored. {way_back}") from None
                except EtudeError as error:
                    raise type(error)(f"{error}\n{way_back}") from error
            folder.write(RESULT, result.to_dict())
    return result


async def _attempt_all(
    exam: Exam, solver: Solver, database: Database, progress: Progress
) -> str | None:
    """Says why it stopped early, if it did."""
    settings = exam.settings
    if settings.token_cap is not None:
        spent = database.usage().total
        solver = replace(solver, sampler=CappedSampler(solver.sampler, settings.token_cap, spent))
    paid = settings.base_url is not None
    at_once = settings.concurrency if paid else LOCAL_AT_ONCE
    evaluator = Evaluator(
        exam.tasks, settings.samples, settings.seed, solver, database, progress, at_once, paid
    )
    try:
        await evaluator.run()
    except CapReached as reached:
        if all(verdict == UNCHECKED for _, verdict in database.attempts(PHASE, 0).values()):
            raise
        return f"{reached} The figures are for the tasks done so far. Give a higher --token-cap."
    return None


def _result(exam: Exam, database: Database, stop: str | None) -> EvalResult:
    groups = database.groups(PHASE, 0)
    settings, verdicts = exam.settings, verdicts_of(groups)
    warnings = [*exam.record["warnings"], *([stop] if stop else []), *scale_warnings(verdicts)]
    if failures := [verdict for verdict in verdicts if verdict.failed]:
        told = f"{len(failures):,} of {len(verdicts):,} attempts failed ({failures[0].reason})."
        if len(failures) == len(verdicts):
            raise EtudeError(told)
        warnings.append(f"{told} The figures leave them out; --resume tries them again.")
    attempts = (attempt for group in groups for attempt in group.attempts)
    cut = sum(last.finish is Finish.LENGTH for a in attempts for last in a.completions[-1:])
    if cut > len(verdicts) / 10:
        warnings.append(
            f"{cut / len(verdicts):.0%} of the replies ran out of tokens. "
            f"--max-tokens is {settings.max_tokens:,}."
        )
    has_kinds = any(group.task.kind for group in groups)
    return EvalResult(
        **vars(score_groups(groups)),
        run=exam.folder.path,
        model=exam.record["answered_by"],
        checker=exam.record["checker"],
        samples=settings.samples,
        complete=stop is None,
        pass_at=pass_rates(groups, settings.samples),
        by_kind=score_by(groups, lambda task: task.kind or "none") if has_kinds else {},
        tokens=database.usage(),
        warnings=warnings,
        conduct=conduct_of(groups),
    )
