"""Stop texts, for the tools that cannot end a reply at a run-on as etude's sampler does."""

from collections.abc import Iterable

RUN_ON_OPENINGS = ("Question:", "Problem:", "Q:", "[Question]", "User:", "Human:")


def run_on_stops(measured_replies: Iterable[str]) -> list[str]:
    """Those that would have cut none of the replies. Without replies, none is known to be safe."""
    replies = list(measured_replies)
    if not replies:
        return []
    return [stop for stop in RUN_ON_OPENINGS if not any(stop in reply for reply in replies)]
