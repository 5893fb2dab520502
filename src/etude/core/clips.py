"""A piece of a stream, and what a model has noted of it."""

from dataclasses import dataclass
from datetime import datetime

FORMAT, VERSION = "etude_memory", 1
"""The column that marks a row of `make memory`, and its value."""


@dataclass(frozen=True)
class Clip:
    """
    Attributes:
        text: What happened, which is M3-Agent's episodic memory. For a frame, its caption.
        names: The entities that it names.
        facts: What it shows to be true beyond the moment, which is the semantic memory.
        aliases: Pairs of an alias and the name that it stands for.
    """

    time: datetime | None
    text: str
    names: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
