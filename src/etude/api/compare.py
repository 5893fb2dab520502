"""`etude compare`."""

from collections.abc import Sequence
from typing import overload

from etude.jobs.compare import Name, execute, plan, table
from etude.jobs.results import CompareResult, CompareTable


@overload
def compare(
    before: Name | Sequence[Name], after: Name | Sequence[Name] | None = None
) -> CompareResult: ...
@overload
def compare(
    before: Name | Sequence[Name], after: Name | Sequence[Name], *more: Name | Sequence[Name]
) -> CompareTable: ...
def compare(
    before: Name | Sequence[Name],
    after: Name | Sequence[Name] | None = None,
    *more: Name | Sequence[Name],
) -> CompareResult | CompareTable:
    """Compares two sides task by task, and says whether the difference is more than noise.

    Args:
        before: An evaluation, a training run, or a file that `grade` wrote; or a list of them,
            one for each seed. A training run stands for its trained model.
        after: The other side. If left out, `before` must be training runs, and their starting
            model is compared with their trained one.
        more: Further sides. Each side is then compared with the first, in a table.

    Returns:
        The paired difference with its interval, and warnings of what else differs between the runs.

    Raises:
        InputError: A side has no evaluated tasks, or the sides share none.
    """
    if more:
        return table([before, after or [], *more])
    return execute(plan(before, after))
