"""Rows that are Python objects already."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

from etude.core.errors import InputError
from etude.tasks.readers.features import Features, class_name
from etude.tasks.table import Table, check_rows


def is_series(items: Any) -> bool:
    return hasattr(items, "iloc") and getattr(items, "ndim", 0) == 1


def as_list(items: Any) -> list[Any]:
    """A missing value of a Series is a blank text."""
    return list(items.astype(object).where(items.notna(), "") if is_series(items) else items)


def read_objects(items: Any, source: str, unit: str = "item") -> Table:
    """From mappings, (prompt, answer) pairs or bare prompts; or a Dataset, DataFrame or Series."""
    if isinstance(items, Sized):
        check_rows(source, len(items))
    if is_series(items):
        items = as_list(items)
    elif hasattr(items, "to_dict") and hasattr(items, "iloc"):
        items = items.to_dict("records")
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise InputError(
            f"{source} must be a file, a list of rows or one split of a data set, "
            f"not a {type(items).__name__}."
        )
    items = _with_image_files(items)
    # A datasets.ClassLabel holds an index, and its name is the answer.
    features = getattr(items, "features", None) or {}
    classes = {name: f.names for name, f in features.items() if hasattr(f, "int2str")}
    table = Table(source, unit, pads_objects=bool(features))
    for number, item in enumerate(items, 1):
        row = as_row(item, table.origin(number))
        for name, names in classes.items():
            row[name] = class_name(row[name], names)
        table.add(number, row)
    if hasattr(features, "to_dict"):
        inner = Features({n: f for n, f in features.to_dict().items() if n not in classes})
        inner.show_classes(table)
        table.json_columns = inner.json_columns()
    return table


def _with_image_files(items: Any) -> Any:
    """A `datasets.Dataset` would decode its images, which takes many times their files' memory."""
    for name, feature in (getattr(items, "features", None) or {}).items():
        inner: Any = getattr(feature, "feature", None)
        if type(feature).__name__ == "Image":
            items = items.cast_column(name, replace(feature, decode=False))
        elif type(inner).__name__ == "Image":
            items = items.cast_column(name, type(feature)(replace(inner, decode=False)))
    return items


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
