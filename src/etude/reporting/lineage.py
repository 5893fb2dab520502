"""Each evolved text, as a change to its first parent."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

MOST_SHOWN, ALIKE = 300, 0.3


def changes(old: str, new: str) -> list[tuple[str, str]]:
    """Runs of words, each `same`, `removed` or `added`. A wholly new text is shown plain."""
    a, b = (re.findall(r"\S+\s*", text + " ") for text in (old, new))
    matcher, runs = SequenceMatcher(None, a, b), []
    if matcher.ratio() < ALIKE:
        return [("same", new)]
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind == "equal":
            runs.append(("same", b[new_start:new_end]))
        else:
            runs += [("removed", a[old_start:old_end]), ("added", b[new_start:new_end])]
    return [(kind, "".join(words)) for kind, words in runs if words]


def lineage_rows(versions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """All that were kept, and the latest of the rest."""
    rows = []
    for version in versions:
        if version["fate"] == "kept" or version["number"] >= len(versions) - MOST_SHOWN:
            parents = version["parents"]
            parent_text = versions[parents[0]]["text"] if parents else ""
            rows.append({**version, "changes": changes(parent_text, version["text"])})
    return rows
