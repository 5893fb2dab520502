"""The small SQLite files beside a run's store."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from etude.core.errors import newer_format
from etude.store.files import writing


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
