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
    for kind, i, j, k, m in matcher.get_opcodes():
        pair = [("removed", a[i:j]), ("added", b[k:m])]
        runs += [("same", b[k:m])] if kind == "equal" else pair
    return [(kind, "".join(words)) for kind, words in runs if words]


def lineage_rows(versions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """All that were kept, and the latest of the rest."""
    shown = [
        v for v in versions if v["fate"] == "kept" or v["number"] >= len(versions) - MOST_SHOWN
    ]
    return [
        {
            **v,
            "changes": changes(
                versions[v["parents"][0]]["text"] if v["parents"] else "", v["text"]
            ),
        }
        for v in shown
    ]
