"""Bytes to text, within the size limit."""

import gzip
from pathlib import Path

from etude.core.errors import InputError

MAX_BYTES = 2**31
"""Of one file, after any decompression."""


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES / 2**30:g} GiB, which is the limit.")


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, keep_line_ends: bool = False) -> str:
    """With `\\n` for every line end, and without a Markdown code fence around it."""
    data = bytearray()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while block := file.read(2**24):
            data += block
            check_size(path, len(data))
    text = data.decode("utf-8-sig")
    if text.startswith("```") and (plain := plain_line_ends(text)).rstrip().endswith("\n```"):
        return plain[plain.index("\n") : plain.rindex("\n```")]
    return text if keep_line_ends else plain_line_ends(text)
