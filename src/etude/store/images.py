"""How the store keeps messages: each image once, in a table, and its place in a message's text."""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, Text
from etude.core.text import describe

TABLE = """TABLE IF NOT EXISTS images (
    digest TEXT PRIMARY KEY, media_type TEXT NOT NULL, width INTEGER NOT NULL,
    height INTEGER NOT NULL, thumbnail BLOB NOT NULL, content BLOB NOT NULL
)"""


def as_stored(message: Message) -> dict[str, Any]:
    if not message.images:
        return message.as_dict()
    places, offset = [], 0
    for part in message.content:
        if isinstance(part, Text):
            offset += len(part.text)
        else:
            places.append((offset, part.digest))
    return replace(message, content=(Text(message.text),)).as_dict() | {"images": places}


def from_stored(turn: Mapping[str, Any], image_of: Callable[[str], Image]) -> Message:
    message = Message.from_dict(turn)
    if "images" not in turn:
        return message
    parts: list[Text | Image] = []
    start = 0
    for offset, digest in turn["images"]:
        parts += [Text(message.text[start:offset]), image_of(digest)]
        start = offset
    return replace(message, content=(*parts, Text(message.text[start:])))


def content_in(store: Path, digest: str) -> bytes:
    """An image may be read on any thread, and after the store was closed."""
    try:
        with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True, timeout=60)) as opened:
            query = "SELECT content FROM images WHERE digest = ?"
            return bytes(opened.execute(query, (digest,)).fetchone()[0])
    except (sqlite3.Error, TypeError) as error:
        raise InputError(f"Cannot read an image in {store}. {describe(error)}") from error
