"""The layout of a run folder, and the rules that keep what is in it safe."""

import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from etude.core.credentials import OPENAI_KEY
from etude.core.errors import InputError, newer_format
from etude.core.files import PARTIAL, atomically, nearest_existing, remove, writing
from etude.core.paths import as_path, cache_home
from etude.core.task import Task
from etude.store.database import Database
from etude.store.record import ResultSummary, RunRecord

FORMAT = 1
RUNS = Path("runs")
RECORD, RESULT, DATABASE, LOCK = "run.json", "result.json", "store.sqlite", ".lock"
REPORT, RECIPE, STRATEGIES = "report.html", "recipe.json", "strategies.json"
CALIBRATION, SCREEN, CALLS, FEEDBACK = "calibration", "screen", "calls.sqlite", "feedback.sqlite"
MEMORY, LINEAGE = "memory", "lineage.json"
CHECKPOINTS, CHECKPOINTS_PLACE = "checkpoints", "checkpoints.json"
"""The second says where they are, in place of a link that could not be made."""
KEYS_ARE_NAMED = "keys_are_named"
"""A record without this names OPENAI_API_KEY for every endpoint, whether or not its user did."""
_UNSTARTED = {LOCK, f".{RECORD}{PARTIAL}", f".{DATABASE}{PARTIAL}", f".{DATABASE}{PARTIAL}-journal"}
LOCK_SECONDS = 0.2
"""A writer waits so long, since whoever asks whether a run is locked holds its lock meanwhile."""
_claims = threading.local()
_asking = threading.Lock()


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path)
        self.model = self.path / "model"

    @property
    def checkpoint_folder(self) -> Path:
        if not (self.path / CHECKPOINTS_PLACE).is_file():
            return self.path / CHECKPOINTS
        place = self.read_file(CHECKPOINTS_PLACE).get("folder")
        if not (isinstance(place, str) and Path(place).is_absolute() and "\0" not in place):
            raise InputError(f"{self.path / CHECKPOINTS_PLACE} is damaged: it names no folder.")
        return Path(place)

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).is_file()

    def require_free(self) -> None:
        if self.exists:
            raise InputError(
                f"{self.path} already holds a run. Continue it with --resume, "
                "or choose another --out."
            )
        nearest = nearest_existing(self.path)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write to {nearest}. Choose another --out.")
        if self.path.exists() and {entry.name for entry in self.path.iterdir()} - _UNSTARTED:
            raise InputError(f"{self.path} already exists and is not empty. Choose another --out.")

    def free_space(self) -> int:
        return shutil.disk_usage(nearest_existing(self.path)).free

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other processes from writing to it."""
        lock = FileLock(self.path / LOCK, timeout=LOCK_SECONDS)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another process is running {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        if not (self.path / LOCK).is_file():
            return False
        try:
            with _asking, FileLock(self.path / LOCK, timeout=0):
                return False
        except OSError as error:  # In a folder that is read-only, it cannot be told.
            return isinstance(error, Timeout)

    def create(self, record: RunRecord, tasks: Mapping[str, Sequence[Task]]) -> None:
        """`tasks` is by split. The record comes last, since it is what makes the folder a run."""
        self.require_free()
        with (
            atomically(self.path / DATABASE) as path,
            Database(path, mode="rwc") as store,
        ):
            for split, members in tasks.items():
                store.add_tasks(split, members)
        try:
            self.write_record(record)
        except BaseException:
            remove(self.path / DATABASE)
            raise

    def database(self) -> Database:
        return Database(self.path / DATABASE)

    def write(self, name: str, content: Mapping[str, Any], version: int = FORMAT) -> None:
        with atomically(self.path / name) as path:
            path.write_text(json.dumps({"format": version, **content}, indent=2), encoding="utf-8")

    def write_record(self, record: RunRecord) -> None:
        self.write(RECORD, record.to_dict() | {KEYS_ARE_NAMED: True})

    def record(self) -> RunRecord:
        if not self.exists:
            is_recipe = (self.path / RECIPE).exists()
            hint = " It holds a recipe: name one of its stages." if is_recipe else ""
            raise InputError(f"{self.path} is not a run folder: it has no {RECORD}.{hint}")
        path = self.path / RECORD
        record = RunRecord.parse(_without_default_keys(self.read_file(RECORD)), path)
        if "model" not in record.settings:
            raise InputError(f"{path} is damaged: its settings name no model.")
        return record

    def read_file(self, name: str, newest: int = FORMAT) -> dict[str, Any]:
        path = self.path / name
        try:
            content = dict(json.loads(path.read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        if (version := content.pop("format", None)) not in range(1, newest + 1):
            raise newer_format(path, version, newest)
        return content

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return self.read_file(RESULT) if (self.path / RESULT).exists() else None

    def summary(self) -> ResultSummary | None:
        result = self.result()
        return None if result is None else ResultSummary.parse(result, self.path / RESULT)

    def withdraw_result(self) -> None:
        """For a finished run that goes on."""
        with writing(self.path / RESULT):
            remove(self.path / RESULT)

    def keep_checkpoints_in(self, place: Path) -> None:
        """In a new folder there, to which the run's own is a link. Earlier ones are copied, and the
        run knows of a whole set at every moment."""
        old, own = self.checkpoint_folder, self.path / CHECKPOINTS
        if (old != own or own.is_symlink()) and old.resolve().parent == place.resolve():
            return
        if place.resolve().is_relative_to(old.resolve()):  # They are there already.
            return
        with writing(place):
            place.mkdir(parents=True, exist_ok=True)
        new = place.resolve() / f"{self._name_elsewhere}-{secrets.token_hex(4)}"
        with atomically(new) as copy:
            if old.is_dir():
                shutil.copytree(old, copy)
            else:
                copy.mkdir()
        self.write(CHECKPOINTS_PLACE, {"folder": str(new)})
        with writing(own):
            remove(own)
            try:
                own.symlink_to(new, target_is_directory=True)
            except OSError:  # An ordinary account on Windows may make none, and FAT has none.
                return
            remove(self.path / CHECKPOINTS_PLACE)

    def has_named(self, folder: Path) -> bool:
        """Whether `keep_checkpoints_in` made it for this run, and not for one that this copies."""
        return folder.name.rpartition("-")[0] == self._name_elsewhere

    @property
    def _name_elsewhere(self) -> str:
        """With a hash of its whole path, since a backup keeps the name."""
        path = self.path.resolve()
        return f"{path.name}-{hashlib.blake2b(bytes(path), digest_size=4).hexdigest()}"

    def checkpoint_entries(self) -> list[Path]:
        """All that etude wrote in the checkpoint folder, whole or not."""
        own = re.compile(rf"step-\d+|\.step-\d+(\.old)?{re.escape(PARTIAL)}|vllm")
        return sorted(path for path in self.checkpoint_folder.glob("*") if own.fullmatch(path.name))

    def checkpoint_bytes(self) -> int:
        entries = [entry for entry in self.checkpoint_entries() if not entry.is_symlink()]
        files = (path for entry in entries for path in (entry, *entry.rglob("*")))
        return sum(path.lstat().st_size for path in files if not path.is_dir())

    def remove_checkpoints(self) -> None:
        """Any files of the user's among them stay."""
        folder = self.checkpoint_folder
        with writing(folder):
            for path in self.checkpoint_entries():  # The leftovers come first.
                if not path.name.endswith(PARTIAL) and path.name != "vllm":
                    path = path.rename(path.with_name(f".{path.name}{PARTIAL}"))
                remove(path)
            if not any(folder.iterdir()):
                folder.resolve().rmdir()
                remove(self.path / CHECKPOINTS_PLACE)
                if (self.path / CHECKPOINTS).is_symlink():
                    remove(self.path / CHECKPOINTS)

    def checkpoints(self) -> dict[int, Path]:
        """The whole ones, by step, oldest first."""
        paths = self.checkpoint_folder.glob("step-*")
        steps = {int(p.name[5:]): p for p in paths if re.fullmatch(r"step-\d+", p.name)}
        return dict(sorted(steps.items()))

    @contextmanager
    def new_checkpoint(self, step: int, keep: int, best: int | None = None) -> Iterator[Path]:
        """Yields a folder to fill. Then all but the newest `keep` and the `best` are removed."""
        with writing(self.checkpoint_folder):
            self.checkpoint_folder.mkdir(exist_ok=True)
            for leftover in self.checkpoint_folder.glob(f".*{PARTIAL}"):
                remove(leftover)
        with atomically(self.checkpoint_folder / f"step-{step:06d}") as folder:
            folder.mkdir()
            yield folder
        with writing(self.checkpoint_folder):
            for number, old in list(self.checkpoints().items())[:-keep]:
                if number != best:
                    remove(old.rename(old.with_name(f".{old.name}{PARTIAL}")))


