"""What strategies are built with."""

from collections.abc import Callable
from dataclasses import dataclass

from etude.core.sampling import Sampling
from etude.core.world import World

TURNS = 5


@dataclass(frozen=True)
class Means:
    """
    Attributes:
        turns: The most replies in an episode.
        context: The most tokens of a prompt and its reply, if that is known.
        count: The tokens of a text, exactly for a local model and else by a rule of thumb.
        inert: A text from outside, changed so that it can neither end a turn nor begin one.
    """

    sampling: Sampling
    world: World | None = None
    turns: int = TURNS
    context: int | None = None
    count: Callable[[str], int] = len
    inert: Callable[[str], str] = str
