"""Which columns hold images, and from a cell to its images."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.images import SUFFIXES, Image, data_in, digest_of, is_data_url, require_small
from etude.core.messages import Message, Text
from etude.core.task import column_key as key
from etude.core.text import excerpt
from etude.tasks.cells import as_list, as_truth, is_empty
from etude.tasks.columns import NAMES, Wanted
from etude.tasks.table import Table

QUESTION = "What does this image show?"
"""For rows that have none."""
ROOT_VARIABLE = "ETUDE_IMAGE_ROOT"
"""If it is set, no image is read from outside that folder."""
SAMPLED_CELLS = 20
_NAME = re.compile(r"(?:image|img)s?(?:_?\d)?")
_LINK = re.compile(r"(?:image|img)_(?:path|file|filename|name|url)s?")
_MARK = re.compile(r"<image>\n?")


def with_images(table: Table, wanted: Wanted) -> tuple[tuple[str, ...], Wanted]:
    """The columns of images, and what is wanted beside them."""
    names = table.names()
    tiers = [tier for tier in wanted.names()["prompt"] if set(tier) & set(map(key, names))]
    has_prompt = bool(tiers or wanted.prompt_column)
    is_fixed = wanted.prompt_template is not None and not wanted.template_fields()
    is_labelling = bool(tiers) and tiers[0] == NAMES["prompt"][3]
    if wanted.image_column:
        found = _named(table, wanted.image_column)
    elif wanted.usual_images is not None:
        found = _usual(table, wanted)
    elif wanted.prompt_template is not None and not is_fixed:
        found = ()
    else:
        found = _find(table, wanted, are_needed=is_fixed or not has_prompt, links=not is_labelling)
    if found and not has_prompt and wanted.prompt_template is None:
        wanted = replace(wanted, prompt_template=QUESTION)
    return found, replace(wanted, has_images=bool(found))


def _named(table: Table, given: Sequence[str]) -> tuple[str, ...]:
    spelled = {key(name): name for name in table.names()}
    if list(map(key, given)) == ["none"] and "none" not in spelled:
        return ()
    if lacking := [name for name in given if key(name) not in spelled]:
        raise InputError(
            f"{table.source} has no column {lacking[0]!r} (--image-column). Its columns are: "
            f"{', '.join(name[:40] for name in table.names()[:30])}."
        )
    return tuple(dict.fromkeys(spelled[key(name)] for name in given))


def _usual(table: Table, wanted: Wanted) -> tuple[str, ...]:
    """A run that was shown images needs them, under whatever name."""
    if not (usual := wanted.usual_images):
        return ()
    if set(map(key, usual)) <= set(map(key, table.names())):
        return _named(table, usual)
    if found := _find(table, wanted, are_needed=True, links=True):
        return found
    if any(_has_image_part(cell) for cell in table.rows[0].values()):
        return ()
    raise InputError(
        f"{table.source} has no images, and the run had them in a column {usual[0]!r}. Name theirs "
        "with --image-column, or give --image-column none."
    )


def _has_image_part(cell: Any) -> bool:
    return isinstance(cell, list) and "'type': 'image" in repr(cell)


def _find(table: Table, wanted: Wanted, *, are_needed: bool, links: bool) -> tuple[str, ...]:
    """By their names, or else by holding images, or else, if rows need some, by naming files.
    Without `links`, a column such as `image_url` is taken for bookkeeping."""
    spoken_for = set(map(key, wanted.named()))
    samples = {
        name: list(islice((c for c in table.cells(name) if not is_empty(c)), SAMPLED_CELLS))
        for name in table.names()
        if key(name) not in spoken_for
    }
    filled = {name: cells for name, cells in samples.items() if any(map(may_be_media, cells))}
    if named := [name for name in filled if _NAME.fullmatch(key(name))]:
        return tuple(sorted(named, key=key))
    found = [name for name, cells in filled.items() if holds_image(cells[0])]
    if not found and (links or are_needed):
        found = [name for name in filled if _LINK.fullmatch(key(name))]
    if not found and are_needed:
        found = [name for name, cells in filled.items() if any(map(is_file_name, cells))]
    if len(found) > 1:
        raise InputError(
            f"{table.source}: both {found[0]!r} and {found[1]!r} could be the images. Choose with "
            "--image-column, or repeat it to show both."
        )
    return tuple(found)


def may_be_media(cell: Any) -> bool:
    """Not a cell that only says whether the row has an image, or how many."""
    if isinstance(cell, str):
        return not (is_empty(cell) or cell.strip().isdecimal() or as_truth(cell) is not None)
    return not (is_empty(cell) or isinstance(cell, int | float))


def _is_pil(cell: Any) -> bool:
    return hasattr(cell, "getexif")


def holds_image(cell: Any) -> bool:
    if isinstance(cell, list | tuple):
        return bool(cell) and holds_image(cell[0])
    if isinstance(cell, Mapping):
        cell = cell.get("bytes")
    if isinstance(cell, bytes):
        return cell.startswith((b"\xff\xd8", b"\x89PNG", b"GIF8")) or cell[8:12] == b"WEBP"
    return _is_pil(cell) or (isinstance(cell, str) and cell[:11].lower() == "data:image/")


def is_file_name(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike) and str(cell).strip().lower().endswith(SUFFIXES)


def name_of(cell: Any) -> Any:
    """What stands for a cell of images among a task's fields, which are stored."""
    if isinstance(cell, list | tuple):
        return list(map(name_of, cell))
    if isinstance(cell, Mapping):
        return name_of(cell.get("path"))
    is_path = isinstance(cell, str | os.PathLike) and not is_data_url(str(cell))
    return str(cell) if is_path else None


