"""What this user has approved: a private file for each thing, outside any run folder."""

import hashlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from etude.core.errors import newer_format
from etude.core.paths import data_home

FORMAT = 1


@dataclass(frozen=True)
class Approval:
    """
    Attributes:
        what: In words, for a person who reads the file.
        digest: Of the code that was approved. None for the user's own, which they may edit.
    """

    what: str
    digest: str | None


def _path(key: tuple[str, ...]) -> Path:
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return data_home() / "approved" / f"{name}.json"


def find(key: tuple[str, ...]) -> Approval | None:
    """A file that cannot be read approves nothing."""
    path = _path(key)
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise newer_format(path, content["format"], FORMAT)
        return Approval(content["what"], content["digest"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def save(key: tuple[str, ...], approval: Approval) -> None:
    """Several processes may do so at once."""
    path = _path(key)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        json.dump({"format": FORMAT, **asdict(approval)}, file, indent=2)
    Path(partial).replace(path)
