"""The app's folder. Every name from the browser becomes a path here, or is refused."""

import filecmp
import hashlib
import itertools
import json
import os
import re
import tempfile
from collections.abc import AsyncIterable, Collection
from pathlib import Path

from etude.core.errors import InputError
from etude.core.files import PARTIAL, writing
from etude.core.paths import as_path
from etude.core.text import byte_size, excerpt
from etude.jobs.preview import Sheet
from etude.jobs.review import Decisions
from etude.runs.finding import walk
from etude.runs.run import Run
from etude.store.outputs import real_path
from etude.store.run import CALIBRATION, CHECKPOINTS, RECORD, RUNS, SCREEN, STRATEGIES, RunFolder
from etude.store.search_folder import SearchFolder
from etude.tasks.readers.files import READERS
from etude.tasks.sources import short_name

UPLOADS, CORRECTIONS = "uploads", "corrections"
MODEL_CONFIG = "config.json"
TELLING_NAMES = (MODEL_CONFIG, RECORD, STRATEGIES)
"""An upload of such a name would make its folder a model or a run."""
MAX_UPLOAD = 200_000_000
MOST_FILES, LONGEST_NAME = 2000, 100
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_data_file(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(tuple(READERS)) and not name.startswith(".")


class Workspace:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.root = real_path(as_path(folder))
        if not self.root.is_dir():
            raise InputError(f"{folder} is not a folder.")
        if RunFolder(self.root).exists:
            raise InputError(f"{folder} is a run. Name the folder that holds your runs and files.")
        self.runs = self.root if self.root.name == RUNS.name else self.root / RUNS

    def holds(self, path: Path) -> bool:
        return real_path(path).is_relative_to(self.root)

    def path(self, name: str | Path) -> Path:
        if not name or "\0" in str(name) or not self.holds(self.root / name):
            raise InputError(f"{excerpt(str(name))} is not within the app's folder.")
        return real_path(self.root / name)

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def word(self, path: Path) -> str:
        """For a command that runs in the folder. Some names would be taken for a flag, a home
        folder or a data set."""
        name = self.name(path)
        return name if name[0].isalnum() and ":" not in name else str(path)

    def shown(self, text: str) -> str:
        """With the paths in it from the folder on."""
        return text.replace(f"{self.root}{os.sep}", "")

    def data_file(self, name: str) -> Path:
        path = self.path(name)
        if not path.is_file():
            raise InputError(f"There is no file {excerpt(name)}.")
        if not is_data_file(path.name):
            raise InputError(_unreadable_kind(path.name))
        return path

    def require_own(self, folder: RunFolder) -> None:
        """Checkpoints may lie elsewhere, and the app does not read those."""
        inner = (*(folder.path / CALIBRATION).glob("*"), *(folder.path / SCREEN).glob("*"))
        for entry in (*folder.path.iterdir(), *inner):
            if entry.name != CHECKPOINTS and entry.is_symlink() and not self.holds(entry):
                raise InputError(f"{entry} is a link out of the app's folder.")

    def run(self, name: str) -> Run:
        folder = RunFolder(self.path(name))
        if folder.exists:
            self.require_own(folder)
        return Run.at(folder)

    def model(self, name: str) -> str:
        """A folder within this one, or else a name on Hugging Face."""
        if (path := self.path(name)) != self.root and path.is_dir():
            return self.word(path)
        if not _HUB_NAME.fullmatch(name):
            raise InputError(
                f"{excerpt(name)} is neither a folder here nor a name on Hugging Face, such as "
                "HuggingFaceTB/SmolLM2-360M-Instruct."
            )
        return name

    def contents(self) -> tuple[list[str], list[str]]:
        """The names of its data files, the latest first, and of the folders that hold a model."""
        files, models = [], []
        for folder, names in walk(self.root):
            if MODEL_CONFIG in names or (RECORD in names and (folder / "model").is_dir()):
                models.append(self.name(folder))
            elif SearchFolder(folder).exists:
                continue
            elif RECORD not in names and not folder.is_relative_to(self.root / CORRECTIONS):
                files += [folder / name for name in names if is_data_file(name)]
        own = [path for path in files if path.is_file() and self.holds(path)]
        latest = sorted(own, key=lambda path: -path.stat().st_mtime)[:MOST_FILES]
        return list(map(self.name, latest)), models

    def new_run(self, file: Path, taken: Collection[str]) -> Path:
        """Not named as a shell names its runs, which could take the name while this one waits."""
        stem = short_name(file)[:LONGEST_NAME]
        paths = (self.path(self.runs) / f"{stem}-web-{number}" for number in itertools.count(1))
        return next(p for p in paths if not os.path.lexists(p) and self.name(p) not in taken)

    def decisions(self, sheet: Sheet) -> Decisions:
        """Those on one column's answers must not be taken for another's. A file that is uploaded
        again, and so gets a number, shares those of the first."""
        name = self.name(sheet.path)
        if sheet.path.parent == self.root / UPLOADS:
            name = re.sub(r"-\d+(?=\.\w+(\.gz)?$)", "", name)
        reading = name, sheet.prompt_columns, sheet.answer_columns, sheet.settings.prompt_template
        digest = hashlib.blake2b(json.dumps(reading).encode(), digest_size=4).hexdigest()
        stem = short_name(Path(name))[:LONGEST_NAME]
        return Decisions(self.path(f"{CORRECTIONS}/{stem}-{digest}.jsonl"))

    def frozen_corrections(self, sheet: Sheet) -> Path | None:
        decisions = self.decisions(sheet)
        return (
            decisions.frozen_in(self.path(f"{CORRECTIONS}/used")) if decisions.changes() else None
        )

    async def upload(self, name: str, chunks: AsyncIterable[bytes]) -> Path:
        """It replaces no file. One that is there already, under that name, is used again."""
        name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]', "_", name).lstrip(". ")
        if not is_data_file(name):
            raise InputError(_unreadable_kind(name))
        ending = "".join(Path(name).suffixes[-2 if name.lower().endswith(".gz") else -1 :])
        stem = name.removesuffix(ending).encode()[:LONGEST_NAME].decode(errors="ignore")
        folder = self.path(UPLOADS)
        with writing(folder):
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(PARTIAL, ".", folder) as scratch:
                partial = Path(scratch, "upload")
                with partial.open("wb") as file:
                    async for chunk in chunks:
                        require_small(file.tell() + len(chunk))
                        file.write(chunk)
                for number in itertools.count(2 if name.lower() in TELLING_NAMES else 1):
                    target = folder / (
                        f"{stem}{ending}" if number == 1 else f"{stem}-{number}{ending}"
                    )
                    if not os.path.lexists(target):
                        partial.rename(target)
                        break
                    if not target.is_symlink() and filecmp.cmp(partial, target, shallow=False):
                        break
        return target


def require_small(size: int) -> None:
    if size > MAX_UPLOAD:
        raise InputError(
            f"An upload may have {byte_size(MAX_UPLOAD)} at most. Copy a larger file into the "
            "app's folder, and choose it from the list."
        )


def _unreadable_kind(name: str) -> str:
    return f"{excerpt(name)} is not a kind of file that etude reads: {', '.join(READERS)}."
