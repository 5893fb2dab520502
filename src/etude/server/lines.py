"""Streams a reply that may yet be cut at a run-on, without sending any of what is cut."""

from collections import defaultdict

from etude.core.run_on import may_run_on
from etude.core.thinking import thoughts
from etude.server.app import Tell
from etude.server.wire import Piece


class LineByLine:
    """Passes on each line once it is whole. From a line that could begin a run-on, it passes on
    nothing more, and the rest goes out with the finished reply."""

    def __init__(self, tell: Tell, prompt: str) -> None:
        self._tell, self._prompt = tell, prompt
        self._held: dict[int, list[Piece]] = defaultdict(list)
        self._sent: dict[int, str] = defaultdict(str)
        self._suspect: set[int] = set()

    def __call__(self, piece: Piece) -> None:
        if piece.index in self._suspect:
            return
        held = self._held[piece.index]
        held.append(piece)
        if "\n" not in piece.text:
            return
        line = "".join(each.text for each in held)
        if may_run_on(line, self._prompt) and not _is_thinking(self._sent[piece.index] + line):
            self._suspect.add(piece.index)
            return
        # A reply that is cut also loses the space before the cut.
        ends = (i + 1 for i, each in enumerate(held[:-1]) if not each.text[-1:].isspace())
        ready = max(ends, default=0)
        for each in held[:ready]:
            self._tell(each)
        self._sent[piece.index] += "".join(each.text for each in held[:ready])
        del held[:ready]


def _is_thinking(text: str) -> bool:
    return any(not thought.is_closed for thought in thoughts(text))
