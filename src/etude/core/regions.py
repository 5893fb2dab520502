"""Named regions of an image, as answers and replies spell them, and how far two overlap."""

import base64
import io
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from etude.core.images import Image, data_in, is_data_url

if TYPE_CHECKING:
    import PIL.Image

MAX_REGIONS, MAX_CORNERS, MAX_COORDINATE = 500, 2000, 1e6
RASTER_SIDE = 1024
"""Masks that reach further are compared on a smaller copy. Polygons, in any units, fill it."""
_NAMES = {"label": "label", "box": "box", "bbox_2d": "box", "polygon": "polygon", "mask": "mask"}

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Region:
    """
    Attributes:
        labels: Its names, of which any may be given.
        box: Left, top, right and bottom. If none was given, the box around its finer shape.
        polygon: x and y in turn.
        mask: An image's file, which is black or transparent outside the region.
    """

    labels: tuple[str, ...]
    box: Box
    polygon: tuple[float, ...] = ()
    mask: bytes = b""

    @classmethod
    def of(cls, item: Any) -> Self:
        """Raises `ValueError`, with the cause in words."""
        given = _known_keys(item)
        labels = given.get("label")
        labels = labels if isinstance(labels, list) else [labels]
        if not (labels and all(isinstance(label, str | int) for label in labels)):
            raise ValueError("each region must be an object with a label")
        polygon = _numbers(given.get("polygon", []))
        if polygon and (len(polygon) % 2 or not 3 <= len(polygon) / 2 <= MAX_CORNERS):
            raise ValueError(f"a polygon must list x and y of 3 to {MAX_CORNERS:,} corners")
        mask = _file_of(given["mask"]) if "mask" in given else b""
        around_mask = _bitmap(mask).getbbox() if mask else None
        if "box" in given:
            box = _numbers(given["box"])
        elif polygon:
            box = (min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2]))
        elif mask:
            box = around_mask or (0, 0, 0, 0)
        else:
            raise ValueError("each region needs the key box, as [x1, y1, x2, y2], polygon or mask")
        if len(box) != 4:
            raise ValueError("a box must be four numbers, as [x1, y1, x2, y2]")
        return cls(tuple(map(str, labels)), (box[0], box[1], box[2], box[3]), polygon, mask)

    @property
    def area(self) -> float:
        """Of its box. It is 0 if the corners are the wrong way round."""
        left, top, right, bottom = self.box
        return max(0, right - left) * max(0, bottom - top)

    @property
    def is_box(self) -> bool:
        return not (self.polygon or self.mask)

    def as_dict(self, *, keeps_mask: bool = True) -> dict[str, Any]:
        spelled: dict[str, Any] = {"label": list(self.labels)}
        if len(self.labels) == 1:
            spelled["label"] = self.labels[0]
        spelled |= {"polygon": list(self.polygon)} if self.polygon else {"box": list(self.box)}
        if self.mask and keeps_mask:
            spelled["mask"] = f"data:image/*;base64,{base64.b64encode(self.mask).decode()}"
        return spelled

    def overlap(self, other: "Region") -> float:
        """Intersection over union. If either is only a box, that of their boxes."""
        import numpy as np

        corners = list(zip(self.box, other.box, strict=True))
        left, top = max(corners[0]), max(corners[1])
        shared = max(0, min(corners[2]) - left) * max(0, min(corners[3]) - top)
        if not shared:
            return 0.0
        if self.is_box or other.is_box:
            return shared / (self.area + other.area - shared)
        width, height = max(corners[2]), max(corners[3])
        scale = RASTER_SIDE / max(width, height, 1e-9)
        if self.mask or other.mask:
            scale = min(1.0, scale)
        size = (max(1, math.ceil(width * scale)), max(1, math.ceil(height * scale)))
        one, two = (np.asarray(region.drawn(size, scale)) for region in (self, other))
        return float((one & two).sum() / max(1, (one | two).sum()))

    @property
    def mask_size(self) -> tuple[int, int]:
        return self._pixels.size

    @cached_property
    def _pixels(self) -> "PIL.Image.Image":
        return _bitmap(self.mask)

    def drawn(self, size: tuple[int, int], scale: float) -> "PIL.Image.Image":
        """Its polygon or mask, times `scale`, in an image of this `size`."""
        import PIL.Image
        import PIL.ImageDraw

        if self.mask:
            extent = (0, 0, size[0] / scale, size[1] / scale)
            return self._pixels.transform(size, PIL.Image.Transform.EXTENT, extent)
        canvas = PIL.Image.new("1", size)
        PIL.ImageDraw.Draw(canvas).polygon([number * scale for number in self.polygon], fill=1)
        return canvas


def regions_in(value: Any) -> list[Region]:
    """From a list of regions, or one alone. Raises `ValueError`."""
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_REGIONS:
        raise ValueError(f"it has {len(items):,} regions, and the limit is {MAX_REGIONS}")
    return list(map(Region.of, items))


def looks_like_regions(value: Any) -> bool:
    """By the keys of its first item."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    given = _known_keys(first)
    return given.pop("label", None) is not None and any(map(_may_be_shape, given.values()))


def _may_be_shape(value: Any) -> bool:
    """Not the cardboard of `"box": "cardboard"`, nor the truth of `"mask": true`."""
    if isinstance(value, str):
        return is_data_url(value) or len(re.findall(r"\d+", value)) >= 4
    return not isinstance(value, int | float)


def _known_keys(item: Any) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        return {}
    named = ((str(name).lower(), value) for name, value in item.items())
    return {_NAMES[name]: value for name, value in named if name in _NAMES and value is not None}


def _numbers(value: Any) -> tuple[float, ...]:
    is_list = isinstance(value, list | tuple)
    if not is_list or not all(type(n) in (int, float) and abs(n) <= MAX_COORDINATE for n in value):
        raise ValueError("a box or a polygon must be a flat list of numbers, up to a million")
    return tuple(int(number) if number == int(number) else number for number in value)


def _file_of(mask: Any) -> bytes:
    mask = mask.get("bytes") if isinstance(mask, Mapping) else mask
    if not (isinstance(mask, bytes) or (isinstance(mask, str) and is_data_url(mask))):
        raise ValueError("a mask must be an image, as bytes or a data URL")
    return mask if isinstance(mask, bytes) else data_in(mask)


def _bitmap(file: bytes) -> "PIL.Image.Image":
    """What is not black or, if part of the image is transparent, what is not."""
    import numpy as np
    import PIL.Image
    import PIL.ImageOps

    is_lossy = Image.of(file).media_type == "image/jpeg"  # That also refuses a bad file.
    pixels = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(file)))
    if pixels.mode.startswith(("I", "F")):
        values = np.asarray(pixels)
    else:
        colours = np.asarray(pixels.convert("RGBA"))
        values = colours[..., :3].max(-1) if colours[..., 3].all() else colours[..., 3]
    return PIL.Image.fromarray(values > (values.max() / 2 if is_lossy else 0))
