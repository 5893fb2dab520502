"""Orders from the first process to the others, and their answers, over torch.distributed."""

import atexit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from etude.core.errors import EtudeError
from etude.core.launch import Launch

WORKING, IDLE = timedelta(hours=1), timedelta(days=7)
"""How long to wait for a process that has work, and for the next order. One that is killed is
noticed at once, by its closed connection."""
_LOST = ("Connection closed", "Connection reset", "Broken pipe", "Timed out", "NCCL", "gloo")

Order = tuple[str, tuple[Any, ...]]


class Link:
    """Use it on the engine's thread alone."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.is_broken = launch, False
        backend = "gloo"
        if torch.cuda.is_available():
            torch.cuda.set_device(launch.local_rank % torch.cuda.device_count())
            backend = "cpu:gloo,cuda:nccl"
        if not dist.is_initialized():
            # torchrun's store outlives a restart, and with it the addresses of the dead.
            store, rank, size = next(rendezvous("env://", timeout=WORKING))
            own = dist.PrefixStore(f"etude {launch.restarts}", store)  # type: ignore[attr-defined]
            dist.init_process_group(backend, timeout=WORKING, world_size=size, rank=rank, store=own)
            atexit.register(dist.destroy_process_group)
        self._orders, self._answers = (
            dist.new_group(backend="gloo", timeout=t) for t in (IDLE, WORKING)
        )

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """An error within this leaves the processes out of step for good."""
        if self.is_broken:
            raise EtudeError("One of the run's processes was lost.")
        try:
            yield
        except BaseException as error:
            self.is_broken = True
            if isinstance(error, RuntimeError) and any(words in str(error) for words in _LOST):
                raise EtudeError("One of the run's processes was lost.") from error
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
