"""Runs inside the sandbox: prints a digest of the reference's rows, and then of the query's.

etude compares the two. The first has left this process before the query runs.
"""

import hashlib
import json
import sqlite3
import sys
from typing import Any

READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, 31, 33)  # Also functions and recursion.
HIDDEN = ("sqlite_stmt", "fts3_tokenizer", "load_extension")
"""They would show the reference's text, or run other code than SQL."""


def rows(database: sqlite3.Connection, query: str, most: int) -> "list[tuple[Any, ...]]":
    """Sums in another order differ in their last digits."""
    found = database.execute(query).fetchmany(most)
    return [tuple(float(f"{v:.10g}") if isinstance(v, float) else v for v in row) for row in found]


def digest(found: "list[tuple[Any, ...]]", is_ordered: bool) -> str:
    """1.0 and 1 have the same."""
    lines = [
        ascii([int(v) if isinstance(v, float) and v.is_integer() else v for v in row])
        for row in found
    ]
    return hashlib.sha256("\n".join(lines if is_ordered else sorted(lines)).encode()).hexdigest()


def authorise(action: int, *names: object) -> int:
    is_hidden = any(str(name).lower() in HIDDEN for name in names[:2])
    return sqlite3.SQLITE_OK if action in READING and not is_hidden else sqlite3.SQLITE_DENY


def main() -> None:
    job = json.load(sys.stdin)
    if job["script"]:
        database = sqlite3.connect(":memory:")
        database.executescript(job["script"])
    else:
        database = sqlite3.connect("file:data.sqlite?immutable=1", uri=True)
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    quoted = (name.replace('"', '""') for (name,) in tables)
    if not any(rows(database, f'SELECT 1 FROM "{name}"', 1) for name in quoted):
        sys.exit("the database has no rows, so a constant would match any count")
    database.set_authorizer(authorise)
    if not (expected := rows(database, job["reference"], 2**31 - 1)):
        sys.exit("the reference gives no rows, as any query that finds nothing would")
    print(digest(expected, job["ordered"]), flush=True)
    print(digest(rows(database, job["query"], len(expected) + 1), job["ordered"]))


if __name__ == "__main__":
    main()
