"""All that `etude eval` does: one evaluation, or one for each of several strategies."""

from dataclasses import replace

from etude.config.values import from_commas
from etude.core import blocking
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.jobs.evaluate.execute import estimate, execute
from etude.jobs.evaluate.plan import EvalRequest, plan
from etude.jobs.evaluate.strategies import compare_strategies
from etude.jobs.results import Estimate, EvalResult
from etude.store.run import STRATEGIES


def evaluate(
    request: EvalRequest, progress: Progress, *, only_estimate: bool = False
) -> EvalResult | Estimate:
    """It blocks. Async code plans and executes one evaluation itself."""
    given = dict(request.given)
    names = from_commas(given.pop("strategy", []))
    if not isinstance(names, list):
        raise InputError(f"--strategy must be a name or a list of names, not {names!r:.60}.")
    holds_several = request.folder is not None and (request.folder.path / STRATEGIES).exists()
    if len(set(names)) > 1 or holds_several:
        return compare_strategies(names, request, progress, only_estimate=only_estimate)
    if names:
        given["strategy"] = names[0]
    job = plan(replace(request, given=given), progress)
    return estimate(job) if only_estimate else blocking.run(execute(job, progress), progress)
