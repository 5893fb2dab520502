"""A column of answers that are regions of an image."""

import json
from collections.abc import Mapping
from typing import Any

from etude.core.regions import looks_like_regions, regions_in
from etude.core.text import spelled_list
from etude.tasks.cells import as_plain


def _parsed(cell: Any) -> Any:
    """Text is JSON, or Python's spelling, which pandas writes to a CSV file."""
    try:
        value = spelled_list(_without_numpy(cell))
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return cell


def _without_numpy(value: Any) -> Any:
    value = as_plain(value)
    if isinstance(value, Mapping):
        return {name: _without_numpy(inner) for name, inner in value.items()}
    return list(map(_without_numpy, value)) if isinstance(value, list | tuple) else value


def has_regions(cell: Any) -> bool:
    return looks_like_regions(_parsed(cell))


def as_answers(cell: Any, *, keeps_masks: bool) -> list[str]:
    """Without keys such as an id or an area, which a model should not be taught. An empty list is
    an answer: that there is nothing to find."""
    value = _parsed(cell)
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    regions = [region.as_dict(keeps_mask=keeps_masks) for region in regions_in(value)]
    return [json.dumps(regions, ensure_ascii=False)]
