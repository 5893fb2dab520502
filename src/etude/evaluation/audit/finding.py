"""What an audit reports."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    """One thing that an audit found.

    Attributes:
        severity: An "error" would make training or its measurement misleading.
        kind: A stable name, such as "near_miss" or "test_overlap".
        message: What it is and what to do, with an example.
        count: How many of the `tried` tasks have it.
        tried: How many tasks were looked at for it.
    """

    severity: Severity
    kind: str
    message: str
    count: int
    tried: int
