"""Orders from the first process to the others, and their answers, over torch.distributed."""

import atexit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist

from etude.core.errors import InputError, ProcessLost
from etude.core.launch import Launch
from etude.core.text import describe
from etude.training.distributed.process_group import join

WORKING, IDLE = timedelta(hours=1), timedelta(days=7)
"""How long to wait for a process that has work, and for the next order. One that is killed is
noticed at once, by its closed connection."""
GONE = "One of the run's processes was lost."
_LOST = ("Connection closed", "Connection reset", "Broken pipe", "Timed out", "NCCL", "gloo")

Order = tuple[str, tuple[Any, ...]]


class Link:
    """Use it on the engine's thread alone."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.is_broken = launch, False
        backend = "gloo"
        if gpus := torch.cuda.device_count():
            if launch.neighbours > gpus:
                raise InputError(
                    f"There are {launch.neighbours} processes for {gpus} GPUs. For CPUs, set "
                    "CUDA_VISIBLE_DEVICES to nothing."
                )
            torch.cuda.set_device(launch.local_rank)
            backend = "cpu:gloo,cuda:nccl"
        self._store, self._life = join(backend, WORKING)
        # After a failure, that could wait for processes which are in the middle of a pass.
        atexit.register(lambda: self.is_broken or dist.destroy_process_group())
        self._orders, self._answers = (
            dist.new_group(backend="gloo", timeout=t) for t in (IDLE, WORKING)
        )

    def began_earlier(self, path: Path) -> bool:
        """Whether this job made that folder, before torchrun restarted it."""
        if not path.exists():
            self._store.set(f"etude made {path}", str(self._life))
        key = f"etude made {path}"
        return bool(self._store.check([key]) and int(self._store.get(key)) < self._life)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """An error within this leaves the processes out of step for good."""
        if self.is_broken:
            raise ProcessLost(GONE)
        try:
            yield
        except BaseException as error:
            self.is_broken = True
            if isinstance(error, RuntimeError) and any(words in str(error) for words in _LOST):
                raise ProcessLost(f"{GONE} {describe(error)}") from error
            raise

    def send(self, orders: Sequence[Order]) -> None:
        """One for each of the other processes."""
        packed = [b"", *map(cloudpickle.dumps, orders)]
        with self.in_step():
            dist.scatter_object_list([None], packed, src=0, group=self._orders)

    def receive(self) -> Order:
        with self.in_step():
            dist.scatter_object_list(box := [b""], None, src=0, group=self._orders)
        order: Order = cloudpickle.loads(box[0])
        return order

    def answer(self, own: Any = None) -> list[Any]:
        """The first process gives nothing, and gets the others' answers."""
        answers = [None] * self.launch.processes if self.launch.rank == 0 else None
        with self.in_step():
            dist.gather_object(own, answers, dst=0, group=self._answers)
        return (answers or [])[1:]
