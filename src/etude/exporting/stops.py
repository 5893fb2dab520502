"""Stop texts, for the tools that cannot end a reply at a run-on as etude's sampler does."""

from collections.abc import Iterable

RUN_ON_OPENINGS = ("Question:", "Problem:", "Q:", "[Question]", "User:", "Human:")


def run_on_stops(measured_replies: Iterable[str]) -> list[str]:
    """Those that would have cut none of the replies. Without replies, none is known to be safe."""
    stops, has_replies = list(RUN_ON_OPENINGS), False
    for reply in measured_replies:
        stops, has_replies = [stop for stop in stops if stop not in reply], True
    return stops if has_replies else []
