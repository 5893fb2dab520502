"""`etude probe`."""

from os import PathLike
from typing import Any

from etude.config.evaluate import ProbeSettings
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.progress import Progress, as_progress
from etude.jobs.probe import execute, plan
from etude.jobs.results import ProbeResult
from etude.store.run import RunFolder
from etude.tasks.sources import Source


@with_settings(ProbeSettings)
def probe(
    name: str,
    questions: Source | None = None,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> ProbeResult:
    """Measures one ability against a control, on one model or before and after training.

    Args:
        name: memory, icl, prefill, covert, reversal, spatial or medical.
        questions: For the last two, a file or rows. Without any, spatial draws scenes.
        out: The run folder. By default a new one under `runs/`. The same probe goes on in it.
        resume: Continue the probe in `out`, or else the newest under `runs/`, with its settings.
        progress: Whether to print progress on stderr.

    Returns:
        Each measure with its interval, and a verdict in words.

    Raises:
        InputError: The name, the model or a setting cannot be used, or `out` holds another run.
        EtudeError: It could not go on. What was done is stored.
    """
    shown, folder = as_progress(progress), None if out is None else RunFolder(out)
    job = plan(name, folder, settings, questions=questions, resume=resume, progress=shown)
    return blocking.run(execute(job, shown), shown)
