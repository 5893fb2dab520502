"""Paths as users type them."""

import os
from pathlib import Path


def as_path(name: str | os.PathLike[str]) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it leaves an unknown `~name` as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111
