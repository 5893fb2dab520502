"""The small SQLite files beside a run's store."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etude.core.errors import EtudeError, InputError, newer_format
from etude.core.files import writing
from etude.core.text import shortened

_NO_DAMAGE = tuple(f"SQLITE_{n}" for n in ("BUSY", "CANTOPEN", "FULL", "IOERR", "READONLY"))


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Turns a failure to read into a message. `advice` is for a file that is damaged."""
    try:
        yield
    except (sqlite3.DatabaseError, ValueError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NO_DAMAGE):
            raise EtudeError(f"Cannot read {path}: {error}.") from None
        raise InputError(f"{path} is damaged ({shortened(str(error), 100)}). {advice}") from None


def make_private(path: Path) -> None:
    """Makes the file if need be, for its owner alone. SQLite gives new journals the same mode."""
    with writing(path):
        path.touch(mode=0o600)
        for suffix in ("", "-wal", "-shm", "-journal"):
            with suppress(FileNotFoundError):
                path.with_name(path.name + suffix).chmod(0o600)


def connect(path: Path, schema: str, version: int) -> sqlite3.Connection:
    """Makes the file if need be. What is committed survives the process being killed."""
    with writing(path):
        connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found not in (0, version):
            connection.close()
            raise newer_format(path, found, version)
        if not found:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(
                f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
            )
        connection.execute("PRAGMA synchronous = NORMAL")
    return connection
