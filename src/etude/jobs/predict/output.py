"""The file that `predict` writes. It is tried before any request, and never made worse."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path

from etude.core.errors import EtudeError, InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.text import count
from etude.store import outputs
from etude.tasks.annotating import Cells, annotator
from etude.tasks.readers.files import data_files
from etude.tasks.table import Table
from etude.tasks.writers import writer_for

COMMAND = "predict"
BYTES_A_ROW = 32
"""The room to ask for the new cells: enough for a label, since longer replies cannot be known."""


@dataclass(frozen=True)
class Target:
    path: Path
    is_named: bool
    """If the user did not name it, a file that is at `path` stays, and the new one is numbered."""


@dataclass(frozen=True)
class Tally:
    """Counts of rows.

    Attributes:
        prompts: A digest of all of them.
        to_retry: Those of the `failed` that another try may answer.
        without_reply: The `failed`, and those whose reply is empty.
        whole: Those with a reply that was not cut off.
    """

    prompts: str
    failed: int
    to_retry: int
    without_reply: int
    whole: int


def target_for(out: str | PathLike[str] | None, sources: Sequence[str]) -> Target | None:
    if out is not None:
        writer_for(path := as_path(out))
        outputs.check_output(path, COMMAND, sources)
        _require_outside_image_folders(path, sources)
        return Target(path, is_named=True)
    if not (sources and (source := as_path(sources[0])).is_file()):
        return None
    source = source.with_suffix("") if source.suffix.lower() == ".gz" else source
    suffix = {".txt": ".csv", ".ndjson": ".jsonl"}.get(source.suffix.lower(), source.suffix)
    return Target(source.with_name(f"{source.stem}-predicted{suffix}"), is_named=False)


def _require_outside_image_folders(path: Path, sources: Sequence[str]) -> None:
    for folder in filter(Path.is_dir, map(as_path, sources)):
        is_inside = outputs.real_path(path).is_relative_to(outputs.real_path(folder))
        if is_inside and not data_files(folder):
            raise InputError(
                f"{path} would be read in place of the images in {folder} from then on. Give an "
                "--out outside that folder."
            )


class Output:
    def __init__(
        self, target: Target, table: Table, columns: Sequence[str], progress: Progress
    ) -> None:
        """Writes the table once with its new columns empty, to find whatever would fail later."""
        self._target = target
        self._annotate = annotator(table, columns, target.path, progress)
        empty = [[None] * len(columns)] * len(table.rows)
        outputs.try_writing(
            target.path, lambda path: self._annotate(empty, path), BYTES_A_ROW * len(table.rows)
        )

    def write(self, added: Sequence[Cells], tally: Tally) -> Path:
        usual, notes = self._target.path, asdict(tally)
        if self._target.is_named:
            self._require_no_worse(tally)
            with outputs.replacing(usual, COMMAND, notes) as path:
                self._annotate(added, path)
            return usual
        numbered = (usual.with_stem(f"{usual.stem}-{number}") for number in itertools.count(2))
        return outputs.create_first_free(
            itertools.chain([usual], numbered),
            lambda path: self._annotate(added, path),
            COMMAND,
            notes,
        )

    def _require_no_worse(self, tally: Tally) -> None:
        if not (notes := outputs.notes_on(self._target.path, COMMAND)):
            return
        # Other prompts may be too long, or get an empty reply, with nothing having gone wrong.
        are_same = notes["prompts"] == tally.prompts
        lacking = tally.without_reply if are_same else tally.to_retry
        if lacking > notes["without_reply"]:
            raise EtudeError(
                f"{count(lacking, 'row')} got no reply, so {self._target.path}, which has more, "
                "stays as it was. Try again, or give another --out."
            )
        # A few more may be cut off by chance.
        is_mostly_lost = (2 * tally.whole < notes["whole"]) if are_same else (tally.whole == 0)
        if is_mostly_lost and notes["whole"]:
            raise EtudeError(
                f"Only {count(tally.whole, 'row')} got a whole reply, so {self._target.path}, "
                f"which has {notes['whole']:,}, stays as it was. Raise --max-tokens, or give "
                "another --out."
            )
