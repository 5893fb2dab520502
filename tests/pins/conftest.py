"""Pins hold what users and stored runs rely on. To change a snapshot on purpose, run

    UPDATE_PINS=1 pytest tests/pins

and give the upgrade step in CHANGELOG.md. The hashes are literals, which that leaves alone.
"""

import os
import shutil
import textwrap
from pathlib import Path

import pytest

SNAPSHOTS = Path(__file__).parent / "snapshots"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_snapshot(path):
    """Blocks of words, each under a heading."""
    blocks = {}
    for block in path.read_text().split("\n\n") if path.exists() else []:
        heading, _, words = block.partition("\n")
        blocks[heading.removeprefix("# ")] = set(words.split())
    return blocks


def write_snapshot(path, blocks):
    texts = []
    for heading, words in sorted(blocks.items()):
        line = " ".join(sorted(words))
        lines = textwrap.wrap(line, 100, break_long_words=False, break_on_hyphens=False)
        texts.append("\n".join([f"# {heading}", *lines]))
    path.write_text("\n\n".join(texts) + "\n")


@pytest.fixture
def assert_pinned(request):
    """Compares words with a block of the snapshot that is named like the test's file."""
    path = SNAPSHOTS / f"{request.path.stem.removeprefix('test_')}.txt"

    def assert_pinned(heading, words):
        blocks, words = read_snapshot(path), set(words)
        if os.environ.get("UPDATE_PINS"):
            write_snapshot(path, blocks | {heading: words})
            return
        assert heading in blocks, f"{path.name} has no block {heading!r}"
        gone, new = sorted(blocks[heading] - words), sorted(words - blocks[heading])
        assert not gone and not new, f"{heading}: {gone} went, and {new} came"

    return assert_pinned


@pytest.fixture
def stored(in_own_folder, by_words, blank_reports):
    """Copies the tiny model `base`, and the tasks `t.jsonl`. Call it to copy stored runs too."""
    shutil.copytree(FIXTURES / "format-1/base", "base")
    shutil.copy(FIXTURES / "release-0.1/t.jsonl", ".")

    def copy(*names):
        for name in names:
            source = FIXTURES / "release-0.1" / name
            if source.is_dir():
                shutil.copytree(source, name)
            else:
                shutil.copy(source, name)

    return copy
