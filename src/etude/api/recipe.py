"""`etude recipe`."""

from os import PathLike

from etude.core.paths import as_path
from etude.core.progress import Progress, as_progress
from etude.jobs.recipe import execute, plan
from etude.jobs.results import RecipeResult
from etude.jobs.train.launch import on_first_process
from etude.store.run import RunFolder


def recipe(
    file: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
) -> RecipeResult:
    """Runs the stages of a TOML file in order. Each starts from the model of the one before.

    Args:
        file: The recipe.
        out: The folder for the stages' runs. By default a new one under `runs/`.
        resume: Continue the recipe in `out`, or else the newest under `runs/`. Stages that have
            not begun may be changed, and more added.
        progress: Whether to print progress on stderr.
    """

    def work() -> RecipeResult:
        job = plan(as_path(file), None if out is None else RunFolder(out), resume=resume)
        return execute(job, as_progress(progress))

    return on_first_process(work)
