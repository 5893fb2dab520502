"""Tells a SQL query from the rows that one gives, for reading tasks and for checking them."""

import re

QUERY_COLUMNS = ("query", "sql", "sql_query", "gold_query", "gold_sql", "reference_query")
ROW_COLUMNS = ("rows", "result", "results", "expected_rows", "expected_result")
_STATEMENT = re.compile(
    r"(?:[\s(]|--[^\n]*+|/\*.*?\*/)*+"
    r"(?:select\b|values\s*+\(|with\s.{1,2000}?\bas\s*+(?:not\s++)?(?:materialized\s*+)?\("
    r"|(?:insert|replace)\s++(?:or\s++\w++\s++)?into\s|update\s++\S++\s++set\s|delete\s++from\s"
    r"|(?:create|drop|alter)\s++(?:table|view|index)\s)",
    re.IGNORECASE | re.DOTALL,
)


def is_query(value: object) -> bool:
    """Whether it is text that begins as a statement does, or has a fenced block."""
    if not isinstance(value, str) or value.startswith(("[", "{")):
        return False
    return "```" in value or _STATEMENT.match(value) is not None
