"""Forms the process group, also after torchrun has restarted the job.

Its store outlives a restart, with the addresses of the dead, and each host counts restarts by
itself. So the first process numbers the generations, and tells each newcomer which this is.
"""

import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous


def join(backend: str, timeout: timedelta) -> tuple[Any, int]:
    """Gives the store, and the number of this generation."""
    store, rank, size = next(rendezvous("env://", timeout=timeout))
    joined = threading.Event()

    def welcome(own: Any) -> None:
        while not joined.wait(0.05):
            for other in range(1, size):
                arrivals = own.add(f"etude hello {other}", 0)
                own.set(f"etude welcome {other} {arrivals}", str(generation))

    if rank == 0:
        generation = store.add("etude generations", 1)
        threading.Thread(target=welcome, args=(store.clone(),), daemon=True).start()
    else:
        arrivals = store.add(f"etude hello {rank}", 1)
        generation = int(store.get(f"etude welcome {rank} {arrivals}"))
    try:
        fresh = dist.PrefixStore(f"etude {generation}", store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, timeout=timeout, world_size=size, rank=rank, store=fresh)
        dist.all_reduce(torch.zeros(1))  # It returns once all are here.
    finally:
        joined.set()
    return store, generation
