"""The paragraph of a system prompt that shows a database's tables."""

import re

from etude.checkers.code.sql.workers import Database

OPENING = "Reply with only a SQLite query. The tables are:"
MAX_SCHEMA = 20_000
"""Characters."""
SHOWN_SHARE = 0.8
_PARAGRAPH = re.compile(rf"{re.escape(OPENING)}(?:\n[^\n]+)*")
_CREATE = re.compile(r"\bcreate\s+(?:table|view)\b[^;]*", re.IGNORECASE)
_LINE = re.compile(r'^"?([^("\n]+)"?\("?(\w+)', re.MULTILINE)


def schema_of(database: Database) -> str:
    """Of a script, its own statements, since it is run only in the sandbox."""
    if isinstance(database, str):
        return "\n".join(" ".join(statement.split()) for statement in _CREATE.findall(database))
    return database.schema


def is_shown(schema: str, prompt: str) -> bool:
    """Whether a prompt defines tables, perhaps only those that it needs, or has most names."""
    prompt, schema = prompt.lower(), schema.lower()
    if "create table" in prompt:
        return True
    if any(f"{table}({column}" in prompt for table, column in _LINE.findall(schema)):
        return True
    names = set(re.findall(r"\w+", schema))
    return len(names.intersection(re.findall(r"\w+", prompt))) >= SHOWN_SHARE * len(names)


def paragraph_in(system: str | None) -> str:
    found = _PARAGRAPH.search(system or "")
    return found[0] if found else ""


def with_schema(system: str | None, schema: str) -> str:
    """In place of any that it showed."""
    paragraph = f"{OPENING}\n{schema}"
    if system and (earlier := paragraph_in(system)):
        return system.replace(earlier, paragraph)
    return "\n\n".join(filter(None, [system, paragraph]))
