"""What an audit reports."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class DoubtedLabel:
    """A row whose label may be wrong.

    Attributes:
        origin: The file and line.
        prompt: The row's prompt.
        field: The field of a JSON answer that holds the label, such as "intent". Otherwise empty.
        label: The label that the row has.
        likely: The label that its text suggests; for a label used once, one of a near spelling.
        confidence: The estimated chance that `label` is wrong. A label used once has none.
    """

    origin: str
    prompt: str
    field: str
    label: str
    likely: str | None
    confidence: float | None


@dataclass(frozen=True)
class Finding:
    """One thing that an audit found.

    Attributes:
        severity: An "error" would make training or its measurement misleading.
        kind: A stable name, such as "near_miss" or "test_overlap".
        message: What it is and what to do, with an example.
        count: How many of the `tried` tasks have it.
        tried: How many tasks were looked at for it.
        rows: For "suspect_labels" and "labels_used_once", all the rows, the likeliest faults first.
    """

    severity: Severity
    kind: str
    message: str
    count: int
    tried: int
    rows: list[DoubtedLabel] = field(default_factory=list, hash=False)
