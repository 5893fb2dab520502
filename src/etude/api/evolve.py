"""`etude evolve`."""

from dataclasses import replace
from os import PathLike
from typing import Any

from etude.checkers.pairwise import leanings
from etude.checkers.specs import Given
from etude.config.improve import EvolveSettings
from etude.core import blocking
from etude.core.attempt import Attempt
from etude.core.blocking import as_progress
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.core.task import Problem, Task
from etude.core.text import count
from etude.evaluation.episodes import conduct_of
from etude.experience.evolving.genetic import genetic
from etude.experience.evolving.lineage import Version
from etude.experience.evolving.rewriting import blindly, reflect, walk_forward
from etude.experience.evolving.scorers import CheckerScorer, PairwiseScorer
from etude.experience.evolving.search import Search
from etude.jobs.improve.execute import ImproveContext, execute
from etude.jobs.improve.models import pairwise_judge_for, writer_for
from etude.jobs.improve.plan import settle
from etude.jobs.improve.splits import periods_of
from etude.jobs.results import EvolveResult
from etude.store.run import LINEAGE
from etude.tasks.sources import Source

METHODS = {"rewrite": reflect, "genetic": genetic, "random": blindly}


def evolve(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> EvolveResult:
    """Improves a frozen model's system prompt, or any other text, under a budget of calls.

    Args:
        tasks: As for `train`. With no answers and no checker, a judge compares replies. With no
            tasks, it compares the texts that `goal` asks for.
        checker: As for `train`.
        test: Tasks to measure the gain on. By default some are held out.
        out: The run folder. By default a new one under `runs/`. If it holds this job, that goes on.
        resume: Continue the run in `out`, or else the newest under `runs/`.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude evolve`, with underscores: `method="genetic"`.
    """
    shown = as_progress(progress)
    job = settle(EvolveSettings, tasks, test, checker, out, resume, settings, shown)
    return blocking.run(execute(job, _evolve, EvolveResult, shown), shown)


async def _itself(problem: Problem, _: Sampler) -> Attempt:
    return Attempt("".join(m.text for m in problem.messages if m.role == "system"))


async def _evolve(context: ImproveContext[EvolveSettings]) -> EvolveResult:
    job, runner, budget, progress = context.job, context.runner, context.budget, context.progress
    settings, train, test = job.settings, job.tasks["train"], job.tasks["test"]
    lineage = [start := Version(0, job.record["start"], fate="kept")]
    writer = await writer_for(context, lineage)
    if not train:  # The texts themselves are judged, as replies to the goal.
        runner = replace(runner.with_strategy(_itself), cost=0, samples=1)
        train = [Task("goal", (Message.of("user", str(settings.goal)),))]
    scorer = CheckerScorer(runner, job.as_system)
    if job.is_judged:
        pairwise_judge = await pairwise_judge_for(context, writer)
        scorer = PairwiseScorer(
            runner, job.as_system, pairwise_judge, score_truncated=settings.score_truncated
        )
    await scorer.attempts(start.text, test, "Evaluating the first prompt" * bool(test))
    context.reserve_test()

    def end_round() -> None:
        job.folder.write(LINEAGE, {"versions": list(map(vars, lineage))})
        tried, best = count(len(lineage) - 1, "text"), search.best.number
        progress.note(
            f"  {budget.spent:,} calls, {tried}" + f", the best is number {best}" * bool(best)
        )

    sizes, column = (settings.period, settings.population), settings.time_column
    ordered = train[::-1] if column else train
    search = Search(
        scorer, writer, budget, ordered, job.tasks["validation"], *sizes, start, end_round
    )
    progress.begin("Evolving")
    if column and settings.method == "rewrite":
        await walk_forward(search, periods_of(train, settings.period, column))
    else:
        await METHODS[str(settings.method)](search)
    if len(lineage) == 1:
        raise InputError(
            f"{count(budget.left, 'call')} left and {count(len(train), 'task')} allow no round. "
            "Raise --budget, or begin anew with a lower --period, --population or --validation."
        )
    job.folder.write(LINEAGE, {"versions": list(map(vars, lineage))})

    best = search.best
    await scorer.attempts(best.text, test, "Evaluating the best" * bool(test and best.number))
    before, after = await scorer.compare(start.text, best.text, test)
    fields = context.conclude(job.as_system(best.text), before, after)
    if best is start:
        fields["verdict"] = "No new text did better than the first, so that stays."
    if search.is_stuck:
        fields["warnings"] += [
            f"It ended early, as no new text could be used. The last: {lineage[-1].fate}."
        ]
    rulings = leanings(scorer.rulings) if job.is_judged else {}
    if rulings and rulings["consistent"] < sum(rulings.values()) / 2:
        fields["warnings"] += [
            "The judge seldom gave the same ruling both ways round. Try a stronger one."
        ]
    fields |= {"text": best.text, "best": best.number, "lineage": lineage, "rulings": rulings}
    return EvolveResult(**fields, conduct=conduct_of(after))
