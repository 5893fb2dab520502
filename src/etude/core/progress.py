"""How long work tells its caller what is happening."""

from collections.abc import Mapping


class Progress:
    """Ignores everything. Subclasses show it."""

    def note(self, text: str) -> None:
        """A choice that was made for the user."""

    def warn(self, text: str) -> None:
        """Something that the user should act on."""

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        """A new stage starts, of `total` units where that is known."""

    def advance(self, status: str = "") -> None:
        """One more unit of the stage is done."""


class Tracker:
    """Takes a run's metrics as they come. This one drops them."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...
