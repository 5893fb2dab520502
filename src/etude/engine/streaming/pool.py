"""The experts of one layer that are in memory. Decoding visits the layers in a cycle, so a small
pool that they all shared would never hit."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.engine.streaming.stores import ExpertShape, ExpertStore

_READER = ThreadPoolExecutor(1, thread_name_prefix="experts")
"""Its reads end in the order in which they were asked for."""


@dataclass
class _Slot:
    block: Tensor
    matrices: list[Tensor]
    reading: Future[None] | None = None


class ExpertPool:
    """The least recently used leaves.

    Attributes:
        asked, misses: How many experts passes have needed, and how many of those were neither in
            memory nor on their way.
    """

    def __init__(self, store: ExpertStore, shape: ExpertShape, slots: int) -> None:
        self.store, self.shape, self.slots = store, shape, min(slots, shape.count)
        with torch.inference_mode(False):  # They take memory only as they are written.
            blocks = torch.empty(self.slots, store.block_bytes(shape), dtype=torch.uint8)
            self._free = [_Slot(block, store.matrices(shape, block)) for block in blocks]
        self._held: OrderedDict[int, _Slot] = OrderedDict()
        self.asked = self.misses = self.bytes_read = 0

    def each(self, experts: Sequence[int]) -> Iterator[tuple[int, list[Tensor]]]:
        """Their matrices, which are good until the next. Those in memory come first, so that no
        read pushes one out before its turn."""
        self.asked += len(experts)
        for expert in sorted(experts, key=lambda each: each not in self._held):
            yield expert, self.matrices_of(expert)

    def matrices_of(self, expert: int) -> list[Tensor]:
        slot = self._held.pop(expert, None)
        try:
            if slot is None:
                self.misses += 1
                slot = self._vacant()
                self.store.read(self.shape, expert, slot.block)
            elif slot.reading is not None:
                slot.reading.result()
                slot.reading = None
        except BaseException:
            if slot is not None:
                self._free.append(slot)
            raise
        self._held[expert] = slot
        return slot.matrices

    def prefetch(self, experts: Sequence[int]) -> None:
        """Begins to read as many as fit."""
        for expert in sorted(experts[: self.slots], key=lambda each: each not in self._held):
            if expert not in self._held:
                slot = self._held[expert] = self._vacant()
                slot.reading = _READER.submit(self.store.read, self.shape, expert, slot.block)
            self._held.move_to_end(expert)

    def _vacant(self) -> _Slot:
        slot = self._free.pop() if self._free else self._held.popitem(last=False)[1]
        reading, slot.reading = slot.reading, None
        if reading is not None and not reading.cancel():
            reading.exception()  # It is waited for, but nobody needs what it read.
        self.bytes_read += len(slot.block)
        return slot
