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
from etude.tasks.chats import as_chat, has_image_part, is_image_part, source_of
from etude.tasks.columns import NAMES, Wanted
from etude.tasks.context import prompt_among
from etude.tasks.table import Table

QUESTION = "What does this image show?"
"""For rows that have none."""
ROOT_VARIABLE = "ETUDE_IMAGE_ROOT"
"""If it is set, no image is read from outside that folder."""
SAMPLED_CELLS = 20
DIGEST = "digest:"
"""Begins what stands for an image's content among a task's fields."""
_NAME = re.compile(r"(?:image|img)s?(?:_\d)?")
_LINK = re.compile(r"(?:image|img)_(?:path|file|filename|name|url)s?")
_MARK = re.compile(r"<image>\n?")
_DATA_URL = re.compile(r"(?i)data:image/(?!svg)")


def with_images(table: Table, wanted: Wanted) -> tuple[tuple[str, ...], Wanted]:
    """The columns of images, and what is wanted beside them."""
    prompt = _prompt_column(table, wanted)
    is_fixed = wanted.prompt_template is not None and not wanted.template_fields()
    if wanted.image_column:
        found = _named(table, wanted.image_column)
    elif wanted.usual_images is not None:
        found = _usual(table, wanted)
    elif wanted.prompt_template is not None and not is_fixed:
        found = ()
    else:
        found = _find(table, wanted, None if is_fixed else prompt)
    if found and prompt is None and wanted.prompt_template is None:
        wanted = replace(wanted, prompt_template=QUESTION)
    return found, replace(wanted, has_images=bool(found))


def _prompt_column(table: Table, wanted: Wanted) -> str | None:
    """As far as the names tell. The last resort counts only if it holds chats."""
    keys, last = {key(name): name for name in table.names()}, key(wanted.last_prompt)
    tiers = replace(wanted, last_prompt=None).names()["prompt"]
    usual = next((name for tier in tiers for name in tier if name in keys), None)
    if last in keys and as_chat(table.rows[0].get(keys[last])):
        usual = usual or last
    free = [name for name in table.names() if name not in wanted.named()]
    return wanted.prompt_column or usual or prompt_among(free)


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
    if found := _find(table, wanted, None):
        return found
    if any(has_image_part(turn) for cell in table.rows[0].values() for turn in as_chat(cell) or ()):
        return ()
    raise InputError(
        f"{table.source} has no images, and the run had them in a column {usual[0]!r}. Name theirs "
        "with --image-column, or give --image-column none."
    )


def _find(table: Table, wanted: Wanted, prompt: str | None) -> tuple[str, ...]:
    """By their names; or else, beside a question, by holding images or links; or else, where rows
    have no `prompt`, by naming files. Beside a text to label, those are taken for bookkeeping."""
    spoken_for = set(map(key, wanted.named()))
    names = [name for name in table.names() if key(name) not in spoken_for]

    def has_media(name: str) -> bool:
        return any(map(may_be_media, table.cells(name)))

    if named := [name for name in names if _NAME.fullmatch(key(name)) and has_media(name)]:
        return tuple(sorted(named, key=key))
    if prompt is not None and key(prompt) in NAMES["prompt"][3]:
        return ()
    firsts = {name: list(islice(table.cells(name), SAMPLED_CELLS)) for name in names}
    found = [
        name for name, cells in firsts.items() if 2 * sum(map(holds_image, cells)) > len(cells)
    ]
    found = found or [name for name in names if _LINK.fullmatch(key(name)) and has_media(name)]
    if not found and prompt is None:
        found = [name for name, cells in firsts.items() if any(map(is_file_name, cells))]
    if len(found) > 1 and wanted.opens_images:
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


def is_pil(cell: Any) -> bool:
    return hasattr(cell, "getexif")


def holds_image(cell: Any) -> bool:
    if isinstance(cell, list | tuple):
        return bool(cell) and holds_image(cell[0])
    if isinstance(cell, Mapping):
        cell = cell.get("bytes")
    if isinstance(cell, bytes):
        return cell.startswith((b"\xff\xd8", b"\x89PNG", b"GIF8")) or cell[8:12] == b"WEBP"
    return is_pil(cell) or (isinstance(cell, str) and bool(_DATA_URL.match(cell)))


def is_file_name(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike) and str(cell).strip().lower().endswith(SUFFIXES)


def name_of(cell: Any) -> Any:
    """What stands for a cell of images among a task's fields, which are stored."""
    if isinstance(cell, list | tuple):
        return list(map(name_of, cell))
    if isinstance(cell, Mapping):
        return name_of(cell.get("bytes") or cell.get("path") or cell.get("url"))
    if is_pil(cell):
        cell = cell.tobytes()
    elif isinstance(cell, str) and is_data_url(cell):
        cell = cell.encode(errors="replace")
    if isinstance(cell, bytes):
        return DIGEST + digest_of(cell)
    return None if is_empty(cell) else str(cell)


class ImageReader:
    """Reads the images of one table, each once. Raises `ValueError` with the cause.

    Unless it `opens` them, they are told apart by their cells, and read only if a checker asks.
    """

    def __init__(self, table: Table, *, opens: bool) -> None:
        self._folder, self._opens = table.folder or Path(), opens
        self._known: dict[str | Path, Image] = {}

    def with_digests(self, cell: Any) -> Any:
        """A chat, with its images' digests in place of their content. Any other cell stays."""
        if not any(map(has_image_part, chat := as_chat(cell) or ())):
            return cell

        def by_digest(part: Any) -> Any:
            if not is_image_part(part) or (source := source_of(part)) is None:
                return part
            return {"type": "image", "image": DIGEST + self.image(source).digest}

        return [
            {**turn, "content": list(map(by_digest, turn["content"]))}
            if has_image_part(turn)
            else turn
            for turn in chat
        ]

    def images(self, cell: Any) -> list[Image]:
        """A cell has none, one, or a list."""
        if is_empty(cell):
            return []
        if (items := None if is_file_name(cell) else as_list(cell)) is None:
            return [self.image(cell)]
        return [self.image(item) for item in items if not is_empty(item)]

    def image(self, value: Any) -> Image:
        if self._opens:
            return self._opened(value)
        name = str(name_of(value)).strip().encode(errors="replace")
        return Image.unopened(digest_of(name), lambda: self._opened(value).read())

    def _opened(self, value: Any) -> Image:
        if isinstance(value, Mapping):
            value = value.get("bytes") or value.get("path") or value.get("url")
        if is_pil(value):
            value = as_file(value)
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


def as_file(pixels: Any) -> bytes:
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
