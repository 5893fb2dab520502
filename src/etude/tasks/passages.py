"""Plain text, cut into passages that are trained on and held out as tasks are."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import GROUP, Task, column_key
from etude.core.text import count, cut
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, content_hash, load_tasks
from etude.tasks.readers.files import data_files, readable
from etude.tasks.readers.image_folder import images_in
from etude.tasks.readers.raw import read_text
from etude.tasks.readers.shards import files_in
from etude.tasks.sources import Source, source_names
from etude.tasks.splitting import relating_cells
from etude.tasks.table import HEADER_SEARCH_ROWS

SUFFIXES = (".txt", ".md", ".rst")
_ABOUT_DATA = ("readme", "license", "licence", "notice", "citation", "changelog")
FEW_IMAGES = 9
"""A README may have so many."""
PASSAGE = 2000
"""Characters at most, which is about 500 tokens."""


def is_plain_text(source: Source | None) -> bool:
    """Whether it names only folders and documents. A .txt file may also be a table."""

    def is_document(path: Path) -> bool:
        if path.is_dir():
            return not _is_data_set(path)
        if path.suffix.lower() != ".txt" or not path.is_file():
            return path.suffix.lower() in SUFFIXES
        with readable(path):
            lines = [line for line in read_text(path).split("\n") if line.strip()]
        rows = (re.split(r'"?[,;|\t]"?', line.strip('"')) for line in lines[:HEADER_SEARCH_ROWS])
        return all(Wanted(needs_reply=True).roles_in(row) < 2 for row in rows)

    names = source_names(source)
    return bool(names) and all(is_document(as_path(name)) for name in names)


def _is_data_set(folder: Path) -> bool:
    """Whether it has rows or images, and no documents but those that come with a data set."""
    documents = (path for path in files_in(folder) if path.suffix.lower() in SUFFIXES)
    is_about_data = all(path.stem.lower() in _ABOUT_DATA for path in documents)
    return is_about_data and (bool(data_files(folder)) or len(images_in(folder)) > FEW_IMAGES)


def read_passages(
    source: Source,
    reading: Reading,
    progress: Progress,
    time_column: str | None = None,
    size: int = PASSAGE,
) -> list[Task]:
    """From documents, from folders of them, or from the prompts of any other source. The passages
    of one row stay on one side of the split, and with the rows that it is related to."""
    passages = []
    for origin, text, row in _documents(source, reading, progress):
        parts, fields = list(cut(text, size)), {}
        if row is not None and reading.wanted.version > 1:
            fields = relating_cells(row, time_column)
            if len(parts) > 1 and GROUP not in map(column_key, fields):
                fields[GROUP] = content_hash(row)
        passages += [
            Task("", (Message.of("user", p),), fields=fields, origin=origin) for p in parts
        ]
    if not passages:
        raise InputError(f"There is no text in {', '.join(source_names(source)) or 'the rows'}.")
    return [replace(task, id=content_hash(task)) for task in passages]


def read_documents(folder: str, progress: Progress, most: int) -> dict[str, str]:
    """By their path within `folder`, without the suffix unless it tells two apart."""
    root, documents, size = as_path(folder), {}, 0
    if not (root.is_dir() or (root.is_file() and root.suffix.lower() in SUFFIXES)):
        raise InputError(f"There is no folder {folder} to search.")
    for origin, text in _texts_in(root, progress):
        path = Path(origin).relative_to(root if root.is_dir() else root.parent)
        name = path.with_suffix("").as_posix()
        if (size := size + len(text)) > most:
            raise InputError(f"{folder} holds more than {most:,} characters, which is the limit.")
        if text.strip():
            documents[path.as_posix() if name in documents else name] = text
    if not documents:
        raise InputError(
            f"There is no text in {folder}. Files ending in {', '.join(SUFFIXES)} are read."
        )
    return documents


def _documents(
    source: Source, reading: Reading, progress: Progress
) -> Iterable[tuple[str, str, Task | None]]:
    """Each one's origin and text, and its row if it is one."""
    sources: list[Source] = [*source_names(source)] or [source]
    for each in sources:
        path = as_path(each) if isinstance(each, str) else None
        is_rows = path and path.is_dir() and reading.wanted.version > 3 and _is_data_set(path)
        if path is None or is_rows or not (path.is_dir() or path.suffix.lower() in SUFFIXES):
            rows = replace(
                reading, wanted=replace(reading.wanted, needs_answer=False, usual_images=())
            )
            for task in load_tasks(each, rows, progress).tasks:
                if task.images:
                    raise InputError(f"{task.origin} has an image, which plain text cannot.")
                yield task.origin, task.prompt, task
        else:
            yield from ((origin, text, None) for origin, text in _texts_in(path, progress))


def _texts_in(path: Path, progress: Progress) -> Iterable[tuple[str, str]]:
    """The origin and text of a document, or of each in a folder."""
    files = files_in(path) if path.is_dir() else [path]
    documents = [file for file in files if file.suffix.lower() in SUFFIXES]
    rest = (
        f", and leaving out {count(n, 'other file')}" if (n := len(files) - len(documents)) else ""
    )
    progress.note(f"{path}: reading {count(len(documents), 'document')} as plain text{rest}.")
    for file in documents:
        with readable(file):
            yield str(file), read_text(file)
