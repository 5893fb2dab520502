"""A user's SQLite file: whether it is sound, what tables it has, and whether it has changed."""

import hashlib
import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from etude.core.errors import InputError
from etude.core.paths import as_path

MAX_DATABASE = 2**28
_UNREADABLE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)


@dataclass(frozen=True)
class DatabaseFile:
    """Equal only for one file in one state.

    Attributes:
        paths: The file, and any write-ahead log, which holds its latest changes.
        stamps: The size and the time of each.
    """

    paths: tuple[Path, ...]
    stamps: tuple[tuple[int, int], ...]

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.stamps)

    @property
    def schema(self) -> str:
        """A line for each table and view, as in `city(name, land -> country.code)`."""
        return _schema(self)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            with path.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()


def database_at(name: str) -> DatabaseFile:
    """Raises `ValueError`, with words that follow the file's name, if it cannot be used."""
    try:
        path = as_path(name).resolve()
        if not path.is_file():
            raise ValueError("does not exist")
        log = Path(f"{path}-wal")
        paths = (path, log) if log.is_file() and log.stat().st_size else (path,)
        stats = [each.stat() for each in paths]
        database = DatabaseFile(paths, tuple((stat.st_size, stat.st_mtime_ns) for stat in stats))
        if database.size > MAX_DATABASE:
            raise ValueError(f"is over {MAX_DATABASE // 2**20} MB, which is the limit")
        if not database.schema:
            raise ValueError("has no tables")
    except (OSError, sqlite3.Error) as error:
        raise ValueError(f"cannot be read as a SQLite database: {error}") from None
    return database


def given_database(name: str) -> DatabaseFile:
    """The one of `--database`."""
    try:
        return database_at(name)
    except ValueError as error:
        raise InputError(f"--database {name} {error}.") from None


@lru_cache(1024)
def _schema(database: DatabaseFile) -> str:
    # An immutable file gets no side files, so it may lie in a read-only folder.
    mode = "immutable=1" if len(database.paths) == 1 else "mode=ro"
    with closing(sqlite3.connect(f"{database.paths[0].as_uri()}?{mode}", uri=True)) as connection:
        connection.execute("PRAGMA trusted_schema = OFF")
        _require_sound(connection)
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        lines = []
        for (table,) in connection.execute(query).fetchall():
            with suppress(sqlite3.OperationalError):  # It needs an extension, or a lost table.
                if not table.startswith("sqlite_"):
                    lines.append(_described(connection, table))
        return "\n".join(lines)


def _require_sound(connection: sqlite3.Connection) -> None:
    """A row that breaks a constraint can still be read, and so can a table beside one that needs
    an application's own collation."""
    try:
        (report,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF in _UNREADABLE:
            raise
    else:
        if report.startswith("***"):
            raise ValueError(f"is damaged: {report.splitlines()[-1]}")


def _described(connection: sqlite3.Connection, table: str) -> str:
    def shown(name: str) -> str:
        """As a query must write it."""
        if re.fullmatch(r"\w+", name):
            with suppress(sqlite3.OperationalError):  # It is a keyword, or begins with a digit.
                connection.execute(f"SELECT 1 AS {name}")
                return name
        return '"' + name.replace('"', '""') + '"'

    targets = {}
    keys = 'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)'
    for column, other, target in connection.execute(keys, [table]).fetchall():
        targets[column] = f" -> {shown(other)}.{shown(target)}" if target else f" -> {shown(other)}"
    query = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1"
    names = [name for (name,) in connection.execute(query, [table]).fetchall()]
    columns = ", ".join(shown(name) + targets.get(name, "") for name in names)
    return f"{shown(table)}({columns})"
