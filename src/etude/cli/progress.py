"""Progress on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import rich.progress
from rich.console import Console
from rich.text import Text

from etude.core.progress import LineProgress, Progress
from etude.core.text import printable


class _Bars(Progress):
    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._stage: rich.progress.TaskID | None = None

    def note(self, text: str) -> None:
        self._bars.console.print(Text(printable(text)))

    def warn(self, text: str) -> None:
        self._bars.console.print(Text(f"Warning: {printable(text)}", style="yellow"))

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        if self._stage is not None:
            self._bars.remove_task(self._stage)
        self._stage = self._bars.add_task(label, total=total, completed=done, status="")

    def expect(self, total: int) -> None:
        if self._stage is not None:
            self._bars.update(self._stage, total=total)

    def advance(self, status: str = "") -> None:
        if self._stage is not None:
            self._bars.update(self._stage, advance=1, status=status)


class _Position(rich.progress.TimeRemainingColumn):
    def render(self, task: rich.progress.Task) -> Text:
        if task.total is None:
            return Text()
        return Text.assemble(
            f"{task.completed:.0f}/{task.total:.0f}, ", super().render(task), " left"
        )


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal, and plain lines anywhere else. What the user's code prints meanwhile
    goes to stderr too, so that stdout holds only the result."""
    with redirect_stdout(sys.stderr), _display() as progress:
        yield progress


@contextmanager
def _display() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield LineProgress()
        return
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(bar_width=12),
        _Position(compact=True),
        rich.progress.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=3600,
    ) as bars:
        yield _Bars(bars)
