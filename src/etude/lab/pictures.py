"""Folders of pictures, and pictures for a report."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageOps

from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.paths import as_path
from etude.core.text import describe
from etude.lab.arguments import PathName
from etude.tasks.readers.files import readable
from etude.tasks.readers.image_folder import images_in

Array = NDArray[Any]
PANEL = 160
_PALETTE = (255 * colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]).astype(np.uint8)


def folder_at(name: PathName) -> Path:
    if not (folder := as_path(name)).is_dir():
        raise InputError(f"{name} is not a folder.")
    return folder


def subfolders(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.is_dir())
    return sorted((path for path in found if not path.name.startswith((".", "__"))), key=_natural)


def child(folder: Path, *names: str) -> Path | None:
    """The first of these that it holds, in any letter case."""
    held = {path.name.casefold(): path for path in folder.iterdir()}
    return next((held[name.casefold()] for name in names if name.casefold() in held), None)


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def pictures_in(folder: Path) -> list[Path]:
    """At any depth, with 2.png before 10.png."""
    if not (found := sorted(images_in(folder), key=_natural)):
        raise InputError(f"{folder} has no pictures.")
    return found


def by_stem(folder: Path) -> dict[str, Path]:
    """Its pictures, by their path in it without the suffix."""
    found: dict[str, Path] = {}
    for path in pictures_in(folder):
        if found.setdefault(path.relative_to(folder).with_suffix("").as_posix(), path) != path:
            raise InputError(f"{path} has the name of another picture beside it.")
    return found


def read_picture(path: Path) -> Pillow.Image:
    with readable(path):
        return decode_picture(path.read_bytes(), str(path))


def decode_picture(data: bytes, origin: str) -> Pillow.Image:
    try:
        return Image.unopened("", lambda: data).pixels()
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from None


def read_levels(path: Path) -> Array:
    """The stored number of each pixel, as a mask or a depth map has."""
    try:
        with Pillow.open(path) as opened:
            levels = np.array(ImageOps.exif_transpose(opened))
    except (OSError, ValueError, Pillow.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    if levels.ndim != 2:
        raise InputError(f"{path} must have one channel, and has {levels.shape[2]}.")
    return levels


def read_square(path: Path, size: int) -> Array:
    """`[3, size, size]` bytes."""
    resized = read_picture(path).resize((size, size), Pillow.Resampling.BOX)
    return np.array(resized).transpose(2, 0, 1)


def colours(classes: Array) -> Array:
    return np.asarray(_PALETTE[classes % len(_PALETTE)])


def legend(classes: Sequence[str]) -> str:
    hues = ["blue", "orange", "green", "red", "purple", "brown", "pink", "grey", "olive", "cyan"]
    named = zip(classes, [*hues, *(f"pale {hue}" for hue in hues)], strict=False)
    return f"In the pictures, {', '.join(f'{name} is {hue}' for name, hue in named)}."


def overlaid(picture: Array, classes: Array) -> Array:
    """Where `classes` is not negative, its colour is mixed in."""
    mixed = picture // 2 + colours(classes) // 2
    return np.where(classes[..., None] >= 0, mixed, picture).astype(np.uint8)


def side_by_side(*rows: Sequence[Array]) -> Pillow.Image:
    """Of `[height, width, 3]` bytes."""
    height, width = rows[0][0].shape[:2]
    size = (max(1, round(PANEL * width / height)), PANEL)
    step = (size[0] + 4, size[1] + 4)
    sheet = Pillow.new("RGB", (step[0] * max(map(len, rows)) - 4, step[1] * len(rows) - 4), "white")
    for y, row in enumerate(rows):
        for x, panel in enumerate(row):
            scaled = Pillow.fromarray(panel).resize(size, Pillow.Resampling.NEAREST)
            sheet.paste(scaled, (x * step[0], y * step[1]))
    return sheet
