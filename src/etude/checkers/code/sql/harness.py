"""Runs inside the sandbox, on the standard library alone, and answers each query with its rows.

Each line that comes in or goes out is a JSON object. Expected rows never come in. A connection
can only read, and keeps no statement, so no query bears on a later one.
"""

from __future__ import annotations

import json
import random
import sqlite3
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

FILE = "data.sqlite"
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, 31, 33)  # Also functions and recursion.
DENIED = ("sqlite_stmt", "fts3_tokenizer", "load_extension", "random", "randomblob")
"""They would show another query's text, run other code than SQL, or make a verdict vary."""
LEAST_STEPS, STEPS_PER_ROW = 200_000, 200
"""Of SQLite's virtual machine, for each second of the time limit."""
STEPS_PER_LOOK = 1000
MAX_VALUE = 2**25
MAX_VARIED_ROWS, MAX_VARIED_BYTES = 100_000, 2**25


def connect(address: str) -> sqlite3.Connection:
    connection = sqlite3.connect(address, uri=True, isolation_level=None, cached_statements=0)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column(connection: sqlite3.Connection, query: str, *values: str) -> list[Any]:
    return [row[0] for row in connection.execute(query, values)]


def count_rows(connection: sqlite3.Connection) -> int:
    total = 0
    for table in column(connection, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        with suppress(sqlite3.OperationalError):  # It needs an extension.
            total += column(connection, f"SELECT count(*) FROM {quoted(table)}")[0]
    return total


def variant_of(original: sqlite3.Connection, seed: int) -> sqlite3.Connection:
    """A copy with the same schema and no new values. With an odd seed, the numbers of each column
    change rows, unless they are keys. With an even one, a third of the rows are gone, except from
    tables that a foreign key refers to."""
    copy, draw = connect(":memory:"), random.Random(seed)
    original.backup(copy)
    copy.execute("PRAGMA ignore_check_constraints = ON")
    for trigger in column(copy, "SELECT name FROM sqlite_master WHERE type = 'trigger'"):
        copy.execute(f"DROP TRIGGER {quoted(trigger)}")
    named = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE ?"
    own = ("sqlite_", *(f"{name}_" for name in column(copy, named, "CREATE VIRTUAL%")))
    tables = [name for name in column(copy, named, "CREATE TABLE%") if not name.startswith(own)]
    parents = 'SELECT lower("table") FROM pragma_foreign_key_list(?)'
    referred_to = {parent for table in tables for parent in column(copy, parents, table)}

    for table in tables:
        names = column(copy, "SELECT name FROM pragma_table_info(?)", table)
        listed = ", ".join(map(quoted, names))
        rows = copy.execute(f"SELECT {listed} FROM {quoted(table)}").fetchall()
        if seed % 2:
            keys = column(copy, "SELECT name FROM pragma_table_info(?) WHERE pk", table)
            keys += column(copy, 'SELECT "from" FROM pragma_foreign_key_list(?)', table)
            rows = with_shuffled_numbers(rows, [name in keys for name in names], draw)
        elif table.lower() not in referred_to:
            rows = [row for row in rows if draw.random() < 2 / 3]
        copy.execute(f"DELETE FROM {quoted(table)}")
        places = ", ".join("?" * len(names))
        copy.executemany(f"INSERT OR IGNORE INTO {quoted(table)}({listed}) VALUES ({places})", rows)
    return copy


def with_shuffled_numbers(rows: list[Any], are_keys: list[bool], draw: random.Random) -> list[Any]:
    columns = [[row[place] for row in rows] for place in range(len(are_keys))]
    for place, values in enumerate(columns):
        # Dates, and numbers that are kept as text, begin with a digit.
        is_numeric = all(str(value).lstrip("-")[:1].isdigit() for value in values if value)
        if is_numeric and not are_keys[place]:
            draw.shuffle(values)
    return [[values[place] for values in columns] for place in range(len(rows))]


def authorise(action: int, *names: object) -> int:
    is_denied = any(str(name).lower() in DENIED for name in names[:2])
    if action == sqlite3.SQLITE_READ:  # A column may have any name.
        is_denied = str(names[0]).lower() == "sqlite_stmt"
    if action == sqlite3.SQLITE_PRAGMA and names[:2] == ("data_version", None):
        return sqlite3.SQLITE_OK  # Full-text search asks for it.
    return sqlite3.SQLITE_OK if action in READING and not is_denied else sqlite3.SQLITE_DENY


@lru_cache(16)
def opened(script: str, variant: int) -> tuple[sqlite3.Connection, int]:
    """A connection that can only read, and the number of rows of the original database."""
    if script:
        connection = connect(":memory:")
        connection.executescript(script)
    else:
        has_log = Path(f"{FILE}-wal").exists()
        connection = connect(f"file:{FILE}?{'mode=ro' if has_log else 'immutable=1'}")
    if not (size := count_rows(connection)):
        raise ValueError("it has no rows, so a constant would match any count")
    if variant:
        measure = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if size > MAX_VARIED_ROWS or column(connection, measure)[0] > MAX_VARIED_BYTES:
            raise ValueError("it is too large to vary")
        connection = variant_of(connection, variant)
        count_rows(connection)
    # The first use of a virtual table sets it up, which the authorizer would forbid.
    with suppress(sqlite3.OperationalError):
        connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')").fetchall()
    if hasattr(connection, "setlimit"):  # From Python 3.11.
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE)
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(authorise)
    return connection, size


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """For a `Request`, the fields of a `Result`."""
    query, steps, limit = request["query"], 0, float("inf")

    def is_over_limit() -> bool:
        nonlocal steps
        steps += STEPS_PER_LOOK
        return steps > limit

    trouble = "the database cannot be used"
    try:
        connection, size = opened(request["script"], request["variant"])
        if request["least_steps"] is not None:
            usual = request["seconds"] * max(LEAST_STEPS, STEPS_PER_ROW * size)
            limit = max(usual, request["least_steps"])
        connection.set_progress_handler(is_over_limit, STEPS_PER_LOOK)
        trouble = "it does not compile"
        program = connection.execute(f"EXPLAIN {query}").fetchall()
        trouble, steps = "it fails", 0
        cursor = connection.execute(query)
        rows = cursor.fetchmany(request["most_rows"])
        cursor.close()
    except (sqlite3.Error, sqlite3.Warning, ValueError, MemoryError) as error:
        if steps > limit:
            return {"trouble": f"it went over its limit of {limit:,.0f} steps"}
        if isinstance(error, MemoryError):
            return {"trouble": "it went over its limit of memory"}
        if str(error) == "not authorized":
            return {"trouble": "it may only read"}
        return {"trouble": f"{trouble}: {str(error)[:200].rstrip('.')}"}
    reads_table = any(step[1] in ("OpenRead", "ReopenIdx", "VOpen") for step in program)
    return {"rows": rows, "steps": steps, "reads_table": reads_table}


def main() -> None:
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line)), default=bytes.hex), flush=True)


if __name__ == "__main__":
    main()
