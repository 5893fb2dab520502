"""A document's sections, and a passage's sentences."""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt

from etude.core.text import shortened

LONGEST_HEADING = 100
_SENTENCE_END = re.compile(r"(?<=[a-z\d)`\]]{2}[.!?]) |(?<=。)")
_BLOCKS = MarkdownIt("commonmark").disable("inline")


def sections_in(document: str) -> Iterator[tuple[str, str]]:
    """Each one's headings, as in `Runs > Resuming`, and its text. That begins with its own heading,
    and with any just before it that have no text of their own."""
    lines = document.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    above: dict[str, str] = {}
    start = body = 0
    for token, following in pairwise(_BLOCKS.parse(document)):
        if token.type != "heading_open" or token.level or token.map is None:
            continue
        first, end = token.map
        if any(line.strip() for line in lines[body:first]):
            yield " > ".join(above.values()), "\n".join(lines[start:first])
            start = first
        body = end
        above = {tag: heading for tag, heading in above.items() if tag < token.tag}
        # reStructuredText may have a line above its title too.
        above[token.tag] = shortened(following.content.rpartition("\n")[2], LONGEST_HEADING)
    yield " > ".join(above.values()), "\n".join(lines[start:])


def sentences_in(passage: str) -> list[str]:
    """Without headings. A line of code is one, and so is a row of a table or an item of a list."""
    found = []
    for place, part in enumerate(re.split(r"(?m)^```.*$", passage)):
        if place % 2:
            found += [" ".join(line.split()) for line in part.splitlines()]
            continue
        for block in re.split(r"\n\s*\n|\n(?=\||[*-] )", re.sub(r"(?m)^#+ .*$", "", part)):
            line = " ".join(block.split())
            found += [line] if line.startswith("|") else _SENTENCE_END.split(line)
    return [each.strip() for each in found if re.search(r"\w", each)]
