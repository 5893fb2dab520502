"""Chooses the reader by the name of the file."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from etude.core.errors import InputError
from etude.core.text import count, describe
from etude.store.run import RECORD
from etude.tasks.columns import Wanted
from etude.tasks.readers.arrow import read_arrow, read_parquet
from etude.tasks.readers.delimited import read_delimited
from etude.tasks.readers.image_folder import images_in, read_image_folder
from etude.tasks.readers.json_file import read_json
from etude.tasks.readers.raw import check_size
from etude.tasks.readers.shards import files_in, holds_rows, shards_of
from etude.tasks.readers.workbook import read_workbook
from etude.tasks.table import Table


def read_file(path: Path, wanted: Wanted, usual_split: str = "train") -> Table:
    """Or one split of a folder, whose shards make one table."""
    with readable(path):
        if path.is_dir():
            return _read_folder(path, wanted, usual_split)
        if (suffix := _suffix(path)) not in READERS:
            kinds = ", ".join(READERS)
            raise InputError(f"{path} is not a kind of file that etude reads: {kinds}.")
        if not (size := path.stat().st_size):
            raise InputError(f"{path} is empty.")
        check_size(path, size)
        table = READERS[suffix](path, wanted)
        table.folder = path.parent
        return table


def data_files(folder: Path) -> list[Path]:
    """A .txt file in a folder is a document."""
    files = filter(holds_rows, files_in(folder))
    return [path for path in files if _suffix(path) in READERS.keys() - {".txt"}]


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_folder(folder: Path, wanted: Wanted, usual_split: str) -> Table:
    if (folder / RECORD).is_file():
        raise InputError(
            f"{folder} is a run, and no data set. For its model, give --model {folder}."
        )
    if not (files := data_files(folder)):
        if images := images_in(folder):
            return read_image_folder(folder, images, usual_split)
        kinds = ", ".join(suffix for suffix in READERS if suffix != ".txt")
        raise InputError(f"{folder} is a folder with no image and no file of rows: {kinds}.")
    split, shards = shards_of(folder, files, usual_split)
    check_size(folder, sum(shard.stat().st_size for shard in shards))
    table = read_file(shards[0], wanted)
    if len(shards) > 1:
        first, table = table, Table(str(folder), "row", columns=table.columns)
        table.extend(first)
        for shard in shards[1:]:
            table.extend(read_file(shard, wanted))
    note = f"{folder}: reading {shards[0].relative_to(folder)}"
    if len(shards) > 1:
        note += f" and {count(len(shards) - 1, 'more shard')}"
    table.notes.insert(0, f"{note}, the split {split!r}." if split else f"{note}.")
    return table


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Whatever keeps the block from reading `path` becomes an error that names the cause."""
    if not path.exists():
        raise InputError(f"The file {path} does not exist.")
    try:
        yield
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None


READERS: dict[str, Callable[[Path, Wanted], Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".arrow": read_arrow,
    ".xlsx": read_workbook,
}
