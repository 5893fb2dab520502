"""Which model an adapter's folder was trained on."""

import json
import os
from pathlib import Path

from etude.core.errors import InputError

CONFIG = "adapter_config.json"
MAX_STACKED = 16


def stack_of(name: str) -> list[str]:
    """The whole model at the bottom, and then each adapter on it. For a whole model, only that."""
    names = [name]
    while _is_adapter(names[0]):
        path = Path(names[0], CONFIG)
        try:
            base = json.loads(path.read_bytes())["base_model_name_or_path"]
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            base = None
        if not (base and isinstance(base, str)):
            raise InputError(f"{path} does not name the model that the adapter belongs to.")
        if os.path.isabs(base) and not os.path.isdir(base):  # noqa: PTH112, PTH117
            raise InputError(
                f"The adapter {names[0]} belongs to {base}, which is not here. Name that model's "
                f"place in {CONFIG}, or use an export --to merged."
            )
        if len(names) > MAX_STACKED:
            raise InputError(f"{name} lies on more than {MAX_STACKED} other adapters.")
        names.insert(0, base)
    return names


def _is_adapter(name: str) -> bool:
    has = {file: os.path.isfile(Path(name, file)) for file in (CONFIG, "config.json")}  # noqa: PTH113
    return has[CONFIG] and not has["config.json"]
