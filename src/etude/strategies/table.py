"""The strategies, by name."""

import re

from etude.core.attempt import Strategy
from etude.core.errors import InputError
from etude.core.sampling import Sampling
from etude.strategies.fuse import PATHS, fuse
from etude.strategies.once import once

MAX_PATHS = 64


def replies_in(name: str) -> int:
    """How many replies one attempt takes. They may all have to fit in one context."""
    if name == "once":
        return 1
    match = re.fullmatch(r"fuse(?::([1-9]\d?))?", name)
    if not match or int(match[1] or PATHS) > MAX_PATHS:
        raise InputError(
            f"Unknown strategy {name!r}. Use once, fuse, or fuse:N for N traces, up to {MAX_PATHS}."
        )
    return int(match[1] or PATHS) + 1


def make_strategy(name: str, sampling: Sampling) -> Strategy:
    replies = replies_in(name)
    return once(sampling) if replies == 1 else fuse(sampling, replies - 1)
