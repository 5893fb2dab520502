"""A folder of images, with a subfolder for each label."""

from collections import defaultdict
from pathlib import Path

from etude.core.errors import InputError
from etude.core.images import SUFFIXES
from etude.core.text import count
from etude.tasks.readers.shards import SPLITS, files_in
from etude.tasks.table import Table

NOT_READ = (".heic", ".heif")
"""Rows all the same, so that they are refused by name and not left out."""


def images_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in (*SUFFIXES, *NOT_READ)]


def read_image_folder(folder: Path, files: list[Path], usual_split: str) -> Table:
    """Above those subfolders may be one for each split. Images with none have no answers."""
    splits = defaultdict(list)
    for path in files:
        top, *rest = path.relative_to(folder).parts
        splits[SPLITS.get(top.lower(), "") if rest else ""].append(path)
    named = (path for split, paths in splits.items() if split for path in paths)
    if "" in splits and not any(len(path.relative_to(folder).parts) > 2 for path in named):
        splits = defaultdict(list, {"": files})  # Then `test` is a label like any other.
    split = next(iter(splits)) if len(splits) == 1 else usual_split
    if split == "test" and split not in splits:
        split = "validation"
    if split not in splits:
        raise InputError(f"{folder} has no images under {usual_split}. Name the folder to read.")

    table = Table(str(folder), "image", folder=folder)
    for number, path in enumerate(splits[split], 1):
        name = path.relative_to(folder)
        labels = name.parts[1 if split else 0 : -1]
        table.add(number, {"image": name.as_posix()} | ({"label": labels[0]} if labels else {}))
    table.notes.append(
        f"{folder}: reading {count(len(table.rows), 'image')}"
        + (f" of the split {split!r}." if split else ".")
    )
    if split and (others := splits.get("")):
        first = others[0].relative_to(folder)
        table.notes.append(f"Left out {count(len(others), 'image')} of no split, such as {first}.")
    return table
