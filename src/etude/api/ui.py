"""`etude ui`."""

from contextlib import suppress
from os import PathLike

from etude.core import blocking
from etude.core.errors import Interrupted
from etude.core.progress import Progress, as_progress


def ui(
    folder: str | PathLike[str] | None = None, *, port: int = 8642, progress: bool | Progress = True
) -> None:
    """Serves the web app on this machine until Ctrl-C, and prints its address. Runs that it has
    started go on after that.

    Args:
        folder: Holds your files and runs. The app reads nothing outside it. By default the working
            directory.
        port: On 127.0.0.1. 0 takes any free one.
        progress: Whether to print notes on stderr.

    Raises:
        InputError: The folder or the port cannot be used, or another app has the folder.
    """
    from etude.webapp.app import serve  # It imports the web framework and the plotting library.

    shown = as_progress(progress)
    with suppress(Interrupted):  # Ctrl-C is how it is meant to end.
        blocking.run(serve(folder or ".", port, shown), Progress())
