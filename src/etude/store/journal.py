"""What a factory has decided so far, so that it can go on after a kill."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from etude.core.files import writing
from etude.store.sqlite import connect, reading

FORMAT = 1
SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL)"
IF_DAMAGED = (
    "Remove it, and the same command verifies the candidates again. The model's stored replies are "
    "used again."
)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        with reading(self._path, IF_DAMAGED):
            if path.exists():
                with closing(sqlite3.connect(path, timeout=60)) as connection:
                    (found,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
                if found != "ok":
                    raise sqlite3.DatabaseError(found.rpartition("\n")[2])
        self._connection = connect(path, SCHEMA, FORMAT)

    def close(self) -> None:
        self._connection.close()

    def is_empty(self) -> bool:
        with reading(self._path, IF_DAMAGED):
            return self._connection.execute("SELECT 1 FROM entries").fetchone() is None

    def get(self, key: str) -> Any:
        with reading(self._path, IF_DAMAGED):
            found = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key,))
            row = found.fetchone()
            return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        text = json.dumps(value, default=str)
        with writing(self._path), self._connection:
            self._connection.execute("INSERT OR REPLACE INTO entries VALUES (?,?)", (key, text))
