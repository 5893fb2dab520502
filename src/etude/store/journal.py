"""What a factory has settled so far, so that it can go on after a kill."""

import json
from pathlib import Path
from typing import Any

from etude.store.files import writing
from etude.store.sqlite import connect

FORMAT = 1
SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL)"


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._connection = path, connect(path, SCHEMA, FORMAT)

    def close(self) -> None:
        self._connection.close()

    def is_empty(self) -> bool:
        return self._connection.execute("SELECT 1 FROM entries").fetchone() is None

    def get(self, key: str) -> Any:
        row = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        text = json.dumps(value, default=str)
        with writing(self._path), self._connection:
            self._connection.execute("INSERT OR REPLACE INTO entries VALUES (?,?)", (key, text))
