"""Opens the runs of the earliest trainer, which say format 1 and lack some of what that has."""

import sqlite3
from typing import Any

COPY = """
INSERT INTO attempts
SELECT id, phase, step, split, task,
    SUM(sample = 0) OVER (PARTITION BY phase, step, set_aside ORDER BY id) - 1,
    sample, reply, outcome, score, extracted, reason, set_aside
FROM old_attempts;
INSERT INTO completions
SELECT c.*, length(p.ids) / 4, length(c.ids) / 4
FROM old_completions c JOIN prompts p ON p.id = c.prompt;
"""


def upgrade_store(connection: sqlite3.Connection, schema: str) -> None:
    """In one transaction, to `schema`. Any other store is left as it is."""
    if "place" in [column[1] for column in connection.execute("PRAGMA table_info(attempts)")]:
        return
    aside = "".join(
        f"CREATE TEMP TABLE old_{name} AS SELECT * FROM {name}; DROP TABLE {name};"
        for name in ("completions", "attempts")
    )
    lacking = schema.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS")
    connection.executescript(f"BEGIN IMMEDIATE; {aside} {lacking} {COPY} COMMIT")


def whole_record(record: dict[str, Any]) -> dict[str, Any]:
    if "kind" in record or "plan" not in record:
        return record
    return {"kind": "train", "audit": [], "fields_stored": True, "checker_files": ""} | record


def whole_result(result: dict[str, Any]) -> dict[str, Any]:
    if "best_step" in result or "steps" not in result:
        return result
    verdict = "Trained. This run recorded no verdict."
    return {"best_step": len(result["steps"]), "validation": {}, "verdict": verdict} | result
