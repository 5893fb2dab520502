"""Moves a prompt's keys and values to the disk, and leaves their index in memory."""

import mmap
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from etude.core.files import writing
from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.fathom.index import KeyIndex

FEWEST_TOKENS = 256
"""Fewer stay in memory, since an index's axes would take about as much."""
INDEX_SHARE = 0.1
"""Of the memory that keys and values take in float32."""


@dataclass(frozen=True, eq=False)
class DiskSegment(KVSegment):
    """Its `records` are a mapped file that has no name, so it goes when they do.

    Attributes:
        indices: One for each layer.
        indexed_from: The position of their first token.
    """

    indices: list[KeyIndex]
    indexed_from: int
    mapping: mmap.mmap

    @property
    def size(self) -> float:
        return len(self) * INDEX_SHARE

    def alone(self) -> KVSegment:
        return self

    def let_go(self) -> None:
        """The pages that were read no longer count as this program's memory."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)


def on_disk(
    kv_layout: KVLayout, folder: Path, segment: KVSegment, *, rotates: bool
) -> list[KVSegment]:
    if len(segment) < FEWEST_TOKENS:
        return [segment]
    records, layers = segment.records, range(len(kv_layout.layers))
    indices = [KeyIndex.of(kv_layout.layer(records, i)[0], rotates=rotates) for i in layers]
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.write(records.numpy().data)  # Through the mapping, a full disk would be a crash.
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0)
    if hasattr(mmap, "MADV_RANDOM"):
        mapping.madvise(mmap.MADV_RANDOM)
    mapped = torch.frombuffer(mapping, dtype=records.dtype).view(records.shape)
    return [DiskSegment(segment.start, segment.ids, mapped, indices, segment.start, mapping)]