class ImageReader:
    """Reads the images of one table, each once. Raises `ValueError` with the cause."""

    def __init__(self, table: Table) -> None:
        self._folder = table.folder or Path()
        self._known: dict[str | Path, Image] = {}

    def images(self, cell: Any) -> list[Image]:
        """A cell has none, one, or a list."""
        if is_empty(cell):
            return []
        if (items := None if is_file_name(cell) else as_list(cell)) is None:
            return [self.image(cell)]
        return [self.image(item) for item in items if not is_empty(item)]

    def image(self, value: Any) -> Image:
        if isinstance(value, Mapping):
            value = value.get("bytes") or value.get("path") or value.get("url")
        if _is_pil(value):
            value = _as_file(value)
        elif isinstance(value, str) and is_data_url(value.strip()):
            value = data_in(value.strip())
        if isinstance(value, bytes):
            if (digest := digest_of(value)) not in self._known:
                self._known[digest] = Image.of(value)
            return self._known[digest]
        if not isinstance(value, str | os.PathLike):
            raise ValueError("an image must be a path, a data URL, a file's bytes or a PIL image")
        return self._from_file(str(value).strip())

    def _from_file(self, name: str) -> Image:
        if re.match(r"(?i)(?:https?|s3|gs|ftp)://", name):
            raise ValueError(
                f"{excerpt(name)} is an address, and etude fetches none. Save the image and give "
                "its path, or leave images out with --image-column none"
            )
        try:
            path = self._path(name)
            if path not in self._known:
                require_small(path.stat().st_size)
                image = Image.of(path.read_bytes())
                self._known[path] = replace(image, read=partial(_unchanged, path, image.digest))
        except OSError as error:
            raise ValueError(f"the image {excerpt(name, 200)}: {error.strerror}") from None
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"{excerpt(name, 200)}: {error}") from None
        return self._known[path]

    def _path(self, name: str) -> Path:
        """From the table's own folder. A sheet that was made on Windows has backslashes."""
        root = os.environ.get(ROOT_VARIABLE)
        for spelling in (name, name.replace("\\", "/")):
            path = (self._folder / Path(spelling.removeprefix("file://")).expanduser()).resolve()
            if root and not path.is_relative_to(Path(root).resolve()):
                raise ValueError(f"it is not within {root}")
            if path.is_file():
                return path
        raise ValueError(f"there is no such image in {self._folder.resolve()}")


def _as_file(pixels: Any) -> bytes:
    file = io.BytesIO()
    try:
        is_for_png = pixels.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        pixels.save(file, "PNG" if is_for_png else "TIFF", exif=pixels.getexif())
    except OSError as error:
        raise ValueError(f"the image is damaged ({error})") from None
    return file.getvalue()


def _unchanged(path: Path, digest: str) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} again: {error.strerror}.") from None
    if digest_of(data) != digest:
        raise InputError(f"{path} has changed since it was first read.")
    return data


def shown_first(messages: Sequence[Message], images: Sequence[Image]) -> list[Message]:
    """With the images in place of as many `<image>` marks, as in LLaVA's files, or else before the
    first question."""
    shown = list(messages) or [Message.of("user", "")]
    asked = [place for place, message in enumerate(shown) if message.role == "user"]
    if not asked:
        raise ValueError("the chat has no user message to show the image in")
    are_plain = not any(shown[place].images for place in asked)
    if are_plain and sum(len(_MARK.findall(shown[p].text)) for p in asked) == len(images):
        left = iter(images)
        for place in asked:
            first, *rest = _MARK.split(shown[place].text)
            parts = [Text(first), *(part for text in rest for part in (next(left), Text(text)))]
            shown[place] = replace(shown[place], content=tuple(parts))
        return shown
    question = shown[asked[0]]
    shown[asked[0]] = replace(question, content=(*images, *question.content))
    return shown
