"""What a strategy asks of a model that has learned PANORAMA's mask selector."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from etude.core.errors import InputError
from etude.core.regions import Region, regions_in
from etude.core.sampling import Request
from etude.core.task import Task

SELECTOR_FILE = "selector.safetensors"
MARK, NO_PHRASES = "<SEG>", "Nothing."
OVERHANG = 1.1
"""A box that reaches further, as a multiple of the image's side, is in other units."""


@dataclass(frozen=True, kw_only=True)
class RegionsRequest(Request):
    """Each reply's text is the JSON of the regions that its phrases select in the last image. Its
    ids are those of the phrases."""


def by_phrase(task: Task) -> dict[str, list[Region]]:
    """Its references, by their first labels in alphabetical order."""
    found: dict[str, list[Region]] = {}
    for region in regions_in(json.loads(task.answers[0])):
        found.setdefault(region.labels[0], []).append(region)
    return dict(sorted(found.items()))


def require_selectable(task: Task) -> None:
    try:
        references = by_phrase(task)
        width, height = task.images[-1].size
    except (ValueError, IndexError, RecursionError):
        raise InputError(
            f"{task.origin}: panorama needs an image, and its regions as the answer."
        ) from None
    for phrase, regions in references.items():
        if MARK in phrase:
            raise InputError(f"{task.origin}: a label holds {MARK}, with which panorama ends each.")
        for region in regions:
            if region.mask and region.mask_size != (width, height):
                raise InputError(
                    f"{task.origin}: a mask of {region.mask_size[0]} by {region.mask_size[1]} is "
                    f"not of its image's size, {width} by {height}."
                )
        for *_, right, bottom in (region.box for region in regions):
            is_outside = right > OVERHANG * width or bottom > OVERHANG * height
            if is_outside or max(right, bottom) <= 1:
                raise InputError(
                    f"{task.origin}: a region ends at {right:g}, {bottom:g} in an image of {width} "
                    f"by {height}. panorama needs regions in the image's pixels."
                )


def with_marks(phrases: Iterable[str]) -> str:
    """The reply that the model is taught."""
    return "\n".join(f"{phrase} {MARK}" for phrase in phrases) or NO_PHRASES


def phrases_in(reply: str) -> list[str]:
    """One for each mark."""
    return [before.strip() for before in reply.split(MARK)[:-1]]
