"""Rows that are Python objects already."""

from collections.abc import Iterable, Mapping
from typing import Any

from etude.core.errors import InputError
from etude.tasks.table import Table


def read_objects(items: Any, source: str, unit: str = "item") -> Table:
    """From mappings, (prompt, answer) pairs or bare prompts; or a Dataset or a DataFrame."""
    if hasattr(items, "to_dict") and hasattr(items, "iloc"):
        items = items.to_dict("records")
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise InputError(
            f"{source} must be a file, a list of rows or one split of a data set, "
            f"not a {type(items).__name__}."
        )
    # A datasets.ClassLabel holds an index, and its name is the answer.
    features = getattr(items, "features", None) or {}
    classes = {name: f.names for name, f in features.items() if hasattr(f, "int2str")}
    table = Table(source, unit)
    for number, item in enumerate(items, 1):
        row = as_row(item, table.origin(number))
        for name, names in classes.items():
            row[name] = None if row[name] is None or row[name] < 0 else names[row[name]]
        table.add(number, row)
    return table


def as_row(item: Any, origin: str) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if isinstance(item, str):
        return {"prompt": item}
    if isinstance(item, list) and item and all(isinstance(part, Mapping) for part in item):
        return {"messages": item}
    if isinstance(item, tuple | list) and len(item) == 2:
        return {"prompt": item[0], "answer": item[1]}
    raise InputError(f"{origin} is not an object with named fields.")
