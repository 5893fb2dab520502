"""How long work tells its caller what is happening."""

import logging

logger = logging.getLogger("etude")


class Progress:
    """Sends everything to the `etude` logger. The command line draws it instead."""

    def note(self, text: str) -> None:
        """A choice that was made for the user."""
        logger.info(text)

    def warn(self, text: str) -> None:
        """Something that the user should act on."""
        logger.warning(text)

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        """A new stage starts, of `total` units where that is known."""
        logger.info(label)

    def advance(self, status: str = "") -> None:
        """One more unit of the stage is done."""
        if status:
            logger.info(status)
