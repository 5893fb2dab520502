"""A column of answers that are regions of an image."""

import json
from typing import Any

from etude.core.regions import looks_like_regions, regions_in
from etude.tasks.cells import as_plain


def _parsed(cell: Any) -> Any:
    value = as_plain(cell)
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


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
