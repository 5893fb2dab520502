"""Runs inside the sandbox: says whether a query gives the rows of the reference, on SQLite."""

import json
import sqlite3
import sys
from collections import Counter
from typing import Any

READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, 31, 33)  # Also functions and recursion.


def rows(database: sqlite3.Connection, query: str, most: int) -> "list[tuple[Any, ...]]":
    """Sums in another order differ in their last digits."""
    found = database.execute(query).fetchmany(most)
    return [tuple(float(f"{v:.10g}") if isinstance(v, float) else v for v in row) for row in found]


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
    database.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
    )
    if not (expected := rows(database, job["reference"], 2**31 - 1)):
        sys.exit("the reference gives no rows, as any query that finds nothing would")
    print("ready", flush=True)
    found = rows(database, job["query"], len(expected) + 1)
    print(
        "same"
        if (found == expected if job["ordered"] else Counter(found) == Counter(expected))
        else "other"
    )


if __name__ == "__main__":
    main()
