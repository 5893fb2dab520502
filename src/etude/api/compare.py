"""`etude compare`."""

from collections.abc import Sequence

from etude.jobs.compare import Name, execute, plan
from etude.jobs.results import CompareResult


def compare(
    before: Name | Sequence[Name], after: Name | Sequence[Name] | None = None
) -> CompareResult:
    """Compares two sides task by task, and says whether the difference is more than noise.

    Args:
        before: An evaluation, a training run, or a file that `grade` wrote; or a list of them,
            one for each seed. A training run stands for its trained model.
        after: The other side. If left out, `before` must be training runs, and their starting
            model is compared with their trained one.

    Returns:
        The paired difference with its interval, and warnings of what else differs between the runs.

    Raises:
        InputError: A side has no evaluated tasks, or the sides share none.
    """
    return execute(plan(before, after))
