"""`etude trust`."""

from os import PathLike

from etude.core.files import writing
from etude.core.paths import data_home
from etude.jobs.results import TrustResult
from etude.runs.approval import approve_as_it_is, asked_by, is_approved
from etude.runs.run import run_at
from etude.store.run import RECIPE, RECORD, STRATEGIES, RunFolder


def trust(run: str | PathLike[str]) -> TrustResult:
    """Approves the code, endpoints and variables that a run names. Code is approved as it is now.

    Args:
        run: A run folder, or the folder of a recipe or of several strategies.

    Returns:
        What had not been approved before.

    Raises:
        InputError: `run` is no run, or its record is damaged.
    """
    folder = RunFolder(run)
    if any((folder.path / name).is_file() for name in (RECIPE, STRATEGIES)):
        runs = [RunFolder(record.parent) for record in folder.path.glob(f"*/{RECORD}")]
    else:
        runs = [run_at(run) or folder]
    lacking = sorted({each for one in runs for each in asked_by(one) if not is_approved(each)})
    with writing(data_home()):
        for permission in lacking:
            approve_as_it_is(permission)
    return TrustResult(folder.path, [str(permission) for permission in lacking])
