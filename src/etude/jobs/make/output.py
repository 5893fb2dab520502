"""A file of made tasks, and the folder beside it that lets the same command go on."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from etude.config.base import Tag, flag, tagged
from etude.config.make import MakeSettings
from etude.core.errors import InputError
from etude.core.files import atomically, remove, writing
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.factories.pipeline import Row
from etude.projects.project import FACTS, FILES
from etude.store.journal import Journal
from etude.store.outputs import real_path
from etude.store.run import CALLS, RunFolder
from etude.tasks.writers import writer_for

MANIFEST, JOURNAL = "make.json", "journal.sqlite"
REJECTED, DOCUMENTS = "rejected.jsonl", "documents"
OWN_FILES = (FACTS, FILES, REJECTED, DOCUMENTS, CALLS, f"{CALLS}-wal", f"{CALLS}-shm")
KEPT_DIGESTS = 9
"""The latest versions of the file of tasks that are still known as etude's own."""


def source_digest(*inputs: object) -> int:
    """Of all that the tasks are made from. It is stored, so a job that was begun goes on only
    while its kind passes the same inputs, in the same order and with the same `repr`."""
    return derive_seed(repr(inputs))


def _file_digest(path: Path) -> str:
    return hashlib.blake2b(path.read_bytes(), digest_size=8).hexdigest()


class MakeOutput:
    """The folder's manifest holds the job's kind, settings and source, and what it has written."""

    def __init__(self, out: Path, kind: str, settings: MakeSettings) -> None:
        self.out = out
        self.folder = RunFolder(out.with_suffix(".made"))
        # The words to mask are private, so they count only through the source's digest.
        unstored = {*tagged(type(settings), Tag.RESUMABLE), "mask"}
        self._job = {"kind": kind} | settings.model_dump(mode="json", exclude=unstored)

    @property
    def _is_begun(self) -> bool:
        return (self.folder.path / MANIFEST).exists()

    def was_begun_with(self, source: int) -> bool:
        return self._is_begun and self.folder.read_file(MANIFEST).get("source") == source

    @contextmanager
    def opened(self, source: int, progress: Progress) -> Iterator[Journal]:
        """Locks the folder, to begin the job in it or to go on."""
        folder, manifest = self.folder, self._job | {"source": source}
        # Read before anything is locked, since it may be another program's file of that name.
        stored = folder.read_file(MANIFEST) if self._is_begun else {}
        differing = [name for name in manifest if name in stored and manifest[name] != stored[name]]
        if self._has_work():
            if differing:
                what = differing[0] if differing[0] in ("kind", "source") else flag(differing[0])
                raise InputError(
                    f"{self.out} was begun with another {what}. Choose another --out, or remove "
                    f"it and {folder.path}."
                )
            self._require_own(stored)
            manifest["written"] = stored.get("written", [])
            progress.note(f"Going on with {self.out}. What is settled is not tried again.")
        elif self.out.exists():
            raise InputError(f"{self.out} exists already. Choose another --out.")
        elif not self._is_begun:
            folder.require_free()
        with folder.locked():
            if differing:  # Another job, which never got as far as a result.
                with writing(folder.path):
                    for name in OWN_FILES:
                        remove(folder.path / name)
            folder.write(MANIFEST, manifest)
            with closing(Journal(folder.path / JOURNAL)) as journal:
                yield journal

    def write_tasks(self, rows: list[Row]) -> None:
        """What it wrote is recorded, so that it never overwrites what the user has."""
        manifest, real = self.folder.read_file(MANIFEST), real_path(self.out)
        with atomically(real, shared_folder=True, shown_as=self.out) as path:
            writer_for(self.out)(path, rows)
            self._require_own(manifest)  # The user may have saved a file there meanwhile.
            if real.exists():
                shutil.copymode(real, path)
            written = [*manifest.get("written", ()), _file_digest(path)]
            self.folder.write(MANIFEST, manifest | {"written": written[-KEPT_DIGESTS:]})

    def _has_work(self) -> bool:
        if not self._is_begun:
            return False
        with self.folder.locked(), closing(Journal(self.folder.path / JOURNAL)) as journal:
            return self.out.exists() or not journal.is_empty()

    def _require_own(self, manifest: Mapping[str, Any]) -> None:
        written = manifest.get("written", ())
        if self.out.exists() and not (self.out.is_file() and _file_digest(self.out) in written):
            what = "has been edited" if written else "exists already"
            raise InputError(
                f"{self.out} {what}, and would be written anew. Rename it, and the same command "
                "goes on."
            )
