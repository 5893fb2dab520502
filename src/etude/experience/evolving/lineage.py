"""Every text that a search has tried, and what became of it."""

from dataclasses import dataclass


@dataclass
class Version:
    """
    Attributes:
        number: Its place in the lineage. The starting text is 0.
        made_by: `start`, `rewrite`, `variation`, `crossover`, `mutation` or both of the last two.
        fitness: In a genetic search, its latest: a mean score, or a log strength.
        score: On validation tasks, and `rival` that of the text which it challenged there.
        fate: `kept` if it was ever the best, `lost` if it never was, or why it was not tried.
    """

    number: int
    text: str
    parents: tuple[int, ...] = ()
    made_by: str = "start"
    fitness: float | None = None
    score: float | None = None
    rival: float | None = None
    fate: str = "lost"
