"""Streams a reply that may yet be cut at a run-on, without sending any of what is cut."""

from collections import defaultdict

from etude.core.run_on import may_run_on
from etude.core.thinking import thoughts
from etude.server.app import OnDelta
from etude.server.wire import Delta


class LineByLine:
    """Passes on each line once it is whole. From a line that could begin a run-on, it passes on
    nothing more, and the rest goes out with the finished reply."""

    def __init__(self, on_delta: OnDelta, prompt: str) -> None:
        self._on_delta, self._prompt = on_delta, prompt
        self._held: dict[int, list[Delta]] = defaultdict(list)
        self._sent: dict[int, str] = defaultdict(str)
        self._suspect: set[int] = set()

    def __call__(self, delta: Delta) -> None:
        if delta.index in self._suspect:
            return
        held = self._held[delta.index]
        held.append(delta)
        if "\n" not in delta.text:
            return
        line = "".join(each.text for each in held)
        if may_run_on(line, self._prompt) and not _is_thinking(self._sent[delta.index] + line):
            self._suspect.add(delta.index)
            return
        # A reply that is cut also loses the space before the cut.
        ends = (i + 1 for i, each in enumerate(held[:-1]) if not each.text[-1:].isspace())
        ready = max(ends, default=0)
        for each in held[:ready]:
            self._on_delta(each)
        self._sent[delta.index] += "".join(each.text for each in held[:ready])
        del held[:ready]


def _is_thinking(text: str) -> bool:
    return any(not thought.is_closed for thought in thoughts(text))