def _without_default_keys(record: dict[str, Any]) -> dict[str, Any]:
    if record.pop(KEYS_ARE_NAMED, False):
        return record
    for settings in (record.get("settings"), record.get("asked")):
        if isinstance(settings, dict):
            for name, value in settings.items():
                if name.endswith("_key_env") and value == OPENAI_KEY:
                    settings[name] = None
    return record


def new_folder(name: str) -> RunFolder:
    """The first of `runs/NAME-1`, `runs/NAME-2` and so on that neither exists nor is claimed."""
    paths = (RUNS / f"{name}-{number}" for number in itertools.count(1))
    return RunFolder(next(path for path in paths if not path.exists() and _claim(path)))


def _claim(path: Path) -> bool:
    """Keeps other processes and threads from choosing a folder until this thread chooses its next.
    The lock is elsewhere, since a run that never begins must leave no folder."""
    if (earlier := getattr(_claims, "lock", None)) is not None:
        earlier.release()
    name = hashlib.blake2b(os.fsencode(path.resolve()), digest_size=8).hexdigest()
    _claims.lock = FileLock(cache_home() / "claims" / name, timeout=0)
    try:
        _claims.lock.acquire()
    except Timeout:
        return False
    except OSError:  # With no cache to write to, the run's own lock still keeps it whole.
        pass
    return not path.exists()


def newest_run(command: str) -> RunFolder:
    """Of those that can be read."""
    records = [path for path in RUNS.glob(f"*/{RECORD}") if path.is_file()]
    unreadable = []
    for record in sorted(records, key=lambda path: -path.stat().st_mtime):
        folder = RunFolder(record.parent)
        try:
            made_by = folder.record().made_by
        except InputError as error:
            unreadable.append(str(error))
            continue
        if made_by == command:
            return folder
    advice = f"There is no run under {RUNS}/ to resume. Name its folder with --out."
    raise InputError("\n".join([advice, *unreadable[:1]]))
