"""A tool's folder, and what it leaves there: `result.json` and `report.html`."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from matplotlib.axes import Axes
from PIL import Image as Pillow

from etude.core.errors import InputError
from etude.core.files import atomically, nearest_existing, writing
from etude.core.images import Image
from etude.core.paths import as_path
from etude.core.progress import Progress, as_progress
from etude.core.text import printable
from etude.lab.arguments import PathName
from etude.lab.scores import Comparison
from etude.reporting.plots import svg
from etude.reporting.templates import environment, offline_page
from etude.stats.intervals import Interval
from etude.store.outputs import check_place
from etude.store.run import new_folder
from etude.tasks.writers import Rows, writer_for

T = TypeVar("T")
FORMAT = 1
MOST_ROWS_SHOWN, MOST_PICTURES = 200, 12


@dataclass
class Result:
    """What a tool found.

    Attributes:
        out: Its folder, which has `report.html`.
        comparisons: Its methods beside their baselines. Without any truth there are none.
        tables: Further rows, by title.
        notes: Findings and limits, in words.
    """

    tool: str
    out: Path
    comparisons: list[Comparison] = field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """With None for a number that is not finite, which JSON cannot hold."""
        text = json.dumps({"format": FORMAT} | asdict(self), default=str)
        return dict(json.loads(text, parse_constant=lambda _: None))

    def __str__(self) -> str:
        lines = []
        for each in self.comparisons:
            lines.append(f"{each.title}, over {each.n:,} {each.unit}")
            width = max(len(score.method) for score in each.scores)
            for score in each.scores:
                gain = in_words(score.difference, "+") if score.difference else ""
                lines.append(f"  {score.method:{width}}  {in_words(score)}  {gain}".rstrip())
            lines.append(each.verdict)
        return "\n".join(map(printable, [*lines, *self.notes, f"Report: {self.out}/report.html"]))


def in_words(interval: Interval | Any, sign: str = "") -> str:
    return f"{interval.value:{sign}.3f} ({interval.low:{sign}.3f} to {interval.high:{sign}.3f})"


class Report:
    """What a tool tells its user: progress, and then a result with pictures. The folder is made
    only once there is something for it."""

    def __init__(self, tool: str, out: PathName | None, progress: bool | Progress) -> None:
        folder = new_folder(tool).path if out is None else as_path(out)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists. Choose another --out, or remove it.")
        check_place(nearest_existing(folder) / "an output")
        self.result, self.progress = Result(tool, folder), as_progress(progress)
        self._plots: dict[str, str] = {}
        self._pictures: list[tuple[str, str]] = []

    def track(self, label: str, items: Collection[T]) -> Iterator[T]:
        self.progress.begin(label, len(items))
        for item in items:
            yield item
            self.progress.advance()

    @contextmanager
    def file(self, name: str) -> Iterator[Path]:
        path = self.result.out / name
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path

    def write_rows(self, name: str, rows: Rows) -> None:
        with self.file(name) as path:
            writer_for(path)(path, rows)

    def add(self, comparison: Comparison) -> None:
        self.result.comparisons.append(comparison)

    def note(self, text: str) -> None:
        self.result.notes.append(text)

    def table(self, title: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.result.tables[title] = [dict(row) for row in rows]

    def plot(self, title: str, draw: Callable[[Axes], object]) -> None:
        self._plots[title] = svg(draw, str(len(self._plots)))

    def picture(self, caption: str, pixels: Pillow.Image) -> None:
        """Only the first few are kept."""
        if len(self._pictures) < MOST_PICTURES:
            self._pictures.append((caption, Image.from_pixels(pixels).scaled_url(1200, 90)))

    def finish(self) -> Result:
        html = offline_page(
            environment("etude.lab").get_template("lab.html"),
            "",
            name=self.result.out.name,
            result=self.result,
            curves=self._plots,
            pictures=self._pictures,
            in_words=in_words,
            most_rows=MOST_ROWS_SHOWN,
        )
        stored = json.dumps(self.result.to_dict(), indent=2)
        for name, text in (("report.html", html), ("result.json", stored)):
            with self.file(name) as path, atomically(path) as partial:
                partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        return self.result
