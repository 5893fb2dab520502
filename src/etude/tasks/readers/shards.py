"""Which files of a folder are the shards of one split."""

import re
from collections import defaultdict
from pathlib import Path

from etude.core.errors import InputError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation"),
}
_ABOUT_THE_DATA = re.compile(r"(?:dataset_(?:dict|infos?)|state)\.json|cache-\w+\.arrow")
_SHARD = re.compile(r"[-_.](\d+)-of-(\d+)(?:-[0-9a-f]+)?")


def files_in(folder: Path) -> list[Path]:
    """Without hidden ones, and those in hidden folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def holds_rows(path: Path) -> bool:
    """False for what `datasets` and Spark save beside their shards."""
    return not (_ABOUT_THE_DATA.fullmatch(path.name) or path.name.startswith("_"))


def without_shard(name: str) -> str:
    """`train-00000-of-00002` gives `train`."""
    return _SHARD.sub("", name)


def shards_of(folder: Path, files: list[Path], usual_split: str) -> tuple[str, list[Path]]:
    """The split that is read, if the files name one, and its files in order."""
    splits = defaultdict(list)
    for path in files:
        words = re.findall("[a-z]+", path.relative_to(folder).as_posix().lower())
        splits[next((SPLITS[w] for w in reversed(words) if w in SPLITS), "")].append(path)
    if usual_split == "test" and "test" not in splits:
        usual_split = "validation"
    split = next(iter(splits)) if len(splits) == 1 else usual_split
    if split not in splits:
        raise _several(folder, [paths[0] for paths in splits.values()])
    series = {_series(path): path for path in splits[split]}
    if len(series) > 1:
        raise _several(folder, list(series.values()))
    shards = sorted(splits[split], key=lambda path: re.sub(r"\d+", _padded, path.name))
    totals = {int(found[2]) for path in shards if (found := _SHARD.search(path.name))}
    if totals and totals != {len(shards)}:
        raise InputError(
            f"{folder} has {len(shards)} files like {shards[0].name}, whose names say that there "
            f"are {' and '.join(map(str, sorted(totals)))}. Name the files to read."
        )
    return split, shards


def _series(path: Path) -> tuple[Path, str, str]:
    """Shards differ only from their number on, as in `part-00001-5f3a.snappy.parquet`."""
    return path.parent, re.split(r"(?<![a-z])\d|\d+(?=\.)", path.name.lower())[0], path.suffix


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(12)


def _several(folder: Path, paths: list[Path]) -> InputError:
    first, second = (path.relative_to(folder) for path in sorted(paths)[:2])
    return InputError(
        f"{folder} holds more than one data set, as in {first} and {second}. Name the files or "
        "the folder of one."
    )
