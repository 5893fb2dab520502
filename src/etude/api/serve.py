"""`etude serve`."""

from contextlib import suppress
from os import PathLike
from typing import Any

from etude.config.predict import ServeSettings
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.errors import Interrupted
from etude.core.progress import Progress, as_progress
from etude.jobs.serve import Server, execute, plan, start_in_background


@with_settings(ServeSettings)
def serve(
    model: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    background: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> Server | None:
    """Serves a run, a local model or an endpoint through OpenAI's chat API, until Ctrl-C.

    Args:
        model: A run, which answers as it was measured; a model; or an endpoint's name for one.
        out: For a model that is no run, the folder for its feedback. By default under `runs/`.
        background: Return a `Server` once it is ready, and serve from another thread.
        progress: Whether to print progress on stderr.

    Returns:
        The running server with `background`, and otherwise None.

    Raises:
        InputError: The model, the address or a setting cannot be used.
    """
    shown = as_progress(progress)
    job = plan(model, out, settings, shown)
    if background:
        return start_in_background(job, shown)
    with suppress(Interrupted):  # Ctrl-C is how a server is meant to end.
        blocking.run(execute(job, shown), shown)
    return None
