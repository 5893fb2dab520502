"""Cuts a document into passages, and a passage into sentences."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

from etude.core.text import cut

LONGEST_HEADING = 100
_BLOCKS = MarkdownIt("commonmark").disable("inline")
_FRONT_MATTER = re.compile(r"\A---\n(?:.*\n){1,100}?---$", re.MULTILINE)
_TILDES = re.compile(r"(?m)(?<=\w\n)~{4,}$")
"""In reStructuredText they underline a heading, and in Markdown they would begin code."""
_FENCE = re.compile(r"(?m)^[ \t]*```.*$")
_BREAKS = ("\n\n", "|\n", ".\n", ". ", "。", "\n", " ")
"""Where lines are wrapped, a line's end is no sentence's."""
_ITEM = re.compile(r"\n\s*\n|\n\s*(?=\||[*-] |\d+[.)] )")
_SENTENCE_END = re.compile(
    r"""(?<=[\w)`\]*]{2}[.!?])(?<!^\d\d\.) |(?<=\w[.!?]["”]) |(?<=[。！？])"""
)


class Piece(NamedTuple):
    text: str
    section: str
    starts_in_code: bool


def pieces_of(document: str, most: int) -> Iterator[Piece]:
    """Each has up to `most` characters of one section."""
    for section, whole in sections_in(document):
        fences = 0
        for text in cut(whole, most, _BREAKS):
            yield Piece(text, section, fences % 2 == 1)
            fences += len(_FENCE.findall(text))


def sections_in(document: str) -> Iterator[tuple[str, str]]:
    """Each one's headings, as in `Runs > Resuming`, and its text. That begins with its own heading,
    and with any just before it that have no text of their own."""
    document = document.replace("\r\n", "\n").replace("\r", "\n")
    lines = document.split("\n")
    as_markdown = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), document)
    above: dict[str, str] = {}
    start = body = 0
    for token, following in pairwise(_BLOCKS.parse(_TILDES.sub("----", as_markdown))):
        if token.type != "heading_open" or token.level or token.map is None:
            continue
        first, end = token.map
        heading = following.content.strip("=\n")  # A title may have a line above it too.
        if token.markup in "=-" and not _is_underlined_title(heading, lines[end - 1]):
            continue
        if any(line.strip() for line in lines[body:first]):
            yield " > ".join(above.values()), "\n".join(lines[start:first])
            start = first
        body = end
        above = {tag: text for tag, text in above.items() if tag < token.tag}
        above[token.tag] = heading[:LONGEST_HEADING]
    yield " > ".join(above.values()), "\n".join(lines[start:])


def _is_underlined_title(text: str, line: str) -> bool:
    """And not a note with a rule after it."""
    return "\n" not in text and not text.endswith(".") and 2 * len(line.strip()) >= len(text)


def sentences_in(passage: str, *, starts_in_code: bool = False) -> list[str]:
    """A line of code is one, and so is a row of a table or an item of a list. A heading is one only
    if there is nothing else."""
    found = []
    for place, part in enumerate(_FENCE.split(passage), starts_in_code):
        if place % 2:
            found += [" ".join(line.split()) for line in part.splitlines()]
            continue
        for block in _ITEM.split(re.sub(r"(?m)^#+ .*$", "", part)):
            line = " ".join(block.split())
            found += [line] if line.startswith("|") else _SENTENCE_END.split(line)
    sentences = [each.strip() for each in found if re.search(r"\w", each)]
    return sentences or [" ".join(passage.split())]
