"""`etude board`."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from etude.core import blocking
from etude.core.errors import Interrupted
from etude.core.progress import Progress
from etude.jobs.board import execute


def board(
    agents: Sequence[str], *, port: int = 0, on_ready: Callable[[dict[str, str]], object] = print
) -> None:
    """Serves a message board for your own agents over MCP, on loopback, until Ctrl-C.

    Args:
        agents: Their names.
        port: By default any free one.
        on_ready: Is given each agent's URL, by name. Whoever has a URL speaks as that agent.

    Raises:
        InputError: The names or the port cannot be used, or the `mcp` extra is missing.
    """
    with suppress(Interrupted):  # Ctrl-C is how a server is meant to end.
        blocking.run(execute(agents, port, on_ready), Progress())
