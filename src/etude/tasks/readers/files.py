"""Chooses the reader by the name of the file."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from etude.core.errors import InputError
from etude.core.text import describe
from etude.tasks.columns import Wanted
from etude.tasks.readers.delimited import read_delimited
from etude.tasks.readers.json_file import read_json
from etude.tasks.readers.parquet import read_parquet
from etude.tasks.readers.raw import check_size
from etude.tasks.readers.workbook import read_workbook
from etude.tasks.table import Table


def read_file(path: Path, wanted: Wanted) -> Table:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with readable(path):
        if path.is_dir() or suffix not in READERS:
            kinds = ", ".join(READERS)
            raise InputError(f"{path} is not a kind of file that etude reads: {kinds}.")
        if not (size := path.stat().st_size):
            raise InputError(f"{path} is empty.")
        check_size(path, size)
        return READERS[suffix](path, wanted)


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
    ".xlsx": read_workbook,
}
