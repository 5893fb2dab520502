"""Learns which cases help, from attempts that were each shown a random few of their candidates."""

import random
from collections.abc import Sequence

import numpy as np

from etude.core.attempt import Attempt
from etude.core.sampling import Sampler
from etude.core.task import Problem, Task
from etude.experience.few_shot import FewShotRetriever, with_cases
from etude.experience.rollouts import RolloutRunner
from etude.stats.linear import Array, Logistic
from etude.strategies.context import StrategyContext

LEAST = 20
"""Attempts to fit on."""


async def fit_usefulness(
    retriever: FewShotRetriever,
    runner: RolloutRunner,
    strategy_context: StrategyContext,
    tasks: Sequence[Task],
    system: str | None,
) -> Logistic | None:
    """Each case that was shown is labelled with the attempt's outcome."""
    memory, plain = retriever.memory, runner.solver.strategy
    shown: dict[str, Array] = {}

    async def exploring(problem: Problem, sampler: Sampler) -> Attempt:
        assert problem.setting is not None
        scores = memory.similarities(await retriever.query(problem))
        places, chance = memory.candidates(scores), random.Random(problem.setting.id)
        drawn = sorted(chance.sample(range(len(places)), min(retriever.shots, len(places))))
        if drawn:
            shown[problem.setting.id] = memory.features(scores, places)[drawn]
        cases = [memory.cases[places[i]] for i in drawn]
        return await plain(with_cases(problem, cases, strategy_context), sampler)

    groups = await runner.with_strategy(exploring).attempts(
        tasks, system, "Learning which cases help"
    )
    outcomes = [(g.task.id, v.correct) for g in groups for _, v in g.judged if g.task.id in shown]
    if len(outcomes) < LEAST or len({right for _, right in outcomes}) < 2:
        return None
    labels = [right for task, right in outcomes for _ in shown[task]]
    return Logistic.fit(np.vstack([shown[task] for task, _ in outcomes]), labels)
