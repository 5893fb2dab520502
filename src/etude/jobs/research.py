"""Answers one question from a folder of documents, by a plan, with a report that cites them."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from etude.config.base import validate
from etude.config.research import ResearchSettings
from etude.core.errors import InputError
from etude.core.files import atomically, writing
from etude.core.messages import Message
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.sampling import Sampling
from etude.core.task import Problem
from etude.core.text import count, printable
from etude.jobs.make.context import DEFAULT_WRITER
from etude.jobs.results import Citation, ResearchResult
from etude.policy.constraints import with_grammars
from etude.policy.environments import load_library, strategy_context_of
from etude.policy.policy import connect, usual_tokens
from etude.runs.inherit import LONG_TOKENS
from etude.runs.run import trained_run_in
from etude.sandbox.conversation import Kernels
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox
from etude.store.run import new_folder
from etude.strategies.context import StrategyContext
from etude.strategies.research import compiling
from etude.strategies.research.running import Budget, ProgramFailed, ProgramRun
from etude.strategies.research.strategy import for_ready_plans, with_sources
from etude.strategies.steps import Stepper
from etude.tasks.readers.files import readable
from etude.tasks.readers.raw import read_text

REPORT, PROGRAM = "report.md", "program.py"
LONGEST_PLAN, LONGEST_QUESTION = 200_000, 20_000
"""In bytes, and in characters."""


@dataclass(frozen=True)
class Plan:
    """It has a program, or else steps to make one of."""

    program: str = ""
    steps: tuple[str, ...] = ()
    is_ready: bool = False


@dataclass(frozen=True)
class ResearchJob:
    question: str
    documents: Path
    plan: Plan
    out: Path
    settings: ResearchSettings


def plan(
    question: str,
    documents: str | PathLike[str],
    given_plan: str | PathLike[str],
    out: str | PathLike[str] | None,
    given: Mapping[str, Any],
) -> ResearchJob:
    settings = validate(ResearchSettings, given)
    if not (isinstance(question, str) and 0 < len(question.strip()) <= LONGEST_QUESTION):
        raise InputError(f"Give a question, of up to {LONGEST_QUESTION:,} characters.")
    trained_run_in(settings.model)
    if not (settings.model or settings.base_url):
        settings = settings.model_copy(update={"model": DEFAULT_WRITER})
    chosen = _read_plan(given_plan)
    folder = new_folder("research").path if out is None else as_path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose another --out.")
    if folder.resolve().is_relative_to(as_path(documents).resolve()):
        raise InputError(
            f"A report inside {documents} would be a source of the next. Give an --out elsewhere."
        )
    question = question.strip().encode(errors="replace").decode()
    return ResearchJob(question, as_path(documents), chosen, folder, settings)


def _read_plan(given: str | PathLike[str]) -> Plan:
    path = as_path(given)
    if (name := str(given).strip().lower()) in compiling.PLANS and not path.is_file():
        return Plan(compiling.ready_plan(name), is_ready=True)
    if not path.is_file():
        ready = ", ".join(compiling.PLANS)
        raise InputError(f"There is no file {given}. The ready plans are {ready}.")
    with readable(path):
        if path.stat().st_size > LONGEST_PLAN:
            raise InputError(f"{path} has more than {LONGEST_PLAN:,} bytes, which is the limit.")
        text = read_text(path)
    if path.suffix.lower() == ".py":
        if fault := compiling.fault_in(text):
            raise InputError(f"{path} is no research program: {fault}.")
        return Plan(text)
    if not 0 < len(steps := compiling.steps_in(text)) <= compiling.MOST_STEPS:
        raise InputError(
            f"{path} must have 1 to {compiling.MOST_STEPS} steps, each on a line that begins with "
            'its number, as in "1. Search for the question."'
        )
    return Plan(steps=tuple(steps))


async def execute(job: ResearchJob, progress: Progress) -> ResearchResult:
    settings, kernels = job.settings, await _kernels(job)
    library = await asyncio.to_thread(
        load_library,
        folder=str(job.documents),
        embedder=settings.embedder,
        results=settings.search_results,
        progress=progress,
        reranker=settings.reranker,
    )
    async with connect(settings, progress) as (sampler, model, _):
        sampling = Sampling(settings.max_tokens or usual_tokens(model), temperature=0)
        context = strategy_context_of(StrategyContext(sampling), sampling, model)
        if model is not None:
            context = with_grammars(context, model)
        if not (program := job.plan.program):
            progress.begin(f"Writing a program for {count(len(job.plan.steps), 'step')}")
            ample = replace(sampling, max_tokens=max(sampling.max_tokens, LONG_TOKENS))
            writer = Stepper(replace(context, sampling=ample), sampler, seed=0)
            program = await compiling.compile_plan(job.plan.steps, writer.text)
        _save(job.out / PROGRAM, program)

        progress.begin("Researching")
        running = ProgramRun(
            context=context,
            library=library,
            sampler=sampler,
            budget=Budget(settings.max_searches, settings.max_calls, settings.minutes),
            on_event=lambda message: progress.note(printable(" ".join(message.split())[:200])),
        )
        problem = Problem((Message.of("user", job.question),), seed=0)
        try:
            cited = await running.run(program, problem, kernels)
        except ProgramFailed as error:
            raise ProgramFailed(f"{error} It is in {job.out / PROGRAM}.") from None
    report = with_sources(cited, running.passages)
    _save(job.out / REPORT, f"# {' '.join(job.question.split())}\n\n{report}\n")
    if cited.rejected:
        progress.warn(f"Rejected {count(len(cited.rejected), 'citation')} of nothing retrieved.")
    if not cited.kept:
        progress.warn("The report cites nothing.")
    passages = {number: running.passages[number - 1] for number in sorted(cited.kept)}
    return ResearchResult(
        report=report,
        citations=[
            Citation(n, each.document, each.part, each.text, each.section)
            for n, each in passages.items()
        ],
        rejected_citations=cited.rejected,
        searches=running.spent["search"],
        calls=running.spent["llm"],
        out=job.out,
    )


async def _kernels(job: ResearchJob) -> Kernels:
    if job.plan.is_ready:
        return for_ready_plans()
    limits = Limits(job.settings.code_timeout, job.settings.code_memory * MB)
    sandbox = Sandbox(limits, isolated=job.settings.sandbox)
    await sandbox.require(sandbox.python)
    return Kernels(sandbox)


def _save(path: Path, text: str) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")
