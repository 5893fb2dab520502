"""The folder of a search, which all its workers on one machine share."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from etude.core.errors import InputError
from etude.core.files import PARTIAL, remove, writing
from etude.core.paths import as_path
from etude.store.contribution import Site
from etude.store.git import Repository, require_git
from etude.store.run import RESULT, RunFolder

STATE, RECORD, INDEX, LOCKS = "search.json", "record.git", "index.sqlite", ".locks"
TRIALS, FINAL = "trials", "final"
_OF_A_START = {LOCKS, RECORD, f".{RECORD}{PARTIAL}", f".{STATE}{PARTIAL}"}


class SearchState(BaseModel):
    """What holds only for this folder, and so stays out of Git.

    Attributes:
        spent: The seconds in which at least one worker was at work.
        counted_at: The time at which that was last brought up to date.
        starts: For each trial under way, how often it was started and never came back.
        arguments: Those of the latest command, unless it was given objects in Python.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    site: Site
    spent: float = Field(0, ge=0)
    counted_at: float = 0
    starts: dict[str, int] = {}
    arguments: dict[str, Any] | None = None


class SearchFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path)
        self.final = RunFolder(self.path / FINAL)
        self._files = RunFolder(self.path)

    @property
    def exists(self) -> bool:
        return (self.path / STATE).is_file() and (self.path / RECORD).is_dir()

    def require_search(self) -> None:
        if not self.exists:
            raise InputError(f"{self.path} holds no search.")

    def require_usable(self) -> None:
        """It holds a search, or the start of one, or nothing."""
        require_git()
        if self._files.exists:
            raise InputError(f"{self.path} holds a run, and not a search. Choose another --out.")
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else set()
        if not (self.exists or (LOCKS in names and names <= _OF_A_START)):
            self._files.require_free()

    def create(self) -> None:
        """Unless it exists. Several workers may try at once."""
        with self.lock(STATE):
            if not (self.path / RECORD).exists():
                Repository.create(self.path / RECORD)
            if not (self.path / STATE).exists():
                self._files.write(STATE, SearchState(site=secrets.token_hex(8)).model_dump())

    def discard(self) -> None:
        """Of a search that came to nothing, so that its name is free again."""
        with writing(self.path):
            for name in (STATE, RECORD, INDEX, LOCKS):
                remove(self.path / name)
            if not any(self.path.iterdir()):
                self.path.rmdir()

    def lock(self, name: str) -> FileLock:
        """It ends with its process."""
        with writing(self.path):
            (self.path / LOCKS).mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / LOCKS / Path(name).name)

    def state(self) -> SearchState:
        try:
            return SearchState.model_validate(self._files.read_file(STATE))
        except ValidationError:
            raise InputError(f"{self.path / STATE} is damaged.") from None

    @contextmanager
    def changing_state(self) -> Iterator[SearchState]:
        with self.lock(STATE):
            state = self.state()
            yield state
            self._files.write(STATE, state.model_dump())

    def run(self, name: str) -> RunFolder:
        """`name` is as in the record."""
        path = self.path / name
        if path.resolve() != self.path.resolve() / name:
            raise InputError(f"{path} is behind a link, and a search deletes its trials' weights.")
        return RunFolder(path)


def search_under_way(run: RunFolder) -> Path | None:
    """The unfinished search of which `run` is a trial, if any."""
    trials = run.path.resolve().parent
    is_trial = trials.name == TRIALS and SearchFolder(trials.parent).exists
    return trials.parent if is_trial and not (trials.parent / RESULT).exists() else None


class SearchClock:
    """A minute counts once, however many workers spend it, and not while none is running."""

    def __init__(self, folder: SearchFolder, started: float) -> None:
        """`started` is by `time.monotonic`."""
        self._folder, self._counted = folder, started

    def spent(self) -> float:
        with self._folder.changing_state() as state:
            own, self._counted = time.monotonic() - self._counted, time.monotonic()
            since_any = time.time() - state.counted_at
            state.spent += own if since_any < 0 else min(own, since_any)  # A clock may be set back.
            state.counted_at = time.time()
            return state.spent
