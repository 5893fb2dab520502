"""What a factory has decided so far, so that it can go on after a kill."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, InputError
from etude.core.text import shortened
from etude.store.files import writing
from etude.store.sqlite import connect

FORMAT = 1
SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL)"
_NO_DAMAGE = tuple(f"SQLITE_{n}" for n in ("BUSY", "CANTOPEN", "FULL", "IOERR", "READONLY"))


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reading():
            if path.exists():
                with closing(sqlite3.connect(path, timeout=60)) as connection:
                    (found,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
                if found != "ok":
                    raise sqlite3.DatabaseError(found.rpartition("\n")[2])
        self._connection = connect(path, SCHEMA, FORMAT)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NO_DAMAGE):
                raise EtudeError(f"Cannot read {self._path}: {error}.") from None
            raise InputError(
                f"{self._path} is damaged ({shortened(str(error), 100)}). Remove it, and the same "
                "command verifies the candidates again. The model's stored replies are used again."
            ) from None

    def close(self) -> None:
        self._connection.close()

    def is_empty(self) -> bool:
        with self._reading():
            return self._connection.execute("SELECT 1 FROM entries").fetchone() is None

    def get(self, key: str) -> Any:
        with self._reading():
            found = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key,))
            row = found.fetchone()
            return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        text = json.dumps(value, default=str)
        with writing(self._path), self._connection:
            self._connection.execute("INSERT OR REPLACE INTO entries VALUES (?,?)", (key, text))
