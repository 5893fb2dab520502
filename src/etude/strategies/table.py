"""The strategies, by name."""

import re

from etude.core.attempt import Strategy
from etude.core.errors import InputError
from etude.core.sampling import Sampling
from etude.strategies.fuse import INSTRUCTION, PATHS, fuse
from etude.strategies.once import once

MAX_PATHS, TOKENS_A_HEADING = 64, 14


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


def added_tokens(name: str, max_tokens: int) -> int:
    """How much longer than the task's the last prompt of an attempt can be."""
    traces = replies_in(name) - 1
    return traces and traces * (max_tokens + TOKENS_A_HEADING) + len(INSTRUCTION)


def make_strategy(name: str, sampling: Sampling) -> Strategy:
    replies = replies_in(name)
    return once(sampling) if replies == 1 else fuse(sampling, replies - 1)
