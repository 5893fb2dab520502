"""A ready plan as a strategy, whose reply is a report with its sources."""

from collections.abc import Sequence

from etude.core.attempt import Attempt, Strategy
from etude.core.citations import Cited, as_no_citations
from etude.core.errors import InputError
from etude.core.sampling import Sampler
from etude.core.task import Problem
from etude.sandbox.conversation import Kernels
from etude.sandbox.limits import Limits
from etude.sandbox.running import Sandbox
from etude.strategies.context import StrategyContext
from etude.strategies.research.compiling import ready_plan
from etude.strategies.research.running import Budget, ProgramRun
from etude.tools.library import Passage

MOST_REPLIES = 5
"""Of any ready plan."""


def for_ready_plans() -> Kernels:
    """They are etude's own code, so they also run where there is no sandbox."""
    return Kernels(Sandbox(Limits(), isolated=False), pauses=False)


def _source(passage: Passage) -> str:
    place = f"{passage.document}, part {passage.part}"
    return f"{place}: {passage.section}" if passage.section else place


def with_sources(report: Cited, passages: Sequence[Passage]) -> str:
    cited = ((number, passages[number - 1]) for number in sorted(report.kept))
    lines = [f"- [{number}] {as_no_citations(_source(each))}" for number, each in cited]
    return "\n".join([report.text.strip(), *(["\n## Sources\n", *lines] if lines else [])])


def research(context: StrategyContext, plan: str) -> Strategy:
    if context.toolbox is None or (library := context.toolbox.library) is None:
        raise InputError("The strategy research needs --tools search:FOLDER.")
    program, kernels = ready_plan(plan), for_ready_plans()

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        running = ProgramRun(context, library, sampler, Budget())
        report = await running.run(program, problem, kernels)
        notes = {"citations": report.kept, "rejected_citations": report.rejected}
        reply = with_sources(report, running.passages)
        return Attempt(reply, tuple(running.completions), notes=notes)

    return answer
