"""Coconut's curriculum, in which written steps give way to thoughts."""

from collections.abc import Sequence
from typing import TypeVar

Line = TypeVar("Line")


def lines_of(reply: str) -> list[str]:
    """Its steps, and then its answer."""
    return [line for line in reply.splitlines() if line.strip()] or [reply]


def at_stage(lines: Sequence[Line], stage: int, *, last: int) -> list[Line]:
    """Stage s lacks the first s steps, and the `last` has only the answer."""
    *steps, answer = lines
    return [answer] if stage == last else [*steps[stage:], answer]
